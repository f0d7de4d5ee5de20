//! Between this gateway's sockets and its links to the hubs.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use agenthub_protocol::limits;
use agenthub_protocol::tenancy::InstanceName;
use agenthub_rpc::from_socket::{Disconnected, Report};
use agenthub_rpc::gateway_client::GatewayClient;
use agenthub_rpc::to_socket::{Close, Order};
use agenthub_rpc::{AuthenticateResponse, FromSocket, GATEWAY_ID, Hubs, Links, News, Socket, ToSocket};
use axum::extract::ws::close_code;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;
use tonic::{Request, Status};

/// An offer and an answer for each slot, and a cancellation for each run that a `hello` may list.
const ORDERS_PER_SOCKET: usize = 2 * limits::SLOTS as usize + crate::socket::MAX_RUNNING;
const REPEAT_AFTER: Duration = Duration::from_secs(5);

/// Boxed, because a channel allocates room for 32 of them even while it is idle.
pub(crate) type Orders = mpsc::Receiver<Box<Order>>;

pub(crate) struct Switchboard {
    pub id: u64,
    pub hubs: Links<FromSocket>,
    state: Mutex<State>,
    links_changed: Notify,
}

#[derive(Default)]
struct State {
    sockets: HashMap<u64, mpsc::Sender<Box<Order>>>,
    last_number: u64,
    is_closing: bool,
    /// Closed sockets that no hub has told us to forget, and when they closed. A daemon repeats any
    /// other report that a hub loses, but not that it has gone.
    closed: HashMap<u64, (InstanceName, Socket, i64)>,
    given_up: Option<Status>,
}

impl Switchboard {
    pub(crate) fn new(hubs: &Hubs) -> Arc<Self> {
        let id: u64 = rand::random();
        let open = move |channel, reports| async move {
            let mut request = Request::new(reports);
            request.metadata_mut().insert(GATEWAY_ID, id.into());
            GatewayClient::new(channel).link(request).await
        };
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let hear = move |news| _ = this.upgrade().inspect(|this| this.hear(news));
            Self {
                id,
                hubs: Links::open(hubs, open, hear),
                state: Mutex::default(),
                links_changed: Notify::new(),
            }
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn plug_in(&self, daemon: AuthenticateResponse) -> (Socket, Orders) {
        let (sender, orders) = mpsc::channel(ORDERS_PER_SOCKET);
        let opened_at = unix_ms();
        let state = &mut *self.state();
        state.last_number += 1;
        if !state.is_closing {
            state.sockets.insert(state.last_number, sender);
        }
        (
            Socket { instance: daemon.instance, daemon: daemon.daemon, number: state.last_number, opened_at },
            orders,
        )
    }

    pub(crate) async fn unplug(&self, instance: &InstanceName, socket: Socket) {
        let closed_at = unix_ms();
        self.state().closed.insert(socket.number, (instance.clone(), socket, closed_at));
        self.state().sockets.remove(&socket.number);
        self.report(instance, socket, Report::Disconnected(Disconnected { closed_at })).await;
    }

    /// Waits while the hub is behind. With no hub at all, the report is lost.
    pub(crate) async fn report(&self, instance: &InstanceName, socket: Socket, report: Report) {
        if let Ok(hub) = self.hubs.pick(instance.as_str()).await {
            let _ = hub.sender.send(FromSocket { socket: Some(socket), report: Some(report) }).await;
        }
    }

    /// Tells every daemon to reconnect, each at a random moment within `spread`.
    pub(crate) fn close_all(&self, spread: Duration) {
        let mut state = self.state();
        state.is_closing = true;
        state.sockets.retain(|_, orders| {
            let after_ms = spread.mul_f64(rand::random()).as_millis() as u64;
            let close = Close {
                code: close_code::RESTART.into(),
                reason: "the hub is restarting".to_owned(),
                after_ms,
            };
            orders.try_send(Box::new(Order::Close(close))).is_ok()
        });
    }

    /// Repeats disconnections until they are committed. Ends if the hubs give us up.
    pub(crate) async fn tend(&self) -> Status {
        loop {
            let _ = timeout(REPEAT_AFTER, self.links_changed.notified()).await;
            if let Some(why) = self.state().given_up.take() {
                return why;
            }
            let closed = Vec::from_iter(self.state().closed.values().cloned());
            for (instance, socket, closed_at) in closed {
                if self.hubs.any() {
                    self.report(&instance, socket, Report::Disconnected(Disconnected { closed_at })).await;
                }
            }
        }
    }

    fn hear(&self, news: News<ToSocket>) {
        match news {
            News::Message(link, ToSocket { socket: Some(socket), order: Some(order) }) => {
                self.pass_on(link, socket, order)
            }
            News::Message(..) => {}
            News::Linked | News::Lost(_) => self.links_changed.notify_one(),
            News::Refused(why) => {
                if why.code() == tonic::Code::Aborted {
                    self.state().given_up = Some(why);
                    self.links_changed.notify_one();
                }
            }
        }
    }

    fn pass_on(&self, link: u64, socket: Socket, order: Order) {
        let mut state = self.state();
        if matches!(order, Order::Forget(_)) {
            state.closed.remove(&socket.number);
            return;
        }
        match state.sockets.get(&socket.number).map(|orders| orders.try_send(Box::new(order))) {
            Some(Ok(())) => {}
            // It has stopped reading. This closes it, and its next `hello` sorts out the rest.
            Some(Err(_)) => drop(state.sockets.remove(&socket.number)),
            None => {
                // The hub may have committed its `hello` after its disconnection.
                let closed_at = state.closed.get(&socket.number).map_or(socket.opened_at, |(.., at)| *at);
                let gone = FromSocket {
                    socket: Some(socket),
                    report: Some(Report::Disconnected(Disconnected { closed_at })),
                };
                self.hubs.by_id(link).map(|hub| hub.sender.try_send(gone));
            }
        }
    }
}

fn unix_ms() -> i64 {
    Timestamp::now().as_millisecond()
}
