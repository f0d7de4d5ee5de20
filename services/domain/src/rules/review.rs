//! A run's timer. There is one a run, `due_at`: when it fires, the run is looked at afresh, so a
//! timer that fires early or twice does no harm.

use std::time::Duration;

use agenthub_protocol::frame::Cause;
use agenthub_protocol::id::RunId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::owner::{RunState, SessionState};

use super::notice::Notice;
use super::{KEPT_FOR_RETRY, Pass, about_run};
use crate::effect::{Effect, Live, RunStanding};
use crate::record::{History, Run, Stage};
use crate::time::Millis;

/// A run that finishes sooner than this never pays for a write that confirms its offer.
const REPEAT_OFFER_AFTER: Duration = Duration::from_secs(5);
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);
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
        if let Some(reason) = self.orphaned(run) {
            // A deleted platform takes no notice, so this one is only ever about the agent.
            return self.stop(run, RunState::Cancelled, reason, &Notice::AgentDeleted);
        }
        if self.now >= self.expires_at(run) {
            return self.stop(run, RunState::Expired, "too_old", &Notice::Expired);
        }
        let is_a_rules = matches!(run.cause, Some(Cause::Trigger { .. } | Cause::Router { .. }));
        if is_a_rules && run.state == RunState::Queued && !self.recheck_policy(run) {
            return self.stop(run, RunState::Cancelled, "not_allowed", &Notice::AccessLost);
        }
        self.expire_questions(run);
        if run.ended_at.is_some() {
            return;
        }
        self.enqueue(run);
        if run.stage() == Some(Stage::Offered)
            && let Some(socket) = run.holder().and_then(|daemon| self.socket_of(daemon))
        {
            self.offer(run, &socket, true);
        }
        if self.offline_notice_at(run).is_some_and(|at| at <= self.now) {
            run.told_offline = true;
            if run.is_under_way() {
                run.progress = Some((SessionState::Stale, self.now));
            }
            if self.rows.sessions.get(&run.session_key()).is_some_and(|it| it.runs.first() == Some(&run.id)) {
                self.retime_session(&run.id);
            }
            let delivery = self.post_notice((&*run).into(), &Notice::Offline, None);
            self.record("run.offline", Decision { delivery, ..about_run(run) });
        }
    }

    /// Has the timers of a run, and of those that wait behind it in other threads, set afresh.
    pub(super) fn retime_session(&mut self, run: &RunId) {
        let session = self.rows.runs.get(run).and_then(|run| self.rows.sessions.get(&run.session_key()));
        self.agenda
            .changed_runs
            .extend(session.into_iter().flat_map(|session| &session.runs).chain([run]).cloned());
    }

    /// Sets `due_at` on every run that this pass changed, now that dispatch has had its say.
    pub(super) fn set_timers(&mut self) {
        for id in std::mem::take(&mut self.agenda.changed_runs) {
            self.release_pull_request(&id);
            self.show_state(&id);
            let due_at = self.rows.runs.get(&id).and_then(|run| self.next_review(run));
            if let Some(run) = self.rows.runs.get_mut(&id) {
                run.due_at = due_at;
                self.out.effects.push(Effect::Show(id, Live::Standing(RunStanding::of(run, self.now))));
            }
        }
    }

    fn next_review(&self, run: &Run) -> Option<Millis> {
        let reachable = run.holder().and_then(|daemon| self.socket_of(daemon)).is_some();
        if let Some(ended) = run.ended_at {
            let erase_at = (!run.text_erased).then(|| ended + KEPT_FOR_RETRY);
            let repeat_cancel =
                (reachable || self.awaits_a_link(run)).then(|| self.now + REPEAT_CANCEL_AFTER);
            return erase_at.into_iter().chain(repeat_cancel).min();
        }
        // This write replaces the nudge that a deletion gave the run, so it must not put the review off.
        let outdated =
            self.orphaned(run).is_some() || run.queue.as_ref().is_some_and(|it| *it != self.queue_of(run));
        let timers = [
            Some(self.expires_at(run)),
            run.open_questions().map(|asked| asked.closes_at).min(),
            match run.history {
                Some(History::Asked { until, .. }) => Some(until),
                // A run whose parking has just ended is in no queue until it is reviewed.
                _ => run
                    .parked
                    .filter(|_| run.state == RunState::Queued && run.queue.is_none())
                    .map(|it| it.until),
            },
            outdated.then_some(self.now),
            (reachable && run.stage() == Some(Stage::Offered)).then(|| self.now + REPEAT_OFFER_AFTER),
            (run.stage() != Some(Stage::Confirmed) && self.awaits_a_link(run))
                .then(|| self.now + LOOK_AGAIN_AFTER),
            self.offline_notice_at(run),
        ];
        timers.into_iter().flatten().min()
    }

    /// Whether a daemon for the run is connected to a gateway that this hub cannot reach. Soon either
    /// the link comes up or the gateway is given up.
    fn awaits_a_link(&self, run: &Run) -> bool {
        let daemons =
            run.holder().into_iter().chain(run.queue.iter().flat_map(|queue| self.daemons_of(queue)));
        let mut sockets = daemons.filter_map(|daemon| self.rows.links.get(&daemon)?.socket.as_ref());
        sockets.any(|socket| !self.world.gateways.contains(&socket.gateway))
    }

    fn expires_at(&self, run: &Run) -> Millis {
        run.active_at.plus_secs(self.catalog.settings().run_expiry_secs)
    }

    /// When to tell the thread that no daemon is there for this run, unless one is or it was told.
    fn offline_notice_at(&self, run: &Run) -> Option<Millis> {
        if run.awaits_approval() {
            return None;
        }
        let daemons =
            run.holder().map_or_else(|| self.daemons_of(&self.queue_of(run)), |holder| vec![holder]);
        let mut last_seen = None;
        for daemon in daemons {
            let Some(link) = self.rows.links.get(&daemon) else { continue };
            let can_take_it = run.holder().is_some() || link.agents.contains(&run.place.agent);
            if can_take_it && link.socket.is_some() {
                return None;
            }
            last_seen = last_seen.max(can_take_it.then_some(link.since));
        }
        let (session, key) = (self.rows.sessions.get(&run.session_key()), run.session_key());
        // The session's first may have ended, and so have left the thread, while its daemon still holds it.
        let open = self.rows.threads.get(&run.place.thread_key()).into_iter().flat_map(|it| &it.open);
        let mut others = open.chain(session?.runs.first()).filter_map(|id| self.rows.runs.get(id));
        let told = run.told_offline
            || others
                .any(|it| it.told_offline && it.place.thread == run.place.thread && it.session_key() == key);
        (!told).then(|| {
            last_seen.unwrap_or(run.created_at).plus_secs(self.catalog.settings().offline_notice_secs)
        })
    }
}
