//! A run's timer. There is one a run, `due_at`: when it fires, the run is looked at afresh, so a
//! timer that fires early or twice does no harm.

use std::time::Duration;

use agenthub_protocol::id::RunId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::owner::RunState;

use super::notice::Notice;
use super::{KEPT_FOR_RETRY, Pass, about_run};
use crate::record::{Run, Stage};
use crate::time::Millis;

/// A run that finishes sooner than this never pays for a write that confirms its offer.
const REPEAT_OFFER_AFTER: Duration = Duration::from_secs(5);
const REPEAT_CANCEL_AFTER: Duration = Duration::from_secs(30);

impl Pass<'_> {
    pub(super) fn review(&mut self, id: &RunId) {
        let Some(mut run) = self.rows.runs.get(id).cloned() else { return };
        match run.ended_at {
            None => self.review_open(&mut run),
            Some(ended) if self.now < ended + KEPT_FOR_RETRY => self.push_cancel(&run),
            Some(_) => {
                self.release(&mut run, Stage::Dropped);
                self.erase_text(&mut run);
            }
        }
        self.save_run(run);
    }

    fn review_open(&mut self, run: &mut Run) {
        if self.catalog.platform(run.place.platform).is_none() {
            return self.stop(run, RunState::Cancelled, "platform_deleted", &Notice::Cancelled);
        }
        if !self.catalog.agents().contains_key(&run.place.agent) {
            return self.stop(run, RunState::Cancelled, "agent_deleted", &Notice::AgentDeleted);
        }
        if self.now >= self.expires_at(run) {
            return self.stop(run, RunState::Expired, "too_old", &Notice::Expired);
        }
        self.enqueue(run);
        if run.stage() == Some(Stage::Offered)
            && let Some(socket) = run.holder().and_then(|daemon| self.socket_of(daemon))
        {
            self.offer(run, &socket, true);
        }
        if self.offline_notice_at(run).is_some_and(|at| at <= self.now) {
            run.told_offline = true;
            let delivery = self.post_notice((&*run).into(), &Notice::Offline, None);
            self.record("run.offline", Decision { delivery, ..about_run(run) });
        }
    }

    /// Sets `due_at` on every run that this pass changed, now that dispatch has had its say.
    pub(super) fn set_timers(&mut self) {
        for id in std::mem::take(&mut self.agenda.changed_runs) {
            let due_at = self.rows.runs.get(&id).and_then(|run| self.next_review(run));
            if let Some(run) = self.rows.runs.get_mut(&id) {
                run.due_at = due_at;
            }
        }
    }

    fn next_review(&self, run: &Run) -> Option<Millis> {
        let reachable = run.holder().and_then(|daemon| self.socket_of(daemon)).is_some();
        let timers = match run.ended_at {
            Some(ended) => [
                (!run.text_erased).then(|| ended + KEPT_FOR_RETRY),
                reachable.then(|| self.now + REPEAT_CANCEL_AFTER),
                None,
            ],
            None => [
                Some(self.expires_at(run)),
                (reachable && run.stage() == Some(Stage::Offered)).then(|| self.now + REPEAT_OFFER_AFTER),
                self.offline_notice_at(run),
            ],
        };
        timers.into_iter().flatten().min()
    }

    fn expires_at(&self, run: &Run) -> Millis {
        run.active_at.plus_secs(self.catalog.settings().run_expiry_secs)
    }

    /// When to tell the thread that no daemon is there for this run, unless one is or it was told.
    fn offline_notice_at(&self, run: &Run) -> Option<Millis> {
        let daemons =
            run.holder().map_or_else(|| self.daemons_of(&self.queue_of(run)), |holder| vec![holder]);
        let mut last_seen = None;
        for daemon in daemons {
            let Some(link) = self.rows.links.get(&daemon) else { continue };
            let can_take_it = run.holder().is_some() || link.agents.contains(&run.place.agent);
            if can_take_it && self.socket_of(daemon).is_some() {
                return None;
            }
            if can_take_it && link.socket.is_none() {
                last_seen = last_seen.max(Some(link.since));
            }
        }
        let session = self.rows.sessions.get(&run.session_key())?;
        let mut others = session.runs.iter().filter_map(|id| self.rows.runs.get(id));
        let told = run.told_offline
            || others.any(|other| other.told_offline && other.place.thread == run.place.thread);
        (!told).then(|| {
            last_seen.unwrap_or(run.created_at).plus_secs(self.catalog.settings().offline_notice_secs)
        })
    }
}
