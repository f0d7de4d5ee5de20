use std::time::Duration;

use agenthub_domain::catalog::PlatformId;
use agenthub_domain::command::Command;
use agenthub_domain::record::InstanceId;
use agenthub_domain::retry::Failure;
use agenthub_protocol::json;
use agenthub_rpc::courier_server::Courier;
use agenthub_rpc::{
    self as rpc, Lease, PROVIDER, Parcel, SEND_TIMEOUT_MS, SENDS_PER_PLATFORM, SendReport, refusal,
};
use tonic::{Request, Response, Streaming};

use super::{Outgoing, Reply, Service, metadata};
use crate::peers::{LinkId, courier_lost};

#[tonic::async_trait]
impl Courier for Service {
    type LinkStream = Outgoing<Parcel>;

    async fn find_connector(&self, request: Request<rpc::FindConnectorRequest>) -> Reply<rpc::Connector> {
        self.connector(request.into_inner()).await.map(Response::new).map_err(refusal)
    }

    async fn hold(&self, request: Request<rpc::HoldRequest>) -> Reply<rpc::Holds> {
        self.holds(request.into_inner()).await.map(Response::new).map_err(refusal)
    }

    async fn submit(&self, request: Request<rpc::Submission>) -> Reply<rpc::Nothing> {
        self.submit_all(request.into_inner()).await.map(|()| Response::new(rpc::Nothing {})).map_err(refusal)
    }

    async fn report(&self, request: Request<rpc::ConnectionReport>) -> Reply<rpc::Cursors> {
        self.take_report(request.into_inner()).await.map(Response::new).map_err(refusal)
    }

    async fn link(&self, request: Request<Streaming<SendReport>>) -> Reply<Self::LinkStream> {
        let timeout = Duration::from_millis(metadata(&request, SEND_TIMEOUT_MS)?);
        let (link, parcels) = self.peers.link_courier(metadata(&request, SENDS_PER_PLATFORM)?, timeout);
        let (service, mut reports) = (self.clone(), request.into_inner());
        // The stream owns this task: it ends when the courier's side does.
        tokio::spawn(async move {
            while let Ok(Some(SendReport { lease, failure, json })) = reports.message().await {
                let failure = failure.map(|failure| Failure {
                    reason: failure.reason,
                    rejected: failure.rejected,
                    retry_after: failure.retry_after_secs.map(Duration::from_secs),
                    is_ours: false,
                });
                match lease {
                    Some(lease) => service.sent(link, lease, failure.map_or(Ok(()), Err), &json).await,
                    None => service.peers.courier_is_leaving(link),
                }
            }
            for lease in service.peers.unlink_courier(link) {
                service.sent(link, lease, Err(courier_lost()), b"").await;
            }
        });
        Ok(self.outgoing(parcels))
    }
}

impl Service {
    async fn sent(&self, link: LinkId, lease: Lease, result: Result<(), Failure>, answer: &[u8]) {
        self.peers.reported(link, &lease, &result);
        if lease.instance != PROVIDER
            && let Ok(delivery) = lease.delivery.parse()
        {
            let command = Command::Delivered {
                platform: PlatformId(lease.platform),
                delivery,
                lease: lease.number,
                // Platforms answer with all sorts of bodies, and that is no failure.
                result: result.map(|()| {
                    (!answer.is_empty()).then(|| json::parse(answer).ok()).flatten().unwrap_or_default()
                }),
            };
            self.commands.tell(InstanceId(lease.instance), command).await;
        }
    }
}
