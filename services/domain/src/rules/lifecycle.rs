//! The moves of a run between its session, a queue and a daemon's slot.
//!
//! These take the run by `&mut`, as a copy of its row. Whoever made the copy calls `save_run`.

use agenthub_protocol::frame::HubFrame;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::owner::RunState;

use super::notice::Notice;
use super::{Pass, about_run};
use crate::catalog::DaemonId;
use crate::effect::Push;
use crate::record::{Queue, Run, SessionKey, Stage};

impl Pass<'_> {
    pub(super) fn save_run(&mut self, run: Run) {
        let waiting = |run: Option<&Run>| i64::from(run.is_some_and(|run| run.state == RunState::Queued));
        self.out.tally.waiting_runs += waiting(Some(&run)) - waiting(self.rows.runs.peek(&run.id));
        self.agenda.changed_runs.insert(run.id.clone());
        self.rows.runs.put(run.id.clone(), run);
    }

    /// The queue that the run's session uses. A session is freed here, once its daemon is deleted or
    /// may no longer serve the agent.
    pub(super) fn queue_of(&self, run: &Run) -> Queue {
        let agent = run.place.agent.clone();
        let daemon = self.conversation(run).and_then(|conversation| conversation.daemon);
        Queue { daemon: daemon.filter(|daemon| self.catalog.daemons_for(&agent).contains(daemon)), agent }
    }

    /// Why a run can never go on, if its platform or its agent was deleted.
    pub(super) fn orphaned(&self, run: &Run) -> Option<&'static str> {
        if self.catalog.platform(run.place.platform).is_none() {
            return Some("platform_deleted");
        }
        self.catalog
            .agents()
            .get(&run.place.agent)
            .is_none_or(|agent| agent.id != run.agent_id)
            .then_some("agent_deleted")
    }

    pub(super) fn daemons_of(&self, queue: &Queue) -> Vec<DaemonId> {
        queue.daemon.map_or_else(|| self.catalog.daemons_for(&queue.agent).to_vec(), |daemon| vec![daemon])
    }

    /// Puts a waiting run in line for a slot, if it is first in its session and waits for nothing else.
    pub(super) fn enqueue(&mut self, run: &mut Run) {
        let first = self.rows.sessions.get(&run.session_key()).and_then(|session| session.runs.first());
        if run.state != RunState::Queued || first != Some(&run.id) || run.parked_until(self.now).is_some() {
            return;
        }
        if self.awaits_history(run) {
            run.queue = None;
            return;
        }
        let queue = self.queue_of(run);
        if !self.agenda.newly_queued.contains_key(&queue) {
            self.agenda.daemons.extend(self.daemons_of(&queue));
        }
        self.agenda.newly_queued.entry(queue.clone()).or_default().push(run.id.clone());
        run.queue = Some(queue);
    }

    /// Moves a session's waiting run to the queue of the daemon that the session now has.
    pub(super) fn requeue_first(&mut self, session: &SessionKey) -> Option<()> {
        let first = self.rows.runs.get(self.rows.sessions.get(session)?.runs.first()?)?;
        let mut first = (*first.queue.as_ref()? != self.queue_of(first)).then(|| first.clone())?;
        self.enqueue(&mut first);
        self.save_run(first);
        Some(())
    }

    /// Ends a run against the agent's will, and tells the thread and the daemon.
    pub(super) fn stop(&mut self, run: &mut Run, state: RunState, reason: &str, notice: &Notice) {
        self.end(run, state, Some(reason.to_owned()));
        self.push_cancel(run);
        let delivery = self.post_ending(run, notice, None);
        self.record(&format!("run.{state}"), Decision { delivery, ..about_run(run) });
        self.conclude_routing(run, None);
    }

    pub(super) fn end(&mut self, run: &mut Run, state: RunState, reason: Option<String>) {
        // A retry must not stand in for an approval. A command is given again instead, and a trigger replayed.
        let cannot_be_retried = run.awaits_approval() || !run.is_listed();
        self.withdraw_questions(run);
        if run.is_listed() {
            self.rows.threads.get_or_default(&run.place.thread_key()).run_ended(&run.id);
        }
        run.state = state;
        run.reason = reason;
        run.ended_at = Some(self.now);
        self.count_ending(run);
        (run.queue, run.parked) = (None, None);
        if state == RunState::Completed {
            self.mark_read(run);
        }
        if state == RunState::Completed || cannot_be_retried {
            self.erase_text(run);
        }
        if run.holder().is_none() {
            self.leave_session(run);
        }
    }

    fn count_ending(&mut self, run: &Run) {
        let started = run.lease.as_ref().map_or(self.now, |lease| lease.at);
        match run.state {
            _ if !run.is_listed() => {}
            RunState::Completed => {
                let today = self.out.tally.on_day_of(self.now);
                today.completed += 1;
                today.waited_ms += (started.0 - run.created_at.0).max(0);
                today.worked_ms += (self.now.0 - started.0).max(0);
            }
            RunState::Failed | RunState::Expired => self.out.tally.on_day_of(self.now).failed += 1,
            _ => {}
        }
    }

    /// Frees the slot of a run that its daemon no longer holds.
    pub(super) fn release(&mut self, run: &mut Run, stage: Stage) {
        let Some(daemon) = run.holder() else { return };
        self.withdraw_questions(run);
        run.set_stage(stage);
        if let Some(link) = self.rows.links.get_mut(&daemon) {
            link.held.retain(|held| *held != run.id);
            link.commands_held = link.commands_held.saturating_sub(usize::from(run.is_daemon_command()));
        }
        self.agenda.daemons.insert(daemon);
        if run.ended_at.is_some() {
            self.leave_session(run);
        }
    }

    pub(super) fn push_cancel(&mut self, run: &Run) {
        if let Some(socket) = run.holder().and_then(|daemon| self.socket_of(daemon)) {
            self.push(&socket, Push::Frame(HubFrame::Cancel(run.attempt())));
        }
    }

    pub(super) fn erase_text(&mut self, run: &mut Run) {
        run.input_keys().for_each(|key| self.rows.inputs.delete(key));
        self.out.tally.text_bytes -= std::mem::take(&mut run.input_bytes) as i64;
        run.text_erased = true;
        run.wakers.clear();
        run.replies.clear();
        run.handed_to.clear();
    }

    fn leave_session(&mut self, run: &Run) {
        if run.is_router() {
            // The session was for this run alone.
            return self.rows.sessions.delete(run.session_key());
        }
        let Some(session) = self.rows.sessions.get_mut(&run.session_key()) else { return };
        let was_first = session.runs.first() == Some(&run.id);
        session.runs.retain(|id| *id != run.id);
        if was_first
            && let Some(mut next) = session.runs.first().and_then(|id| self.rows.runs.get(id)).cloned()
        {
            self.enqueue(&mut next);
            // Its daemons may have had their turn in this pass already.
            self.agenda.daemons.extend(self.daemons_of(&self.queue_of(&next)));
            self.save_run(next);
        }
    }
}
