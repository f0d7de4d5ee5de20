//! What became of a callback: it arrived, it is tried again, or it is given up.

use agenthub_protocol::action::{ActionType, is_link};
use agenthub_protocol::callback::{CallbackAnswer, Post};
use agenthub_protocol::id::DeliveryId;
use agenthub_protocol::ledger::Decision;
use rand::RngExt;

use super::{KEPT_FOR_RETRY, Pass, about_place};
use crate::record::{Delivery, DeliveryStage};
use crate::retry::{self, Failure};

/// A run keeps its first post, which may be its placeholder, and its latest.
const MAX_POSTS: usize = 20;

impl Pass<'_> {
    pub(super) fn delivery_report(
        &mut self,
        id: &DeliveryId,
        lease: u32,
        result: &Result<CallbackAnswer, Failure>,
    ) {
        let Some(mut delivery) = self.rows.deliveries.get(id).cloned() else { return };
        let failure = match (delivery.kind, result) {
            // These two are tried once: a run waits for the one, and a reply behind the other.
            (ActionType::History, result) => {
                self.remove_delivery(&delivery);
                let answer = result.as_ref().map_err(|failure| failure.reason.as_str());
                self.take_history(
                    &delivery,
                    answer.and_then(|it| it.comments.as_deref().ok_or("no_comments_in_answer")),
                );
                return;
            }
            (ActionType::Activity, _) => return self.remove_delivery(&delivery),
            // A success is true whichever lease reports it, and counts for the first that does.
            (_, Ok(answer)) => return self.delivered(&delivery, answer),
            (_, Err(failure)) => failure,
        };
        if delivery.lease != lease || !matches!(delivery.stage, DeliveryStage::LeasedUntil(_)) {
            return;
        }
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

    fn delivered(&mut self, delivery: &Delivery, answer: &CallbackAnswer) {
        self.out.tally.on_day_of(self.now).deliveries += 1;
        self.remove_delivery(delivery);
        let (comment, url) = (answer.id.clone(), answer.url.clone().filter(|url| is_link(url)));
        if (comment.is_some() || url.is_some())
            && let Some(run) = delivery.run.as_ref().and_then(|id| self.rows.runs.get(id))
        {
            let mut run = run.clone();
            if run.posts.len() == MAX_POSTS {
                run.posts.remove(1);
            }
            run.posts.push(Post {
                delivery: delivery.id.clone(),
                comment: comment.clone(),
                url: url.clone(),
            });
            self.save_run(run);
        }
        self.record("delivery.delivered", Decision { comment, url, ..about_delivery(delivery) });
    }

    pub(super) fn erase_dead_letter(&mut self, id: &DeliveryId) {
        let Some(delivery) = self.rows.deliveries.get(id) else { return };
        if self.catalog.platform(delivery.place.platform).is_none() {
            self.erase_delivery(id, "platform_deleted");
        } else if delivery.stage.erase_at().is_some_and(|at| at <= self.now) {
            self.erase_delivery(id, "expired");
        }
    }

    pub(super) fn erase_delivery(&mut self, id: &DeliveryId, reason: &str) {
        let Some(delivery) = self.rows.deliveries.get(id).cloned() else { return };
        self.remove_delivery(&delivery);
        self.record(
            "delivery.erased",
            Decision { reason: Some(reason.to_owned()), ..about_delivery(&delivery) },
        );
    }

    pub(super) fn remove_delivery(&mut self, delivery: &Delivery) {
        self.leave_outbox(delivery);
        self.rows.deliveries.delete(delivery.id.clone());
        self.rows.callbacks.delete(delivery.id.clone());
        self.out.tally.text_bytes -= delivery.text_bytes as i64;
    }
}

pub(super) fn about_delivery(delivery: &Delivery) -> Decision {
    Decision {
        run: delivery.run.clone(),
        delivery: Some(delivery.id.clone()),
        attempt: Some(delivery.lease),
        correlation: delivery.correlation.clone(),
        ..about_place(&delivery.place)
    }
}
