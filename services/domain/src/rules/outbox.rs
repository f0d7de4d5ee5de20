//! Sends callbacks one at a time within a thread, and no more at once than a platform may have.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::callback::Callback;
use agenthub_protocol::id::DeliveryId;

use super::Pass;
use crate::catalog::{Platform, PlatformId};
use crate::effect::{Effect, Shipment};
use crate::record::{Delivery, DeliveryStage};
use crate::rows::Front;

/// How many deliveries that cannot be sent one transaction holds back or erases.
const SET_ASIDE_AT_ONCE: usize = 256;
/// How long a suspended instance's callbacks rest between looks. Resuming wakes them at once.
const HELD_FOR: Duration = Duration::from_hours(24);

impl Pass<'_> {
    pub(super) fn join_outbox(&mut self, is_in_order: bool, delivery: Delivery) {
        let id = delivery.id.clone();

        let is_first = !is_in_order || {
            let outbox = &mut self.rows.threads.get_or_default(&delivery.place.thread_key()).outbox;
            outbox.push_back(id.clone());
            outbox.len() == 1
        };
        self.rows.deliveries.put(id.clone(), Delivery { stage: DeliveryStage::Blocked, ..delivery });
        if is_first {
            self.make_due(&id);
        }
    }

    pub(super) fn leave_outbox(&mut self, delivery: &Delivery) {
        let Some(thread) = self.rows.threads.get_mut(&delivery.place.thread_key()) else { return };
        let was_first = thread.outbox.front() == Some(&delivery.id);
        thread.outbox.iter().position(|id| *id == delivery.id).map(|place| thread.outbox.remove(place));
        if was_first && let Some(next) = thread.outbox.front().cloned() {
            self.make_due(&next);
        }
    }

    pub(super) fn make_due(&mut self, id: &DeliveryId) {
        if let Some(delivery) = self.rows.deliveries.get_mut(id) {
            delivery.stage = DeliveryStage::DueAt(self.now);
            self.agenda.platforms.entry(delivery.place.platform).or_default().push(id.clone());
        }
    }

    /// Leases due callbacks to the courier, up to each platform's cap.
    pub(super) fn send_due(&mut self) {
        if self.holds_callbacks() {
            return;
        }
        for (platform, newly_due) in std::mem::take(&mut self.agenda.platforms) {
            match self.catalog.platform(platform).cloned() {
                Some(_) if !self.is_active() => {
                    for id in self.due(platform, newly_due, SET_ASIDE_AT_ONCE) {
                        if let Some(delivery) = self.rows.deliveries.get_mut(&id) {
                            delivery.stage = DeliveryStage::DueAt(self.now + HELD_FOR);
                        }
                    }
                }
                Some(platform) if platform.spec.pull => {
                    for id in self.due(platform.id, newly_due, SET_ASIDE_AT_ONCE) {
                        self.rows
                            .deliveries
                            .get_mut(&id)
                            .into_iter()
                            .for_each(|it| it.stage = DeliveryStage::Pullable);
                    }
                }
                Some(platform) => {
                    let under_way = self.world.sends_under_way.get(&platform.id).copied().unwrap_or(0);
                    let free = self.world.sends_per_platform.saturating_sub(under_way);
                    for id in self.due(platform.id, newly_due, free) {
                        self.send(&platform, &id);
                    }
                }
                None => {
                    for id in self.due(platform, newly_due, SET_ASIDE_AT_ONCE) {
                        self.erase_delivery(&id, "platform_deleted");
                    }
                }
            }
        }
    }

    fn due(&self, platform: PlatformId, newly_due: Vec<DeliveryId>, most: usize) -> Vec<DeliveryId> {
        if most == 0 {
            return Vec::new();
        }
        // A stored row is due by its column, which a nudge moves without rewriting the row.
        let stored = self.rows.due.get(&Front::at_least(most, platform)).into_iter().flatten();
        let stored = stored.filter(|id| !self.rows.deliveries.is_changed(id)).cloned();
        let is_due = |id: &DeliveryId| {
            self.rows.deliveries.get(id).is_some_and(|it| it.stage == DeliveryStage::DueAt(self.now))
        };
        let mut seen = HashSet::new();
        stored
            .chain(newly_due.into_iter().filter(is_due))
            .filter(|id| seen.insert(id.clone()))
            .take(most)
            .collect()
    }

    fn send(&mut self, platform: &Arc<Platform>, id: &DeliveryId) {
        if let Some((callback, lease)) = self.lease_callback(id, self.world.send_lease) {
            let trace = self.rows.deliveries.peek(id).and_then(|it| it.trace.clone());
            self.out.effects.push(Effect::Send(Shipment {
                platform: platform.clone(),
                callback,
                lease: Some(lease),
                trace,
            }));
        }
    }

    /// The callback as it is to go out, and the number of its lease.
    pub(super) fn lease_callback(&mut self, id: &DeliveryId, time: Duration) -> Option<(Arc<Callback>, u32)> {
        let (callback, delivery) = self.rows.callbacks.get(id).zip(self.rows.deliveries.get_mut(id))?;
        delivery.lease += 1;
        delivery.stage = DeliveryStage::LeasedUntil(self.now + time);
        let (mut callback, lease) = (callback.clone(), delivery.lease);
        // Only now has the placeholder surely been delivered, and its comment's id come back.
        if let Some((placeholder, run)) = callback.replaces.as_ref().zip(callback.run.as_ref())
            && let Some(run) = self.rows.runs.get(run)
            && let Some(post) = run.posts.iter().find(|post| post.delivery == placeholder.delivery)
        {
            Arc::make_mut(&mut callback).replaces = Some(post.clone());
        }
        Some((callback, lease))
    }
}
