//! The linked gateways, and the orders that go to their sockets.

use std::sync::Arc;

use agenthub_rpc::ToSocket;
use agenthub_store::GatewayPulse;
use tokio::sync::mpsc;

use super::{LinkId, OUTGOING, Peers};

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
