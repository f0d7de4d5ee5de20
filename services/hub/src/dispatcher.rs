//! Takes orders for daemons from a commit to their gateway.
//!
//! In a cluster, a run's first offer goes through the run queue, and whichever hub takes it from there
//! checks the daemon's route and pushes it. Without the queue, or when it fails, the offer is pushed
//! directly. Either way it may be lost, and the run's timer then repeats it.

use std::sync::Arc;
use std::time::Duration;

use agenthub_bus::{Routes, RunQueue};
use agenthub_domain::effect::Push;
use agenthub_domain::record::{InstanceId, Socket};
use agenthub_protocol::frame::{Assignment, HubFrame};
use agenthub_protocol::{json, limits};
use agenthub_rpc::to_socket::{Close, Offer, Order};
use agenthub_rpc::{self as rpc, Attempt, QueuedOffer, QueuedOffers, ToSocket};
use agenthub_store::Store;
use agenthub_telemetry::{Span, metrics};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::peers::Peers;

const PUBLISHING: usize = 1024;
/// The queue costs by the message, and limits each instance by the message too.
const OFFERS_A_MESSAGE: usize = 8;
/// Gateways need a moment to find a new hub, which until then could not push what it takes.
const TIME_TO_LINK: Duration = Duration::from_millis(500);
const LINK_CHECK: Duration = Duration::from_millis(200);

/// The committer's end. Nothing here waits.
pub(crate) struct Orders {
    peers: Arc<Peers>,
    to_publish: Option<mpsc::Sender<QueuedOffers>>,
    gathered: Vec<QueuedOffer>,
}

pub(crate) struct Dispatcher {
    store: Store,
    peers: Arc<Peers>,
    routes: Routes,
    queue: Option<(RunQueue, mpsc::Receiver<QueuedOffers>)>,
}

impl Orders {
    /// Tells a gateway that a disconnection is committed.
    pub(crate) fn forget(&self, instance: InstanceId, socket: &Socket) {
        self.peers.push(&socket.gateway, addressed(instance, socket, Order::Forget(rpc::Nothing {})));
    }

    /// Call [`Self::flush`] after each instance's.
    pub(crate) fn push(&mut self, instance: InstanceId, socket: &Socket, push: Push) {
        let is_first_offer = matches!(push, Push::Offer { confirm: false, .. });
        let (gateway, order) = (&socket.gateway, addressed(instance, socket, order(push)));
        if !is_first_offer {
            return self.peers.push(gateway, order);
        }
        self.gathered.push(QueuedOffer { gateway: gateway.to_string(), order: Some(order) });
        if self.to_publish.is_none() || self.gathered.len() == OFFERS_A_MESSAGE {
            self.flush();
        }
    }

    pub(crate) fn flush(&mut self) {
        let offers = std::mem::take(&mut self.gathered);
        match self.to_publish.as_ref().filter(|_| !offers.is_empty()).and_then(|it| it.try_reserve().ok()) {
            Some(place) => place.send(QueuedOffers { offers }),
            None => offers.into_iter().for_each(|offer| hand_over(&self.peers, "direct", offer)),
        }
    }
}

impl Dispatcher {
    pub(crate) fn new(
        store: Store,
        peers: Arc<Peers>,
        queue: Option<RunQueue>,
        routes: Routes,
    ) -> (Orders, Self) {
        let (to_publish, offers) = mpsc::channel(PUBLISHING);
        let orders = Orders {
            peers: peers.clone(),
            to_publish: queue.is_some().then_some(to_publish),
            gathered: Vec::new(),
        };
        (orders, Self { store, peers, routes, queue: queue.map(|queue| (queue, offers)) })
    }

    /// Takes from the queue until `leaving`, and publishes until the committer is gone.
    pub(crate) async fn run(mut self, wants_work: watch::Receiver<bool>, leaving: CancellationToken) {
        let Some((queue, offers)) = self.queue.take() else { return };
        // Boxed, or the compiler cannot prove that this future is `Send`.
        let publish = ReceiverStream::new(offers)
            .for_each_concurrent(PUBLISHING, |offer| self.publish(&queue, offer))
            .boxed();
        tokio::join!(publish, self.consume(&queue, &wants_work, &leaving));
    }

    /// A hub with no link to any gateway, or no database to read keys from, would lose what it takes.
    async fn consume(
        &self,
        queue: &RunQueue,
        wants_work: &watch::Receiver<bool>,
        leaving: &CancellationToken,
    ) {
        let is_able = || *wants_work.borrow() && !self.peers.world().gateways.is_empty();
        while leaving.run_until_cancelled(sleep(TIME_TO_LINK)).await.is_some() {
            if is_able() {
                let pause = leaving.child_token();
                let watch = pause.run_until_cancelled(async {
                    while is_able() {
                        sleep(LINK_CHECK).await;
                    }
                    pause.cancel();
                });
                tokio::join!(queue.consume(pause.clone(), |batch| self.dispatch(batch)), watch);
            }
        }
    }

    async fn publish(&self, queue: &RunQueue, mut message: QueuedOffers) {
        let spans: Vec<_> =
            message.offers.iter_mut().map(|offer| continue_trace("queue.publish", offer)).collect();
        let instance = socket_of(&message.offers[0]).instance;
        let sealed = self.store.seal_in_transit(InstanceId(instance), &message.encode_to_vec()).await;
        if let Ok(sealed) = sealed
            && queue.publish(instance, sealed.into()).await.is_ok()
        {
            return;
        }
        spans.iter().for_each(|span| span.fail("unavailable"));
        message.offers.into_iter().for_each(|offer| hand_over(&self.peers, "direct", offer));
    }

    async fn dispatch(&self, batch: Vec<(i64, Bytes)>) {
        let mut offers = Vec::new();
        for (instance, sealed) in batch {
            let opened = self.store.open_from_transit(InstanceId(instance), &sealed).await;
            let message = opened.ok().and_then(|bytes| QueuedOffers::decode(Bytes::from(bytes)).ok());
            offers.extend(message.into_iter().flat_map(|it| it.offers));
        }
        let spans: Vec<_> = offers.iter_mut().map(|offer| continue_trace("queue.dispatch", offer)).collect();
        let daemons: Vec<_> =
            offers.iter().map(socket_of).map(|socket| (socket.instance, socket.daemon)).collect();
        for (offer, route) in offers.into_iter().zip(self.routes.find(&daemons).await) {
            // A daemon that has moved said `hello` without this attempt, which is then over. An older
            // route or none proves nothing, and the gateway that the commit recorded stands.
            if route.is_some_and(|route| {
                route.opened_at > socket_of(&offer).opened_at && route.gateway != offer.gateway
            }) {
                metrics::offer("stale");
            } else {
                hand_over(&self.peers, "queue", offer);
            }
        }
        drop(spans);
    }
}

fn hand_over(peers: &Peers, via: &'static str, offer: QueuedOffer) {
    metrics::offer(via);
    peers.push(&offer.gateway, offer.order.unwrap_or_default());
}

fn addressed(instance: InstanceId, socket: &Socket, order: Order) -> ToSocket {
    let Socket { daemon, number, opened_at, .. } = socket;
    let socket =
        rpc::Socket { instance: instance.0, daemon: daemon.0, number: *number, opened_at: opened_at.0 };
    ToSocket { socket: Some(socket), order: Some(order) }
}

fn socket_of(offer: &QueuedOffer) -> rpc::Socket {
    offer.order.as_ref().and_then(|order| order.socket).unwrap_or_default()
}

/// Starts a span under the offer's latest, and makes it the latest.
fn continue_trace(name: &'static str, offer: &mut QueuedOffer) -> Span {
    let Some(Order::Offer(Offer { traceparent, .. })) =
        offer.order.as_mut().and_then(|order| order.order.as_mut())
    else {
        return Span::child(name, None);
    };
    let span = Span::child(name, traceparent.as_deref());
    *traceparent = span.traceparent().or(traceparent.take());
    span
}

fn order(push: Push) -> Order {
    match push {
        Push::Frame(frame @ HubFrame::Welcome { .. }) => Order::Welcome(json::encode(&frame)),
        Push::Frame(HubFrame::Cancel(it)) => {
            Order::Cancel(Attempt { run: it.run.to_string(), attempt: it.attempt })
        }
        Push::Frame(frame) => Order::Frame(json::encode(&frame)),
        Push::Offer { assignment, confirm } => {
            let attempt = Some(Attempt { run: assignment.run.to_string(), attempt: assignment.attempt });
            Order::Offer(Offer {
                attempt,
                confirm,
                traceparent: assignment.traceparent.clone(),
                frame: run_frame(assignment),
            })
        }
        Push::Close { code, reason, after } => Order::Close(Close {
            code: code.into(),
            reason: reason.to_owned(),
            after_ms: after.as_millis() as u64,
        }),
    }
}

fn run_frame(assignment: Box<Assignment>) -> String {
    let mut frame = HubFrame::Run(assignment);
    let whole = json::encode(&frame);
    if let HubFrame::Run(run) = &mut frame
        && whole.len() > limits::RUN_FRAME
    {
        run.shrink();
        return json::encode(&frame);
    }
    whole
}
