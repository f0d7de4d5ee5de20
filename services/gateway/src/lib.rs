//! The gateway role: it holds daemons' WebSockets, and carries their frames over one stream to the
//! hub. It has no database.

mod held;
mod socket;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use agenthub_protocol::frame::{DaemonFrame, HubFrame};
use agenthub_protocol::limits;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_rpc::gateway_client::GatewayClient;
use agenthub_rpc::to_socket::Order;
use agenthub_rpc::{AuthenticateRequest, Channel, FromSocket, GATEWAY_ID, ToSocket};
use agenthub_web::{Bearer, Edge, Refusal};
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::{State, WebSocketUpgrade};
use axum::response::Response;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::{Request, Status, Streaming};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::socket::Connection;

/// When this is full, sockets stop reading.
const REPORTS: usize = 256;
/// An offer and an answer for each slot, and a cancellation for each run that a `hello` may list.
const ORDERS_PER_SOCKET: usize = 2 * limits::SLOTS as usize + socket::MAX_RUNNING;

pub struct Gateway {
    shared: Arc<Shared>,
    orders: Streaming<ToSocket>,
}

struct Shared {
    hub: GatewayClient<Channel>,
    reports: mpsc::Sender<FromSocket>,
    sockets: Mutex<HashMap<u64, mpsc::Sender<Order>>>,
    next_socket: AtomicU64,
    tasks: TaskTracker,
    shutdown: CancellationToken,
}

#[derive(OpenApi)]
#[openapi(components(schemas(DaemonFrame, HubFrame)))]
struct Frames;

impl Gateway {
    pub async fn link(hub: Channel, shutdown: CancellationToken) -> Result<Self, Status> {
        let mut hub = GatewayClient::new(hub);
        let (reports, outgoing) = mpsc::channel(REPORTS);
        let mut request = Request::new(ReceiverStream::new(outgoing));
        request.metadata_mut().insert(GATEWAY_ID, rand::random::<u64>().into());
        let orders = hub.link(request).await?.into_inner();
        let (sockets, next_socket, tasks) = (Mutex::default(), AtomicU64::new(1), TaskTracker::new());
        Ok(Self { shared: Arc::new(Shared { hub, reports, sockets, next_socket, tasks, shutdown }), orders })
    }

    pub fn router(&self) -> OpenApiRouter {
        OpenApiRouter::with_openapi(Frames::openapi())
            .routes(routes!(connect_daemon))
            .with_state(self.shared.clone())
    }

    /// Passes the hub's orders to their sockets. At shutdown, waits for the sockets to close.
    pub async fn run(mut self) -> Result<(), Status> {
        while let Some(message) = self.shared.shutdown.run_until_cancelled(self.orders.message()).await {
            let ToSocket { socket, order } =
                message?.ok_or_else(|| Status::unavailable("the hub ended the link"))?;
            let mut sockets = self.shared.sockets();
            if let (Some(orders), Some(order)) = (sockets.get(&socket), order)
                && orders.try_send(order).is_err()
            {
                // It has stopped reading. This closes it, and its next `hello` sorts out the rest.
                sockets.remove(&socket);
            }
        }
        self.shared.tasks.close();
        self.shared.tasks.wait().await;
        Ok(())
    }
}

impl Shared {
    fn sockets(&self) -> MutexGuard<'_, HashMap<u64, mpsc::Sender<Order>>> {
        self.sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn register(&self) -> (u64, mpsc::Receiver<Order>) {
        let number = self.next_socket.fetch_add(1, Ordering::Relaxed);
        let (sender, orders) = mpsc::channel(ORDERS_PER_SOCKET);
        self.sockets().insert(number, sender);
        (number, orders)
    }
}

/// Open a daemon's WebSocket
#[utoipa::path(
    get, path = "/v1/daemon", tag = "daemon", security(("daemon" = [])),
    responses((status = 101, description = "The daemon sends `DaemonFrame`s, `hello` first, and the hub `HubFrame`s")),
)]
async fn connect_daemon(
    State(gateway): State<Arc<Shared>>,
    edge: Edge,
    Bearer(token): Bearer,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Refusal> {
    let request = AuthenticateRequest { instance: edge.instance, token: token.expose().to_owned() };
    let daemon = gateway.hub.clone().authenticate(request).await?.into_inner().daemon;
    let upgrade = upgrade.map_err(|why| Problem::new(Code::MalformedRequest, why.body_text()))?;
    // The default read buffer would make an idle socket cost 134 KiB.
    let upgrade =
        upgrade.read_buffer_size(4096).max_frame_size(limits::FRAME).max_message_size(limits::FRAME);
    Ok(upgrade.on_upgrade(move |socket| {
        gateway.tasks.clone().track_future(Connection::new(gateway, socket, edge, daemon).serve(token))
    }))
}
