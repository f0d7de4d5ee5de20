//! What the queue is in JetStream: one stream, a subject for each instance, a consumer for each partition.
//! An idle instance has no object. Only features of NATS 2.9 are used.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy, StorageType};
use async_nats::jetstream::{Context, ErrorCode};
use futures_util::future::try_join_all;

const STREAM: &str = "AGENTHUB_RUNS";
pub(super) const PARTITIONS: usize = 4;
/// After this, the hub's timer is about to offer the run again anyway.
const MAX_AGE: Duration = Duration::from_secs(2);
/// A partition is first in, first out, so this is the most that one instance can put ahead of another.
const MAX_PER_INSTANCE: i64 = 512;
/// The most that a partition hands out before it gets acks. No one instance can use it up.
const MAX_UNACKED: i64 = 4 * MAX_PER_INSTANCE;
const MAX_BYTES: i64 = 64 << 20;

pub(super) fn subject(instance: i64) -> String {
    format!("runs.{}.{instance}", instance.rem_euclid(PARTITIONS as i64))
}

/// The partition and the instance that [`subject`] named.
pub(super) fn parse_subject(subject: &str) -> Option<(usize, i64)> {
    let (partition, instance) = subject.strip_prefix("runs.")?.split_once('.')?;
    Some((partition.parse().ok()?, instance.parse().ok()?))
}

pub(super) fn pull_subject(partition: usize) -> String {
    format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{}", consumer_name(partition))
}

fn consumer_name(partition: usize) -> String {
    format!("dispatch-{partition}")
}

/// Deletes a stream that has another number of replicas. Updating it would keep its few seconds of
/// messages, but on NATS 2.9 the consumers then often elect no leader when a node is lost.
pub(super) async fn remove_if_outdated(
    jetstream: &Context,
    replicas: usize,
) -> Result<(), async_nats::Error> {
    match jetstream.get_stream(STREAM).await {
        Ok(stream) if stream.cached_info().config.num_replicas != replicas => {
            jetstream.delete_stream(STREAM).await?;
        }
        Ok(_) => {}
        Err(error) if matches!(error.kind(), GetStreamErrorKind::JetStream(it) if it.error_code() == ErrorCode::STREAM_NOT_FOUND) =>
            {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

/// Creates whatever is missing. Any number of hubs may do so at once.
pub(super) async fn provide(jetstream: &Context, replicas: usize) -> Result<(), async_nats::Error> {
    let config = stream::Config {
        name: STREAM.to_owned(),
        subjects: vec!["runs.*.*".to_owned()],
        retention: RetentionPolicy::WorkQueue,
        storage: StorageType::Memory,
        num_replicas: replicas,
        max_age: MAX_AGE,
        max_bytes: MAX_BYTES,
        max_messages_per_subject: MAX_PER_INSTANCE,
        discard: DiscardPolicy::New,
        discard_new_per_subject: true,
        ..Default::default()
    };
    let stream = &jetstream.get_or_create_stream(config).await?;
    let consumers = (0..PARTITIONS).map(|partition| async move {
        let name = consumer_name(partition);
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: format!("runs.{partition}.*"),
            ack_policy: AckPolicy::Explicit,
            ack_wait: MAX_AGE,
            max_deliver: 1,
            max_ack_pending: MAX_UNACKED,
            memory_storage: true,
            ..Default::default()
        };
        stream.get_or_create_consumer(&name, config).await
    });
    try_join_all(consumers).await?;
    Ok(())
}
