//! Reading the queue.
//!
//! A hub keeps a short-lived pull request open on every partition, so one that freezes stops attracting
//! messages within a second. The client's own pull streams are not used: they notice a lost consumer only
//! after many seconds, and need a subscription each, where one for all partitions makes larger batches.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, Message, StatusCode};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::CancellationToken;

use super::RunQueue;
use super::layout::{self, PARTITIONS};
use crate::health::CALL_TIMEOUT;

/// Lasts a second, in nanoseconds. What limits the flow is the consumer's cap on unacked messages.
const PULL_REQUEST: &str = r#"{"batch":1000000,"expires":1000000000}"#;
const PULL_INTERVAL: Duration = Duration::from_millis(500);
/// A live consumer answers every request, if only to say that it expired.
const MAX_UNANSWERED_PULLS: u32 = 5;
const MAX_BATCH: usize = 512;

impl RunQueue {
    /// Until `stop`, gives `handle` whatever has arrived, as pairs of instance and payload, and acks it
    /// afterwards. Each message goes to one of the processes that consume.
    pub async fn consume<F>(&self, stop: CancellationToken, handle: impl Fn(Vec<(i64, Bytes)>) -> F)
    where
        F: Future<Output = ()>,
    {
        let client = self.jetstream.client();
        let inbox = client.new_inbox();
        let mut arrivals = match stop.run_until_cancelled(client.subscribe(format!("{inbox}.*"))).await {
            Some(Ok(subscriber)) => subscriber.ready_chunks(MAX_BATCH),
            Some(Err(error)) => return tracing::error!(%error, "cannot subscribe to the run queue"),
            None => return,
        };
        let mut reader = Reader { queue: self, client, inbox, unanswered: [0; PARTITIONS] };
        let mut health = self.health.watch();
        let mut pulls = interval(PULL_INTERVAL);
        pulls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                _ = pulls.tick() => reader.pull().await,
                Ok(()) = health.changed() => {
                    reader.unanswered.fill(0);
                    pulls.reset_immediately();
                }
                Some(messages) = arrivals.next() => reader.take(messages, &handle).await,
            }
        }
        // What is on its way here will go to no other hub.
        if matches!(timeout(CALL_TIMEOUT, arrivals.get_mut().drain()).await, Ok(Ok(()))) {
            while let Ok(Some(messages)) = timeout(CALL_TIMEOUT, arrivals.next()).await {
                reader.take(messages, &handle).await;
            }
        }
    }
}

struct Reader<'a> {
    queue: &'a RunQueue,
    client: Client,
    /// The status of a pull comes to `<inbox>.<partition>`. A message keeps its own subject.
    inbox: String,
    unanswered: [u32; PARTITIONS],
}

impl Reader<'_> {
    async fn pull(&mut self) {
        // The client would save the requests up, and send them all when it reconnects.
        if self.client.connection_state() != State::Connected {
            return;
        }
        if self.unanswered.iter().any(|&pulls| pulls >= MAX_UNANSWERED_PULLS) {
            self.queue.health.down("a partition's consumer does not answer");
        }
        let requests = async {
            for (partition, unanswered) in self.unanswered.iter_mut().enumerate() {
                *unanswered = unanswered.saturating_add(1);
                let (subject, reply) =
                    (layout::pull_subject(partition), format!("{}.{partition}", self.inbox));
                self.client.publish_with_reply(subject, reply, PULL_REQUEST.into()).await.ok();
            }
        };
        timeout(CALL_TIMEOUT, requests).await.ok();
    }

    async fn take<F>(&mut self, messages: Vec<Message>, handle: &impl Fn(Vec<(i64, Bytes)>) -> F)
    where
        F: Future<Output = ()>,
    {
        let (mut batch, mut acks) = (Vec::new(), Vec::new());
        for message in messages {
            if let Some((partition, instance)) = layout::parse_subject(&message.subject) {
                self.heard_from(partition);
                batch.push((instance, message.payload));
                acks.extend(message.reply);
            } else if message.status == Some(StatusCode::TIMEOUT) {
                if let Some(Ok(partition)) = message.subject.rsplit('.').next().map(str::parse) {
                    self.heard_from(partition);
                }
            } else if message.status.is_some() {
                // The consumer was deleted, or is moving to another server.
                self.queue
                    .health
                    .down(message.description.as_deref().unwrap_or("a partition has no consumer"));
            }
        }
        if batch.is_empty() {
            return;
        }
        handle(batch).await;
        // A message whose ack is lost expires; it is not delivered again.
        let acked = async {
            for ack in acks {
                self.client.publish(ack, Bytes::new()).await.ok();
            }
        };
        timeout(CALL_TIMEOUT, acked).await.ok();
    }

    fn heard_from(&mut self, partition: usize) {
        if let Some(unanswered) = self.unanswered.get_mut(partition) {
            *unanswered = 0;
        }
    }
}
