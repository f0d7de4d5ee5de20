//! The hub's port for the other roles.

use std::net::SocketAddr;
use std::time::Duration;

use agenthub_hub::Hub;
use agenthub_rpc::Certificates;
use anyhow::{Context, Result};
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;

use super::process::Process;

pub(super) const BAD_CERTIFICATES: &str =
    "cannot use `internal.ca`, `internal.cert` and `internal.key` as PEM files";
/// For the last answers to leave, once the hub has stopped.
const FLUSH: Duration = Duration::from_millis(200);

/// Serves until the hub has stopped, and returns the address.
pub(super) fn serve(
    listen: SocketAddr,
    certificates: &Certificates,
    hub: &Hub,
    process: &mut Process,
) -> Result<String> {
    let incoming = TcpIncoming::bind(listen)
        .with_context(|| format!("cannot listen on {listen} (`internal.listen`)"))?;
    let address = incoming.local_addr()?;
    let (health, health_service) = tonic_health::server::health_reporter();
    let server = agenthub_rpc::server(certificates)
        .context(BAD_CERTIFICATES)?
        .add_routes(hub.routes().add_service(health_service));
    let (mut wants_work, stopped) = (hub.wants_work(), process.stopped());
    process.run_to_the_end(async move {
        let until_stopped = async {
            while let Some(Ok(())) = stopped.run_until_cancelled(wants_work.changed()).await {
                let status = if *wants_work.borrow() { ServingStatus::Serving } else { ServingStatus::NotServing };
                health.set_service_status("", status).await;
            }
            stopped.cancelled().await;
            tokio::time::sleep(FLUSH).await;
        };
        tokio::select! {
            ended = server.serve_with_incoming(incoming.with_nodelay(Some(true))) => ended.context("the gRPC server failed"),
            () = until_stopped => Ok(()),
        }
    });
    Ok(format!("grpcs://{address}"))
}
