//! The gateways and couriers that are linked to this hub, and the messages that go out to them.
//!
//! Nothing here waits. A message for a peer that is gone or far behind is dropped, like any other
//! lost effect.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use agenthub_domain::catalog::Platform;
use agenthub_domain::effect::Push;
use agenthub_domain::record::{InstanceId, Socket};
use agenthub_domain::rules::World;
use agenthub_domain::time::Millis;
use agenthub_protocol::callback::Callback;
use agenthub_protocol::frame::{Assignment, HubFrame};
use agenthub_protocol::{json, limits};
use agenthub_rpc::to_socket::{Close, Offer, Order};
use agenthub_rpc::{Attempt, Lease, Parcel, ToSocket};
use tokio::sync::mpsc;

const OUTGOING: usize = 65_536;
/// Time for a report to come back and be committed, on top of the request's own timeout.
const LEASE_MARGIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Peers(Mutex<Linked>);

#[derive(Default)]
struct Linked {
    gateways: HashMap<Arc<str>, mpsc::Sender<ToSocket>>,
    gateway_ids: Arc<HashSet<Arc<str>>>,
    courier: Option<Courier>,
}

struct Courier {
    parcels: mpsc::Sender<Parcel>,
    sends_per_platform: usize,
    lease: Duration,
}

impl Peers {
    fn linked(&self) -> MutexGuard<'_, Linked> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn link_gateway(&self, id: Arc<str>) -> mpsc::Receiver<ToSocket> {
        let (sender, receiver) = mpsc::channel(OUTGOING);
        let mut linked = self.linked();
        Arc::make_mut(&mut linked.gateway_ids).insert(id.clone());
        linked.gateways.insert(id, sender);
        receiver
    }

    pub(crate) fn unlink_gateway(&self, id: &str) {
        let mut linked = self.linked();
        Arc::make_mut(&mut linked.gateway_ids).remove(id);
        linked.gateways.remove(id);
    }

    pub(crate) fn link_courier(
        &self,
        sends_per_platform: usize,
        timeout: Duration,
    ) -> mpsc::Receiver<Parcel> {
        let (parcels, receiver) = mpsc::channel(OUTGOING);
        self.linked().courier = Some(Courier { parcels, sends_per_platform, lease: timeout + LEASE_MARGIN });
        receiver
    }

    pub(crate) fn unlink_courier(&self) {
        self.linked().courier = None;
    }

    /// The part of the rules' world that depends on who is linked.
    pub(crate) fn world(&self) -> World {
        let linked = self.linked();
        let (sends_per_platform, send_lease) = linked
            .courier
            .as_ref()
            .map(|courier| (courier.sends_per_platform, courier.lease))
            .unwrap_or_default();
        World { gateways: linked.gateway_ids.clone(), sends_per_platform, send_lease, ..World::default() }
    }

    pub(crate) fn push(&self, socket: &Socket, push: Push) {
        let order = match push {
            Push::Frame(frame) => Order::Frame(json::encode(&frame)),
            Push::Offer { assignment, confirm } => {
                let attempt = Some(Attempt { run: assignment.run.to_string(), attempt: assignment.attempt });
                Order::Offer(Offer { attempt, frame: run_frame(assignment), confirm })
            }
            Push::Close { code, reason, after } => Order::Close(Close {
                code: code.into(),
                reason: reason.to_owned(),
                after_ms: after.as_millis() as u64,
            }),
        };
        if let Some(gateway) = self.linked().gateways.get(&socket.gateway) {
            let _ = gateway.try_send(ToSocket { socket: socket.number, order: Some(order) });
        }
    }

    /// Hands a callback to the courier. Where a report will follow, says how long it may take.
    pub(crate) fn send(
        &self,
        instance: InstanceId,
        platform: &Platform,
        callback: &Callback,
        lease: Option<u32>,
        now: Millis,
    ) -> Option<Duration> {
        let delivery = callback.id.to_string();
        let parcel = Parcel {
            lease: Some(Lease {
                instance: instance.0,
                platform: platform.id.0,
                delivery,
                number: lease.unwrap_or(0),
            }),
            url: platform.spec.callback.to_string(),
            secrets: platform.secrets.live(now).map(|(secret, _)| secret.expose().to_owned()).collect(),
            json: json::encode(callback).into(),
            thread: callback.thread.to_string(),
        };
        let linked = self.linked();
        let courier = linked.courier.as_ref()?;
        courier.parcels.try_send(parcel).ok()?;
        lease.map(|_| courier.lease)
    }
}

fn run_frame(assignment: Box<Assignment>) -> String {
    let mut frame = HubFrame::Run(assignment);
    let whole = json::encode(&frame);
    if let HubFrame::Run(run) = &mut frame
        && whole.len() > limits::RUN_FRAME
    {
        (run.title, run.url, run.messages, run.material, run.more) = (None, None, None, None, true);
        return json::encode(&frame);
    }
    whole
}
