//! `/status`, `/stop`, `/retry` and `/continue`.

use std::sync::Arc;

use agenthub_protocol::id::RunId;
use agenthub_protocol::owner::{RunState, SessionState};
use agenthub_protocol::question::QuestionKind;

use super::Done;
use super::sessions::label;
use crate::command::Notification;
use crate::record::{Firing, Input, Run, Session, Thread};
use crate::rules::Pass;
use crate::rules::notice::{Notice, duration};
use crate::rules::wake::{Sender, Woken};

const CONTEXT_BYTES: usize = 64 << 10;

impl From<Woken> for Done {
    fn from(woken: Woken) -> Self {
        Self { words: None, run: woken.as_ref().ok().map(|(_, run)| run.clone()), refusal: woken.err() }
    }
}

impl Pass<'_> {
    /// The addressed agent's runs in one of the thread's lists, of any access.
    pub(super) fn runs_here(&self, sender: &Sender, list: fn(&Thread) -> &Vec<RunId>) -> Vec<&Run> {
        let ids = self.rows.threads.get(&sender.place.thread_key()).map(list).into_iter().flatten();
        ids.filter_map(|id| self.rows.runs.get(id)).filter(|run| run.agent_id == sender.agent.id).collect()
    }

    fn reachable_runs(&self, sender: &Sender, list: fn(&Thread) -> &Vec<RunId>) -> Vec<Run> {
        self.runs_here(sender, list)
            .into_iter()
            .filter(|run| run.access <= sender.key.access)
            .cloned()
            .collect()
    }

    pub(super) fn status(&self, sender: &Sender) -> String {
        let (agent, open) = (&sender.agent.name, self.reachable_runs(sender, |thread| &thread.open));
        let ago = |then: crate::time::Millis| {
            duration(then.until(self.now).as_secs().try_into().unwrap_or(u32::MAX))
        };
        let describe = |run: &Run| {
            let what = match (run.session_state(self.now), run.parked_until(self.now)) {
                (_, Some(_)) => "is parked, and will be tried again",
                (SessionState::Pending, _) => "is waiting for its turn",
                _ if run.open_questions().any(|asked| asked.kind == QuestionKind::Approval) => {
                    "is waiting for an approval"
                }
                (SessionState::AwaitingInput, _) => "is waiting for an answer",
                (SessionState::Stale, _) => "has shown no progress lately",
                _ => "is being worked on",
            };
            format!("- A request from {} ago {what}.", ago(run.created_at))
        };
        let mut lines: Vec<_> = open.iter().take(10).map(describe).collect();
        if open.len() > lines.len() {
            lines.push(format!("- {} more are open.", open.len() - lines.len()));
        }
        if let (true, Some(last)) =
            (open.is_empty(), self.reachable_runs(sender, |thread| &thread.ended).pop())
        {
            let reason = last.reason.map(|reason| format!(" (`{reason}`)")).unwrap_or_default();
            lines.push(format!(
                "- Its last request ended {} ago: {}{reason}.",
                ago(last.ended_at.unwrap_or(self.now)),
                last.state
            ));
        }
        let is_online = self.daemon_for(sender).is_some_and(|daemon| self.socket_of(daemon).is_some());
        lines.push(format!("- Its machine is {}.", if is_online { "online" } else { "offline" }));
        let session = self.rows.sessions.get(&sender.key).and_then(Session::current);
        lines.extend(session.map(|it| {
            format!("- Your mentions go to session {}, with {} access.", label(sender, it), sender.key.access)
        }));
        format!("{agent} is {} here.\n\n{}", if open.is_empty() { "idle" } else { "busy" }, lines.join("\n"))
    }

    pub(super) fn stop_command(&mut self, sender: &Sender) -> Done {
        // The last first, so that stopping one does not start the next.
        let ids: Vec<_> =
            self.reachable_runs(sender, |thread| &thread.open).into_iter().rev().map(|run| run.id).collect();
        for id in &ids {
            let Some(mut run) = self.rows.runs.get(id).cloned() else { continue };
            self.stop(&mut run, RunState::Cancelled, "stopped", &Notice::Cancelled);
            self.save_run(run);
        }
        let mut reminders = self.schedules_in(&sender.place, sender.key.access);
        reminders.retain(|schedule| matches!(schedule.firing, Firing::Once { .. }));
        reminders.iter().for_each(|reminder| _ = self.delete_schedule(&reminder.name, "stopped"));
        let agent = &sender.agent.name;
        let words = match (ids.is_empty(), reminders.is_empty()) {
            (_, false) => Some(format!("{agent}'s reminders here are cancelled.")),
            (true, true) => Some(format!("{agent} has nothing here for you to stop.")),
            (false, true) => None,
        };
        Done { words, run: ids.into_iter().next_back(), refusal: None }
    }

    pub(super) fn retry_command(&mut self, sender: &Sender) -> Done {
        let agent = &sender.agent.name;
        // Or a second `/retry` would revive the request before, which may have been stopped on purpose.
        if !self.reachable_runs(sender, |thread| &thread.open).is_empty() {
            return format!("{agent} is busy with a later request here, so there is nothing to retry.")
                .into();
        }
        let last = self.reachable_runs(sender, |thread| &thread.ended).pop();
        let Some(mut run) = last.filter(|run| !run.text_erased && self.conversation(run).is_some()) else {
            return format!(
                "{agent} has no failed or stopped request here to retry. Mention it to ask again."
            )
            .into();
        };
        // A bot that retries each failure is a loop like any other.
        let chain = if sender.is_bot() { self.next_hop(&run.chain, sender.origin()) } else { Ok(run.chain) };
        run.chain = match chain.and_then(|chain| self.spend_wake(sender.origin()).map(|()| chain)) {
            Ok(chain) => chain,
            Err(reason) => return Woken::Err(reason).into(),
        };
        if let Err(problem) = self.retry(&mut run) {
            return problem.into();
        }
        let id = run.id.clone();
        self.save_run(run);
        Done { run: Some(id), ..format!("{agent} will try that request again.").into() }
    }

    pub(super) fn continue_command(&mut self, sender: &Sender, arguments: &str) -> Done {
        let text = format!("Continue where you left off.\n\n{arguments}");
        match self.reworded(sender, text.trim_end()) {
            Ok(input) => self.start_or_join(sender, input, None, None).into(),
            Err(done) => done,
        }
    }

    /// The sender's comment with other words, if the plan has room for a run of it. A comment can hold
    /// many commands, so none takes along a large context.
    pub(super) fn reworded(&self, sender: &Sender, text: &str) -> Result<(Arc<Input>, usize), Done> {
        let Notification { input, input_bytes, .. } = sender.incoming.event;
        let mut reworded = Input::saying(input.message.author.clone(), text.to_owned());
        reworded.message.id = input.message.id.clone();
        let input = if *input_bytes <= CONTEXT_BYTES { input.with_text(text.to_owned()) } else { reworded };
        let bytes = input.bytes();
        self.check_room(1, bytes)?;
        Ok((Arc::new(input), bytes))
    }
}
