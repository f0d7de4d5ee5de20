//! The owner's changes: checks the token, and handles those to runs and deliveries.

use agenthub_protocol::id::{DeliveryId, RunId};
use agenthub_protocol::owner::{RunState, WatchToken};
use agenthub_protocol::problem::{Code, Problem};

use super::notice::Notice;
use super::reports::about_delivery;
use super::{Pass, about_run};
use crate::command::{Answer, Change};
use crate::credential::TokenHash;
use crate::record::{Delivery, DeliveryStage, Run};
use crate::view;

impl Pass<'_> {
    pub(super) fn manage(&mut self, token: &TokenHash, change: &Change) -> Result<Answer, Problem> {
        let tokens =
            self.catalog.owner(token, self.now).ok_or_else(|| Problem::unauthorized("owner token"))?;
        if !matches!(change, Change::Transfer(_)) {
            self.standing.check_active()?;
        }
        // Storage is not checked: adding a daemon or mending a callback is how a full instance empties.
        match change {
            Change::PutPlatform(name, spec) => self.put_platform(name, spec),
            Change::RotatePlatform(name, rotation) => self.rotate_platform(name, rotation),
            Change::DeletePlatform(name) => self.delete_platform(name),
            Change::PutDaemon(name, spec) => self.put_daemon(name, spec),
            Change::RotateDaemon(name, rotation) => self.rotate_daemon(name, rotation),
            Change::PairDaemon(name) => self.start_pairing(name),
            Change::DeleteDaemon(name) => self.delete_daemon(name),
            Change::PutAgent(name, spec) => self.put_agent(name, spec),
            Change::DeleteAgent(name) => self.delete_agent(name),
            Change::PatchSettings(patch) => self.patch_settings(patch),
            Change::RotateOwner(rotation) => self.rotate_owner(tokens.clone(), rotation),
            Change::PutSchedule(name, spec) => self.put_schedule(name, spec),
            Change::DeleteSchedule(name) => self
                .delete_schedule(name, "owner")
                .map(|()| Answer::Done)
                .ok_or_else(|| Problem::not_found("schedule", name)),
            Change::PutRules(book) => self.put_rules(book),
            Change::GiveVerdict { code, approved } => self.owners_verdict(code, *approved),
            Change::Rerun { id, event, again } => self.rerun(id, event, *again),
            Change::WatchRun(id) => {
                self.rows.runs.get(id).ok_or_else(|| Problem::not_found("run", id))?;
                Ok(Answer::WatchToken(WatchToken { token: self.keys.watch_token(id) }))
            }
            Change::CancelRun(id) => self.change_run(id, Self::cancel),
            Change::RetryRun(id) => self.change_run(id, Self::retry),
            Change::Transfer(step) => self.take_step(step),
            Change::Pull(name, thread) => self.pull(name, thread.as_ref()),
            Change::ReportPulled(id, report) => self.report_pulled(id, report),
            Change::ResendDelivery(id) => self.resend(id),
            Change::DeleteDelivery(id) => {
                self.delivery(id)?;
                self.erase_delivery(id, "owner");
                Ok(Answer::Done)
            }
        }
    }

    fn change_run(
        &mut self,
        id: &RunId,
        change: fn(&mut Self, &mut Run) -> Result<(), Problem>,
    ) -> Result<Answer, Problem> {
        let mut run = self.rows.runs.get(id).ok_or_else(|| Problem::not_found("run", id))?.clone();
        change(self, &mut run)?;
        let shown = view::run(&run, self.now);
        self.save_run(run);
        Ok(Answer::Run(Box::new(shown)))
    }

    fn cancel(&mut self, run: &mut Run) -> Result<(), Problem> {
        match run.state {
            RunState::Cancelled => {}
            state if run.ended_at.is_some() => {
                return Err(Problem::new(
                    Code::Conflict,
                    format_args!("this run has already ended as {state}"),
                ));
            }
            _ => self.stop(run, RunState::Cancelled, "owner", &Notice::Cancelled),
        }
        Ok(())
    }

    pub(super) fn retry(&mut self, run: &mut Run) -> Result<(), Problem> {
        let obstacle = if run.ended_at.is_none() {
            Some("this run has not ended")
        } else if run.text_erased {
            Some("the hub no longer has this run's text; mention the agent again")
        } else if run.holder().is_some() {
            Some("its daemon is still stopping it, or is offline; try again once it has let go")
        } else if self.orphaned(run).is_some() {
            Some("this run's platform or agent was deleted")
        } else {
            None
        };
        if let Some(obstacle) = obstacle {
            return Err(Problem::new(Code::Conflict, obstacle));
        }
        self.check_room(1, 0)?;
        (run.ended_at, run.reason, run.history) = (None, None, None);
        (run.lost, run.actions, run.told_offline) = (0, 0, false);
        // The owner asked for the work again, so its answer is posted even if it is the same.
        run.replies.clear();
        self.open_in_thread(run);
        self.launch(run);
        self.record("run.retried", about_run(run));
        Ok(())
    }

    pub(super) fn delivery(&self, id: &DeliveryId) -> Result<&Delivery, Problem> {
        self.rows.deliveries.get(id).ok_or_else(|| Problem::not_found("undelivered callback", id))
    }

    fn resend(&mut self, id: &DeliveryId) -> Result<Answer, Problem> {
        let delivery = self.delivery(id)?.clone();
        self.record("delivery.resent", about_delivery(&delivery));
        match delivery.stage {
            DeliveryStage::DeadUntil(_) => {
                self.join_outbox(true, Delivery { failures: 0, rejections: 0, ..delivery })
            }
            DeliveryStage::DueAt(_) => self.make_due(id),
            DeliveryStage::Blocked | DeliveryStage::Pullable | DeliveryStage::LeasedUntil(_) => {}
        }
        Ok(Answer::Delivery(Box::new(view::delivery(self.delivery(id)?))))
    }
}
