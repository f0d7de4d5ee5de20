//! The gateway role: it holds daemons' WebSockets, and carries their frames over one stream to each
//! hub. It has no database.

mod frames;
mod held;
mod socket;
mod switchboard;

use std::sync::Arc;
use std::time::Duration;

use agenthub_bus::Routes;
use agenthub_protocol::frame::{DaemonFrame, HubFrame};
use agenthub_protocol::limits;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_rpc::gateway_client::GatewayClient;
use agenthub_rpc::{AuthenticateRequest, Hubs};
use agenthub_web::{Addressed, Bearer, ReadTimeout, Refusal};
use axum::Router;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::{State, WebSocketUpgrade};
use axum::response::Response;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::socket::Connection;
use crate::switchboard::Switchboard;

/// At shutdown, sockets close at this pace, so that their daemons do not all come back at once.
const CLOSE_EVERY: Duration = Duration::from_millis(1);
const LONGEST_DRAIN: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Gateway {
    switchboard: Arc<Switchboard>,
    routes: Routes,
    connections: TaskTracker,
}

#[derive(OpenApi)]
#[openapi(components(schemas(DaemonFrame, HubFrame)))]
struct Frames;

impl Gateway {
    pub fn new(hubs: &Hubs, routes: Routes) -> Self {
        Self { switchboard: Switchboard::new(hubs), routes, connections: TaskTracker::new() }
    }

    pub fn is_linked(&self) -> bool {
        self.switchboard.hubs.any()
    }

    pub fn router(&self) -> Router {
        Router::from(routes()).with_state(self.clone())
    }

    /// Runs until shutdown, or until the hubs have given this gateway up. Its sockets are then
    /// connected to nothing, and starting again under a new id is the sure way to close them all.
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), Status> {
        tokio::select! {
            ((), ()) = async { tokio::join!(self.routes.keep_alive(shutdown.clone()), shutdown.cancelled()) } => {}
            why = self.switchboard.tend() => return Err(why),
        }
        self.switchboard.close_all((CLOSE_EVERY * self.connections.len() as u32).min(LONGEST_DRAIN));
        self.connections.close();
        self.connections.wait().await;
        self.switchboard.hubs.close().await;
        Ok(())
    }
}

pub fn openapi() -> utoipa::openapi::OpenApi {
    routes().into_openapi()
}

fn routes() -> OpenApiRouter<Gateway> {
    OpenApiRouter::with_openapi(Frames::openapi()).routes(routes!(connect_daemon))
}

/// Open a daemon's WebSocket
#[utoipa::path(
    get, path = "/v1/daemon", tag = "daemon", security(("daemon" = [])),
    responses((status = 101, description = "The daemon sends `DaemonFrame`s, `hello` first, and the hub `HubFrame`s")),
)]
async fn connect_daemon(
    State(gateway): State<Gateway>,
    Addressed(name): Addressed,
    ReadTimeout(patience): ReadTimeout,
    Bearer(token): Bearer,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Refusal> {
    let mut hub = GatewayClient::new(gateway.switchboard.hubs.channel(name.as_str()).await?);
    let request = AuthenticateRequest { instance_name: name.to_string(), token: token.expose().to_owned() };
    let daemon = hub.authenticate(request).await?.into_inner();
    let upgrade = upgrade.map_err(|why| Problem::new(Code::MalformedRequest, why.body_text()))?;
    // The default read buffer would make an idle socket cost 134 KiB.
    let upgrade =
        upgrade.read_buffer_size(1024).max_frame_size(limits::FRAME).max_message_size(limits::FRAME);
    Ok(upgrade.on_upgrade(move |socket| async move {
        // A task of its own, so that the state of the upgrade is not kept for the connection's life.
        let connections = gateway.connections.clone();
        connections.spawn(Box::new(Connection::new(gateway, socket, name, daemon)).serve(token, patience));
    }))
}
