use std::sync::Arc;

use agenthub_domain::catalog::DaemonId;
use agenthub_domain::command::{Command, DaemonReport};
use agenthub_domain::credential::TokenHash;
use agenthub_domain::record::{InstanceId, Socket};
use agenthub_domain::rules::Instance;
use agenthub_domain::time::Millis;
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Activity, Attempt};
use agenthub_protocol::limits;
use agenthub_protocol::problem::Problem;
use agenthub_rpc::from_socket::Report;
use agenthub_rpc::gateway_server::Gateway;
use agenthub_rpc::{
    self as rpc, AuthenticateRequest, AuthenticateResponse, FromSocket, GATEWAY_ID, ToSocket, refusal,
};
use tonic::{Request, Response, Status, Streaming};

use super::{Outgoing, Reply, Service, metadata, unavailable};
use crate::now;

#[tonic::async_trait]
impl Gateway for Service {
    type LinkStream = Outgoing<ToSocket>;

    async fn authenticate(&self, request: Request<AuthenticateRequest>) -> Reply<AuthenticateResponse> {
        let request = request.into_inner();
        let token = TokenHash::of(&Token::new(&request.token));
        let find = |instance: &Instance| {
            instance
                .catalog
                .daemon_by_token(&token, now())
                .map(|daemon| daemon.id)
                .ok_or_else(|| Problem::unauthorized("daemon token"))
        };
        let (instance, daemon) = self.directory.admit(&request.instance_name, find).await.map_err(refusal)?;
        Ok(Response::new(AuthenticateResponse { instance: instance.0, daemon: daemon.0 }))
    }

    async fn link(&self, request: Request<Streaming<FromSocket>>) -> Reply<Self::LinkStream> {
        let gateway: Arc<str> = metadata::<String, _>(&request, GATEWAY_ID)?.into();
        // It must be on record before any of its connections is, or its death would go unnoticed.
        if self.is_replica {
            let pulses = self
                .store
                .beat_for_gateways(&[&gateway], now())
                .await
                .map_err(|error| refusal(unavailable(error)))?;
            self.peers.note_pulses(&pulses);
            if pulses.iter().any(|pulse| pulse.given_up && *pulse.id == *gateway) {
                return Err(Status::aborted(
                    "the hubs could not reach this gateway, and disconnected its daemons",
                ));
            }
        }
        let (link, orders) = self.peers.link_gateway(gateway.clone());
        let (service, mut reports) = (self.clone(), request.into_inner());
        // The stream owns this task: it ends when the gateway's side does.
        tokio::spawn(async move {
            while let Ok(Some(FromSocket { socket, report })) = reports.message().await {
                let (Some(rpc::Socket { instance, daemon, number, opened_at }), Some(report)) =
                    (socket, report.and_then(read))
                else {
                    tracing::warn!("a gateway passed on a frame that it should have refused");
                    continue;
                };
                let socket = Socket {
                    daemon: DaemonId(daemon),
                    gateway: gateway.clone(),
                    number,
                    opened_at: Millis(opened_at),
                };
                service.commands.tell(InstanceId(instance), Command::Daemon { socket, report }).await;
            }
            service.peers.unlink_gateway(&gateway, link);
        });
        Ok(self.outgoing(orders))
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
        Report::FinishJson(json) => DaemonReport::finish(serde_json::from_slice(&json).ok()?),
        Report::Confirmed(it) => {
            DaemonReport::Confirmed(Attempt { run: it.run.parse().ok()?, attempt: it.attempt })
        }
        Report::Disconnected(it) => DaemonReport::Disconnected(Some(Millis(it.closed_at))),
    })
}
