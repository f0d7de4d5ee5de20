//! The courier role: all outbound traffic. The hub decides what is sent when; the courier signs,
//! sends and reports. It also holds connectors' sockets and polls.

mod activities;
mod connections;
mod post;

use std::num::{NonZeroU16, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use agenthub_outbound::Outbound;
use agenthub_rpc::courier_client::CourierClient;
use agenthub_rpc::{Hubs, Links, News, Parcel, SEND_TIMEOUT_MS, SENDS_PER_PLATFORM, SendReport};
use ipnet::IpNet;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tonic::Request;

use crate::activities::Activities;
use crate::connections::Connections;
use crate::post::Poster;

/// How long shutdown waits for requests under way. One that is cut off is sent again later.
const DRAIN: Duration = Duration::from_secs(2);
/// How long parcels may still come after the hubs were told that we are leaving.
const STRAGGLERS: Duration = Duration::from_millis(50);
/// Only a bound: the hubs lease no more than each platform's cap.
const INCOMING: usize = 65_536;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Ranges that may be dialled although they are not public. The default is none.
    pub allow: Option<Vec<IpNet>>,
    pub timeout_secs: NonZeroU16,
    /// Requests that one platform may have under way.
    pub per_destination: NonZeroUsize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            allow: None,
            timeout_secs: const { NonZeroU16::new(10).unwrap() },
            per_destination: const { NonZeroUsize::new(64).unwrap() },
        }
    }
}

impl Config {
    /// A self-hosted hub's owner is its operator, so by default it may call into its own network.
    pub fn for_self_hosting(&mut self) {
        self.allow.get_or_insert_with(agenthub_outbound::loopback_and_private);
    }
}

pub struct Courier {
    poster: Arc<Poster>,
    connections: Arc<Connections>,
    hubs: Arc<Links<SendReport>>,
    /// Each with the link that it came on.
    parcels: mpsc::Receiver<(u64, Parcel)>,
}

impl Courier {
    pub fn new(config: &Config, hubs: &Hubs, outbound: Outbound) -> Self {
        let send_timeout = Duration::from_secs(config.timeout_secs.get().into());

        let per_destination = config.per_destination.get();
        let open = move |channel, reports| async move {
            let mut request = Request::new(reports);
            request.metadata_mut().insert(SENDS_PER_PLATFORM, per_destination.into());
            request.metadata_mut().insert(SEND_TIMEOUT_MS, (send_timeout.as_millis() as u64).into());
            CourierClient::new(channel).link(request).await
        };
        let (incoming, parcels) = mpsc::channel(INCOMING);
        let hear = move |news| {
            if let News::Message(link, parcel) = news {
                let _ = incoming.try_send((link, parcel));
            }
        };
        let hubs = Arc::new(Links::open(hubs, open, hear));
        let connections = Arc::new(Connections::new(hubs.clone(), outbound.clone()));
        Self {
            poster: Arc::new(Poster::new(outbound, send_timeout, connections.clone())),
            connections,
            hubs,
            parcels,
        }
    }

    pub fn is_linked(&self) -> impl Fn() -> bool + use<> {
        let hubs = self.hubs.clone();
        move || hubs.any()
    }

    pub async fn run(mut self, shutdown: CancellationToken) {
        let (connections, stop) = (self.connections.clone(), shutdown.clone());
        let connections = tokio::spawn(async move {
            stop.run_until_cancelled(connections.clone().run()).await;
            connections.leave().await;
        });
        let mut sends = JoinSet::new();
        let mut activities = Activities::new(self.poster.clone());
        let mut leaving_since = None;
        loop {
            let leave_at =
                leaving_since.map(|since| since + if sends.is_empty() { STRAGGLERS } else { DRAIN });
            tokio::select! {
                Some((link, parcel)) = self.parcels.recv() => match parcel.lease.as_ref().map(|lease| lease.number) {
                    Some(1..) => _ = sends.spawn(deliver(self.poster.clone(), self.hubs.clone(), link, parcel)),
                    _ => activities.add(parcel),
                },
                Some(_) = sends.join_next() => {}
                () = activities.make_progress() => {}
                () = shutdown.cancelled(), if leaving_since.is_none() => {
                    leaving_since = Some(Instant::now());
                    self.hubs.all().iter().for_each(|hub| _ = hub.sender.try_send(SendReport::default()));
                }
                () = sleep_until(leave_at.unwrap_or_else(Instant::now)), if leave_at.is_some() => break,
            }
        }
        sends.shutdown().await;
        let _ = connections.await;
        self.hubs.close().await;
    }
}

async fn deliver(poster: Arc<Poster>, hubs: Arc<Links<SendReport>>, link: u64, parcel: Parcel) {
    let (json, failure) = match poster.post(&parcel).await {
        Ok(body) => (body.into(), None),
        Err(failure) => (Default::default(), Some(failure)),
    };
    // The hub that leased it counts it against the platform's cap, but any can record the result.
    let hub = match hubs.by_id(link) {
        Some(hub) => Ok(hub),
        None => hubs.pick(&parcel.thread).await,
    };
    if let Ok(hub) = hub {
        let _ = hub.sender.send(SendReport { lease: parcel.lease, failure, json }).await;
    }
}
