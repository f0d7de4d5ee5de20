//! The linked couriers, and the callbacks that they are handed.

use std::collections::HashSet;
use std::time::Duration;

use agenthub_domain::effect::Shipment;
use agenthub_domain::record::InstanceId;
use agenthub_domain::retry::Failure;
use agenthub_domain::time::Millis;
use agenthub_protocol::action::ActionType;
use agenthub_protocol::signature::Secret;
use agenthub_protocol::{json, limits};
use agenthub_rpc::{Connector, Lease, PROVIDER, Parcel};
use tokio::sync::{mpsc, oneshot};

use super::{LinkId, OUTGOING, Peers};

/// Enough for a platform that answers with the whole comment that it made.
const ANSWER_BYTES: usize = 16 << 10;
/// Time for a report to come back and be committed, on top of the request's own timeout.
const LEASE_MARGIN: Duration = Duration::from_secs(5);

pub(super) struct Courier {
    parcels: mpsc::Sender<Parcel>,
    pub(super) sends_per_platform: usize,
    pub(super) lease: Duration,
    pub(super) is_leaving: bool,
    unreported: HashSet<Lease>,
}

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
