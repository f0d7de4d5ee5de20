use std::sync::Arc;

use agenthub_domain::catalog::DaemonId;
use agenthub_domain::command::{Command, DaemonReport};
use agenthub_domain::credential::TokenHash;
use agenthub_domain::record::{InstanceId, Socket};
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Activity, Attempt};
use agenthub_protocol::limits;
use agenthub_protocol::problem::Problem;
use agenthub_rpc::from_socket::Report;
use agenthub_rpc::gateway_server::Gateway;
use agenthub_rpc::{AuthenticateRequest, AuthenticateResponse, FromSocket, GATEWAY_ID, ToSocket, refusal};
use tonic::{Request, Response, Streaming};

use super::{Outgoing, Reply, Service, metadata, outgoing};
use crate::now;

#[tonic::async_trait]
impl Gateway for Service {
    type LinkStream = Outgoing<ToSocket>;

    async fn authenticate(&self, request: Request<AuthenticateRequest>) -> Reply<AuthenticateResponse> {
        let request = request.into_inner();
        let catalog = self.catalog(request.instance).await?;
        match catalog.daemon_by_token(&TokenHash::of(&Token::new(&request.token)), now()) {
            Some(daemon) => Ok(Response::new(AuthenticateResponse { daemon: daemon.id.0 })),
            None => Err(refusal(Problem::unauthorized("daemon token"))),
        }
    }

    async fn link(&self, request: Request<Streaming<FromSocket>>) -> Reply<Self::LinkStream> {
        let gateway: Arc<str> = metadata::<String, _>(&request, GATEWAY_ID)?.into();
        let orders = self.peers.link_gateway(gateway.clone());
        let Self { commands, peers, .. } = self.clone();
        let mut reports = request.into_inner();
        // The stream owns this task: it ends when the gateway's side does.
        tokio::spawn(async move {
            while let Ok(Some(FromSocket { instance, daemon, socket, report })) = reports.message().await {
                let Some(report) = report.and_then(read) else {
                    tracing::warn!("a gateway passed on a frame that it should have refused");
                    continue;
                };
                let socket = Socket { gateway: gateway.clone(), number: socket };
                commands
                    .tell(InstanceId(instance), Command::Daemon { daemon: DaemonId(daemon), socket, report })
                    .await;
            }
            peers.unlink_gateway(&gateway);
        });
        Ok(outgoing(orders))
    }
}

fn read(report: Report) -> Option<DaemonReport> {
    Some(match report {
        Report::Hello(hello) => DaemonReport::Hello {
            token: TokenHash::of(&Token::new(&hello.token)),
            hello: serde_json::from_slice(&hello.json).ok()?,
        },
        Report::ActivityJson(json) => {
            let mut activity: Activity = serde_json::from_slice(&json).ok()?;
            activity.text.truncate(activity.text.floor_char_boundary(limits::ACTIVITY_TEXT));
            DaemonReport::Activity(activity)
        }
        Report::FinishJson(json) => DaemonReport::Finish(serde_json::from_slice(&json).ok()?),
        Report::Confirmed(it) => {
            DaemonReport::Confirmed(Attempt { run: it.run.parse().ok()?, attempt: it.attempt })
        }
        Report::Disconnected(_) => DaemonReport::Disconnected,
    })
}
