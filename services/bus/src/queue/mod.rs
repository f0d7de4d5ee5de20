//! The queue that carries offers from the hub that committed them to any hub's dispatcher, at most once.

mod config;
mod consume;
mod layout;

use std::sync::Arc;
use std::time::Duration;

use async_nats::Event;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::{Context, ContextBuilder};
use bytes::Bytes;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub use self::config::NatsConfig;
use crate::health::{CALL_TIMEOUT, Health, PROBE_INTERVAL, SETUP_TIMEOUT};
use crate::{Error, Unavailable};

/// JetStream's own limit.
const MAX_REPLICAS: usize = 5;
const RECONNECT_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct RunQueue {
    jetstream: Context,
    health: Health,
    _repairs: Arc<AbortOnDropHandle<()>>,
}

impl RunQueue {
    /// `None` if no server is configured. The servers need not be up.
    pub async fn connect(config: &NatsConfig) -> Result<Option<Self>, Error> {
        if config.urls.is_empty() {
            return Ok(None);
        }
        if !(1..=MAX_REPLICAS).contains(&config.replicas) {
            return Err(Error::Invalid("nats.replicas must be between 1 and 5"));
        }
        let (servers, options) = (config.servers()?, config.options().await?);
        let health = Health::new("nats");
        let (set_connected, connected) = watch::channel(false);
        let observer = health.clone();
        let client = options
            .name("agenthub")
            .retry_on_initial_connect()
            .connection_timeout(SETUP_TIMEOUT)
            // Three unanswered pings move the client from a frozen server to another.
            .ping_interval(PROBE_INTERVAL)
            .reconnect_delay_callback(|attempt| if attempt > 1 { RECONNECT_DELAY } else { Duration::ZERO })
            .event_callback(move |event| {
                observe(&event, &set_connected, &observer);
                async {}
            })
            .connect(servers)
            .await?;
        let jetstream = ContextBuilder::new().timeout(SETUP_TIMEOUT).ack_timeout(CALL_TIMEOUT).build(client);
        let repairs = tokio::spawn(repair(jetstream.clone(), config.replicas, connected, health.clone()));
        health.settle().await;
        Ok(Some(Self { jetstream, health, _repairs: Arc::new(AbortOnDropHandle::new(repairs)) }))
    }

    /// Resolves once JetStream holds the message. Fails if NATS is away or slow, or if the instance has
    /// its share of the queue already; the caller then dispatches by itself.
    pub async fn publish(&self, instance: i64, payload: Bytes) -> Result<(), Unavailable> {
        use PublishErrorKind::{BrokenPipe, StreamNotFound, TimedOut};

        if !self.health.is_up() {
            return Err(Unavailable);
        }
        let stored = async { self.jetstream.publish(layout::subject(instance), payload).await?.await };
        let Err(error) = timeout(CALL_TIMEOUT, stored).await.unwrap_or_else(|_| Err(TimedOut.into())) else {
            return Ok(());
        };
        // Any other refusal is about this message, and must not close the queue to other instances.
        if matches!(error.kind(), BrokenPipe | StreamNotFound | TimedOut) {
            self.health.down(error);
        }
        Err(Unavailable)
    }
}

fn observe(event: &Event, connected: &watch::Sender<bool>, health: &Health) {
    match event {
        Event::Connected => drop(connected.send_replace(true)),
        Event::Disconnected => {
            connected.send_replace(false);
            health.down(event);
        }
        Event::ClientError(_) | Event::ServerError(_) => health.down(event),
        _ => {}
    }
}

/// Ends each outage, by seeing to it that the stream and its consumers exist.
async fn repair(jetstream: Context, replicas: usize, mut connected: watch::Receiver<bool>, health: Health) {
    // Only at start, or the old and the new hubs of a rolling change would undo each other for ever.
    let mut is_starting = true;
    while connected.wait_for(|connected| *connected).await.is_ok() {
        let provided = async {
            if is_starting {
                layout::remove_if_outdated(&jetstream, replicas).await?;
            }
            layout::provide(&jetstream, replicas).await
        };
        match provided.await {
            Ok(()) => {
                is_starting = false;
                health.up();
                health.until_down().await;
            }
            Err(error) => health.down(error),
        }
        sleep(PROBE_INTERVAL).await;
    }
}
