//! The gateways and couriers that are linked to this hub, and the messages that go out to them.
//!
//! A message for a peer that is gone or far behind is dropped, like any other lost effect.

mod couriers;
mod gateways;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use agenthub_domain::retry::Failure;
use agenthub_domain::rules::World;
use agenthub_domain::time::Millis;
use agenthub_rpc::ToSocket;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{mpsc, oneshot};

use self::couriers::Courier;
pub(crate) use self::couriers::courier_lost;

const OUTGOING: usize = 65_536;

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
