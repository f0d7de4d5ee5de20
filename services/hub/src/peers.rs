//! The gateways and couriers that are linked to this hub, and the messages that go out to them.
//!
//! A message for a peer that is gone or far behind is dropped, like any other lost effect.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use agenthub_domain::effect::Shipment;
use agenthub_domain::record::InstanceId;
use agenthub_domain::retry::Failure;
use agenthub_domain::rules::World;
use agenthub_domain::time::Millis;
use agenthub_protocol::action::ActionType;
use agenthub_protocol::signature::Secret;
use agenthub_protocol::{json, limits};
use agenthub_rpc::{Connector, Lease, PROVIDER, Parcel, ToSocket};
use agenthub_store::GatewayPulse;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{mpsc, oneshot};

const OUTGOING: usize = 65_536;
/// Enough for a platform that answers with the whole comment that it made.
const ANSWER_BYTES: usize = 16 << 10;
/// Time for a report to come back and be committed, on top of the request's own timeout.
const LEASE_MARGIN: Duration = Duration::from_secs(5);

/// Tells one link of a peer from the next, so that the end of the old cannot remove the new.
pub(crate) type LinkId = u64;

#[derive(Default)]
pub(crate) struct Peers(Mutex<Linked>);

#[derive(Default)]
struct Linked {
    last_link: LinkId,
    gateways: HashMap<Arc<str>, (LinkId, mpsc::Sender<ToSocket>)>,
    gateway_ids: Arc<HashSet<Arc<str>>>,
    gateways_last_seen: Arc<HashMap<String, Millis>>,
    couriers: HashMap<LinkId, Courier>,
    /// Who waits for the report on the provider's webhook. There is one under way at a time.
    provider_post: Option<(String, oneshot::Sender<Result<(), Failure>>)>,
}

struct Courier {
    parcels: mpsc::Sender<Parcel>,
    sends_per_platform: usize,
    lease: Duration,
    is_leaving: bool,
    unreported: HashSet<Lease>,
}

impl Peers {
    fn linked(&self) -> MutexGuard<'_, Linked> {
        self.0.lock()
    }

    /// The part of the rules' world that depends on who is linked.
    pub(crate) fn world(&self) -> World {
        let linked = self.linked();
        let couriers = || linked.couriers.values().filter(|courier| !courier.is_leaving);
        World {
            gateways: linked.gateway_ids.clone(),
            gateways_last_seen: linked.gateways_last_seen.clone(),
            sends_per_platform: couriers().map(|courier| courier.sends_per_platform).min().unwrap_or(0),
            send_lease: couriers().map(|courier| courier.lease).max().unwrap_or_default(),
            ..World::default()
        }
    }
}

/// Gateways.
impl Peers {
    pub(crate) fn link_gateway(&self, id: Arc<str>) -> (LinkId, mpsc::Receiver<ToSocket>) {
        let (sender, receiver) = mpsc::channel(OUTGOING);
        let linked = &mut *self.linked();
        linked.last_link += 1;
        Arc::make_mut(&mut linked.gateway_ids).insert(id.clone());
        linked.gateways.insert(id, (linked.last_link, sender));
        (linked.last_link, receiver)
    }

    pub(crate) fn unlink_gateway(&self, id: &str, link: LinkId) {
        let mut linked = self.linked();
        if linked.gateways.get(id).is_some_and(|(current, _)| *current == link) {
            Arc::make_mut(&mut linked.gateway_ids).remove(id);
            linked.gateways.remove(id);
        }
    }

    pub(crate) fn note_pulses(&self, pulses: &[GatewayPulse]) {
        self.linked().gateways_last_seen =
            Arc::new(pulses.iter().map(|it| (it.id.clone(), it.seen_at)).collect());
    }

    pub(crate) fn drop_gateway(&self, id: &str) {
        let link = self.linked().gateways.get(id).map(|(link, _)| *link);
        link.inspect(|link| self.unlink_gateway(id, *link));
    }

    pub(crate) fn push(&self, gateway: &str, order: ToSocket) {
        if let Some((_, orders)) = self.linked().gateways.get(gateway) {
            let _ = orders.try_send(order);
        }
    }
}

/// Couriers.
impl Peers {
    pub(crate) fn link_courier(
        &self,
        sends_per_platform: usize,
        timeout: Duration,
    ) -> (LinkId, mpsc::Receiver<Parcel>) {
        let (parcels, receiver) = mpsc::channel(OUTGOING);
        let (lease, unreported) = (timeout + LEASE_MARGIN, HashSet::new());
        let linked = &mut *self.linked();
        linked.last_link += 1;
        linked.couriers.insert(
            linked.last_link,
            Courier { parcels, sends_per_platform, lease, is_leaving: false, unreported },
        );
        (linked.last_link, receiver)
    }

    pub(crate) fn courier_is_leaving(&self, link: LinkId) {
        self.linked().couriers.entry(link).and_modify(|courier| courier.is_leaving = true);
    }

    /// Gives the leases that it never reported on.
    pub(crate) fn unlink_courier(&self, link: LinkId) -> HashSet<Lease> {
        self.linked().couriers.remove(&link).map(|courier| courier.unreported).unwrap_or_default()
    }

    /// Notes a report, and passes it on if it is about the provider's webhook.
    pub(crate) fn reported(&self, link: LinkId, lease: &Lease, result: &Result<(), Failure>) {
        let mut linked = self.linked();
        linked.couriers.entry(link).and_modify(|courier| _ = courier.unreported.remove(lease));
        if let Some((_, waiter)) =
            linked.provider_post.take_if(|(id, _)| lease.instance == PROVIDER && *id == lease.delivery)
        {
            let _ = waiter.send(result.clone());
        }
    }

    /// Hands a callback to a courier. Where a report will follow, says how long it may take.
    pub(crate) fn send(&self, instance: InstanceId, shipment: &Shipment, now: Millis) -> Option<Duration> {
        let Shipment { platform, callback, lease, trace } = shipment;
        let (delivery, number) = (callback.id.to_string(), lease.unwrap_or(0));
        self.hand_over(Parcel {
            lease: Some(Lease { instance: instance.0, platform: platform.id.0, delivery, number }),
            url: platform.spec.callback.as_ref().map(ToString::to_string).unwrap_or_default(),
            secrets: platform.secrets.live(now).map(|(secret, _)| secret.expose().to_owned()).collect(),
            connector: platform.spec.connector.as_ref().map(|it| Connector {
                instance: instance.0,
                key_id: platform.secrets.current().key_id().to_owned(),
                json: json::encode(it),
                events_per_second: None,
            }),
            json: callback.payload().into(),
            thread: callback.thread.to_string(),
            traceparent: trace.as_deref().map(str::to_owned),
            answer_bytes: if callback.body.action_type() == ActionType::History {
                limits::BODY
            } else {
                ANSWER_BYTES
            } as u32,
        })
    }

    /// One signed try at the provider's own webhook.
    pub(crate) async fn post_for_provider(
        &self,
        url: &str,
        secret: &Secret,
        id: &str,
        json: String,
    ) -> Result<(), Failure> {
        let (waiter, report) = oneshot::channel();
        self.linked().provider_post = Some((id.to_owned(), waiter));
        let patience = self.hand_over(Parcel {
            lease: Some(Lease { instance: PROVIDER, platform: 0, delivery: id.to_owned(), number: 1 }),
            url: url.to_owned(),
            secrets: vec![secret.expose().to_owned()],
            json: json.into(),
            ..Parcel::default()
        });
        let report = tokio::time::timeout(patience.ok_or_else(courier_lost)?, report).await;
        report.ok().and_then(Result::ok).ok_or_else(courier_lost)?
    }

    fn hand_over(&self, parcel: Parcel) -> Option<Duration> {
        let mut linked = self.linked();
        let lease = parcel.lease.clone().filter(|lease| lease.number != 0);
        // The least busy takes a callback. The oldest takes every activity, which keeps them in order.
        let couriers = linked.couriers.iter_mut();
        let (_, courier) = couriers
            .min_by_key(|(link, it)| (it.is_leaving, lease.as_ref().map(|_| it.unreported.len()), **link))?;
        courier.parcels.try_send(parcel).ok()?;
        courier.unreported.insert(lease?);
        Some(courier.lease)
    }
}

pub(crate) fn courier_lost() -> Failure {
    Failure { reason: "the courier went away".to_owned(), rejected: false, retry_after: None, is_ours: true }
}
