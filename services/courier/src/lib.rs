//! The courier role: all outbound traffic. The hub decides what is sent when; the courier signs,
//! sends and reports.

mod activities;
mod guard;
mod post;

use std::num::{NonZeroU16, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use agenthub_rpc::courier_client::CourierClient;
use agenthub_rpc::{Channel, Parcel, SEND_TIMEOUT_MS, SENDS_PER_PLATFORM, SendReport};
use ipnet::IpNet;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Status, Streaming};

use crate::activities::Activities;
use crate::post::Poster;

/// How long shutdown waits for requests under way. One that is cut off is sent again later.
const DRAIN: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Ranges that may be dialled although they are not public.
    pub allow: Vec<IpNet>,
    pub timeout_secs: NonZeroU16,
    /// Requests that one platform may have under way.
    pub per_destination: NonZeroUsize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            allow: guard::ranges(&guard::LOOPBACK_AND_PRIVATE),
            timeout_secs: const { NonZeroU16::new(10).unwrap() },
            per_destination: const { NonZeroUsize::new(64).unwrap() },
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the HTTP client")]
    Client(#[from] reqwest::Error),
    #[error("the courier lost its link to the hub")]
    Link(#[from] Status),
}

pub struct Courier {
    poster: Arc<Poster>,
    parcels: Streaming<Parcel>,
    reports: mpsc::Sender<SendReport>,
}

impl Courier {
    pub async fn link(config: &Config, hub: Channel) -> Result<Self, Error> {
        let send_timeout = Duration::from_secs(config.timeout_secs.get().into());
        let poster = Arc::new(Poster::new(&config.allow, send_timeout)?);
        let (reports, outgoing) = mpsc::channel(1024);
        let mut request = Request::new(ReceiverStream::new(outgoing));
        request.metadata_mut().insert(SENDS_PER_PLATFORM, config.per_destination.get().into());
        request.metadata_mut().insert(SEND_TIMEOUT_MS, (send_timeout.as_millis() as u64).into());
        let parcels = CourierClient::new(hub).link(request).await?.into_inner();
        Ok(Self { poster, parcels, reports })
    }

    pub async fn run(mut self, shutdown: CancellationToken) -> Result<(), Error> {
        // Unbounded here because the hub leases no more than each platform's cap.
        let mut sends = JoinSet::new();
        let mut activities = Activities::new(self.poster.clone());
        loop {
            let parcel = tokio::select! {
                parcel = self.parcels.message() => parcel?.ok_or_else(|| Status::unavailable("the hub ended the link"))?,
                Some(_) = sends.join_next() => continue,
                () = activities.make_progress() => continue,
                () = shutdown.cancelled() => break,
            };
            if parcel.lease.as_ref().is_some_and(|lease| lease.number == 0) {
                activities.add(parcel);
                continue;
            }
            let (poster, reports) = (self.poster.clone(), self.reports.clone());
            sends.spawn(async move {
                let failure = poster.post(&parcel).await.err();
                let _ = reports.send(SendReport { lease: parcel.lease, failure }).await;
            });
        }
        drop(self.reports);
        // The hub ends its side once it has read every report.
        let _ = timeout(DRAIN, async { while let Ok(Some(_)) = self.parcels.message().await {} }).await;
        Ok(())
    }
}
