//! Callbacks: committed with the change that causes them, sent one at a time within a thread.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::callback::{Callback, CallbackBody, Evidence, Reply};
use agenthub_protocol::id::{DeliveryId, RunId};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Key;
use rand::RngExt;

use super::notice::{Notice, footer};
use super::{KEPT_FOR_RETRY, Pass, about_place};
use crate::catalog::{Platform, PlatformId};
use crate::command::Notification;
use crate::effect::{Effect, Shipment};
use crate::keys::TextHash;
use crate::record::{Delivery, DeliveryStage, Place, Receipt, ReceiptKey, Run, Seen, Thread};
use crate::retry::{self, Failure};
use crate::rows::Front;

/// How many deliveries that cannot be sent one transaction holds back or erases.
const SET_ASIDE_AT_ONCE: usize = 256;
/// How long a suspended instance's callbacks rest between looks. Resuming wakes them at once.
const HELD_FOR: Duration = Duration::from_hours(24);

/// Who a callback speaks for.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub place: &'a Place,
    pub run: Option<&'a RunId>,
    pub in_reply_to: Option<&'a Key>,
    pub trace: Option<&'a Arc<str>>,
}

impl<'a> From<&'a Run> for Origin<'a> {
    fn from(run: &'a Run) -> Self {
        Self {
            place: &run.place,
            run: Some(&run.id),
            in_reply_to: run.in_reply_to.as_ref(),
            trace: run.trace.as_ref(),
        }
    }
}

impl<'a> Origin<'a> {
    /// For the hub's answer to a comment that made no run.
    pub(super) fn answering(place: &'a Place, event: &'a Notification) -> Self {
        Self { place, run: None, in_reply_to: event.input.message.id.as_ref(), trace: event.trace.as_ref() }
    }

    pub(super) fn callback(self, id: DeliveryId, body: CallbackBody) -> Callback {
        Callback {
            body,
            id,
            thread: self.place.thread.clone(),
            agent: self.place.agent.clone(),
            run: self.run.cloned(),
        }
    }
}

impl Pass<'_> {
    /// The platform of a place, if it takes this kind of callback.
    pub(super) fn declaring(&self, place: &Place, kind: ActionType) -> Option<&Arc<Platform>> {
        self.catalog.platform(place.platform).filter(|platform| platform.spec.actions.contains(&kind))
    }

    pub(super) fn post_notice(
        &mut self,
        origin: Origin,
        notice: &Notice,
        evidence: Option<&Evidence>,
    ) -> Option<DeliveryId> {
        self.post_reply(origin, &notice.text(&origin.place.agent), Some(notice.kind()), evidence)
            .map(|(id, _)| id)
    }

    /// Also gives the hash of the text as posted.
    pub(super) fn post_reply(
        &mut self,
        origin: Origin,
        text: &str,
        notice: Option<&str>,
        evidence: Option<&Evidence>,
    ) -> Option<(DeliveryId, TextHash)> {
        // Many platforms cannot store NUL, and would refuse the whole reply for it.
        let mut text = text.replace('\0', "\u{fffd}");
        if let Some(evidence) = evidence {
            text = format!("{}\n\n{}", text.trim_end(), footer(evidence));
        }
        let hash = self.keys.hash_text(&text);
        let echo = ReceiptKey::echo(&origin.place.thread_key(), &hash);
        let (in_reply_to, notice) = (origin.in_reply_to.cloned(), notice.map(str::to_owned));
        let id = self.post(
            origin,
            CallbackBody::Reply(Reply { in_reply_to, text, notice, evidence: evidence.cloned() }),
        )?;
        let expected = self.expected_echoes(&echo) + 1;
        self.rows.receipts.put(echo, Receipt { at: self.now, of: Seen::Replies(expected) });
        Some((id, hash))
    }

    /// Each reply excuses one comment.
    pub(super) fn take_echo(&mut self, key: ReceiptKey) {
        match self.expected_echoes(&key) {
            0 => {}
            1 => self.rows.receipts.delete(key),
            more => self.rows.receipts.put(key, Receipt { at: self.now, of: Seen::Replies(more - 1) }),
        }
    }

    pub(super) fn expected_echoes(&self, key: &ReceiptKey) -> u32 {
        match self.rows.receipts.get(key) {
            Some(Receipt { of: Seen::Replies(expected), .. }) => *expected,
            _ => 0,
        }
    }

    /// Queues a callback, unless the platform is gone or did not declare its type.
    pub(super) fn post(&mut self, origin: Origin, body: CallbackBody) -> Option<DeliveryId> {
        let kind = body.action_type();
        self.declaring(origin.place, kind)?;
        let id = DeliveryId::from_suffix(self.new_id());
        let text_bytes = body.content_bytes();
        self.out.tally.text_bytes += text_bytes as i64;
        self.rows.callbacks.put(id.clone(), Arc::new(origin.callback(id.clone(), body)));
        self.join_outbox(Delivery {
            id: id.clone(),
            place: origin.place.clone(),
            run: origin.run.cloned(),
            kind,
            text_bytes,
            created_at: self.now,
            stage: DeliveryStage::Blocked,
            lease: 0,
            failures: 0,
            rejections: 0,
            last_error: None,
            trace: origin.trace.cloned(),
        });
        Some(id)
    }

    pub(super) fn join_outbox(&mut self, delivery: Delivery) {
        let id = delivery.id.clone();
        let outbox = &mut self.rows.threads.get_or_put(&delivery.place.thread_key(), Thread::default).outbox;
        outbox.push_back(id.clone());
        let is_first = outbox.len() == 1;
        self.rows.deliveries.put(id.clone(), Delivery { stage: DeliveryStage::Blocked, ..delivery });
        if is_first {
            self.make_due(&id);
        }
    }

    fn leave_outbox(&mut self, delivery: &Delivery) {
        let Some(thread) = self.rows.threads.get_mut(&delivery.place.thread_key()) else { return };
        let was_first = thread.outbox.front() == Some(&delivery.id);
        thread.outbox.retain(|id| *id != delivery.id);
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
        for (platform, newly_due) in std::mem::take(&mut self.agenda.platforms) {
            match self.catalog.platform(platform).cloned() {
                Some(_) if !self.is_active() => {
                    for id in self.due(platform, newly_due, SET_ASIDE_AT_ONCE) {
                        if let Some(delivery) = self.rows.deliveries.get_mut(&id) {
                            delivery.stage = DeliveryStage::DueAt(self.now + HELD_FOR);
                        }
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
                        self.erase_delivery(&id, "delivery.erased", Some("platform_deleted"));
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
        let (Some(callback), Some(delivery)) =
            (self.rows.callbacks.get(id), self.rows.deliveries.get_mut(id))
        else {
            return;
        };
        delivery.lease += 1;
        delivery.stage = DeliveryStage::LeasedUntil(self.now + self.world.send_lease);
        let (platform, callback) = (platform.clone(), callback.clone());
        let (lease, trace) = (Some(delivery.lease), delivery.trace.clone());
        self.out.effects.push(Effect::Send(Shipment { platform, callback, lease, trace }));
    }

    pub(super) fn delivery_report(&mut self, id: &DeliveryId, lease: u32, result: &Result<(), Failure>) {
        let Err(failure) = result else {
            // A success is true whichever lease reports it, and counts for the first that does.
            if self.rows.deliveries.get(id).is_some() {
                self.out.tally.on_day_of(self.now).deliveries += 1;
            }
            return self.erase_delivery(id, "delivery.delivered", None);
        };
        let is_current =
            |it: &&Delivery| it.lease == lease && matches!(it.stage, DeliveryStage::LeasedUntil(_));
        let Some(mut delivery) = self.rows.deliveries.get(id).filter(is_current).cloned() else { return };
        let about = Decision { reason: Some(failure.reason.clone()), ..about_delivery(&delivery) };
        if failure.is_ours {
            self.record("delivery.failed", about);
            return self.make_due(id);
        }
        delivery.failures += 1;
        delivery.rejections += u32::from(failure.rejected);
        delivery.last_error = Some(failure.reason.clone());
        match retry::wait_after(failure, delivery.failures, delivery.rejections, self.rng.random()) {
            Some(wait) => {
                delivery.stage = DeliveryStage::DueAt(self.now + wait);
                self.record("delivery.failed", about);
            }
            None => {
                delivery.stage = DeliveryStage::DeadUntil(self.now + KEPT_FOR_RETRY);
                self.leave_outbox(&delivery);
                self.record("delivery.dead", about);
            }
        }
        self.rows.deliveries.put(id.clone(), delivery);
    }

    pub(super) fn erase_dead_letter(&mut self, id: &DeliveryId) {
        let Some(delivery) = self.rows.deliveries.get(id) else { return };
        if self.catalog.platform(delivery.place.platform).is_none() {
            self.erase_delivery(id, "delivery.erased", Some("platform_deleted"));
        } else if delivery.stage.erase_at().is_some_and(|at| at <= self.now) {
            self.erase_delivery(id, "delivery.erased", Some("expired"));
        }
    }

    pub(super) fn erase_delivery(&mut self, id: &DeliveryId, kind: &str, reason: Option<&str>) {
        let Some(delivery) = self.rows.deliveries.get(id).cloned() else { return };
        self.leave_outbox(&delivery);
        self.rows.deliveries.delete(id.clone());
        self.rows.callbacks.delete(id.clone());
        self.out.tally.text_bytes -= delivery.text_bytes as i64;
        self.record(kind, Decision { reason: reason.map(str::to_owned), ..about_delivery(&delivery) });
    }
}

pub(super) fn about_delivery(delivery: &Delivery) -> Decision {
    Decision {
        run: delivery.run.clone(),
        delivery: Some(delivery.id.clone()),
        attempt: Some(delivery.lease),
        ..about_place(&delivery.place)
    }
}
