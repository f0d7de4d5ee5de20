use std::time::Duration;

use agenthub_domain::catalog::PlatformId;
use agenthub_domain::command::Command;
use agenthub_domain::record::InstanceId;
use agenthub_domain::retry::Failure;
use agenthub_rpc::courier_server::Courier;
use agenthub_rpc::{Parcel, SEND_TIMEOUT_MS, SENDS_PER_PLATFORM, SendReport};
use tonic::{Request, Streaming};

use super::{Outgoing, Reply, Service, metadata, outgoing};

#[tonic::async_trait]
impl Courier for Service {
    type LinkStream = Outgoing<Parcel>;

    async fn link(&self, request: Request<Streaming<SendReport>>) -> Reply<Self::LinkStream> {
        let timeout = Duration::from_millis(metadata(&request, SEND_TIMEOUT_MS)?);
        let parcels = self.peers.link_courier(metadata(&request, SENDS_PER_PLATFORM)?, timeout);
        let Self { commands, peers, .. } = self.clone();
        let mut reports = request.into_inner();
        // The stream owns this task: it ends when the courier's side does.
        tokio::spawn(async move {
            while let Ok(Some(report)) = reports.message().await {
                if let Some((instance, command)) = read(report) {
                    commands.tell(instance, command).await;
                }
            }
            peers.unlink_courier();
        });
        Ok(outgoing(parcels))
    }
}

fn read(report: SendReport) -> Option<(InstanceId, Command)> {
    let lease = report.lease?;
    let failure = report.failure.map(|failure| Failure {
        reason: failure.reason,
        rejected: failure.rejected,
        retry_after: failure.retry_after_secs.map(Duration::from_secs),
    });
    let command = Command::Delivered {
        platform: PlatformId(lease.platform),
        delivery: lease.delivery.parse().ok()?,
        lease: lease.number,
        result: failure.map_or(Ok(()), Err),
    };
    Some((InstanceId(lease.instance), command))
}
