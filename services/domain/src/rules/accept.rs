//! An event arrives: dedupe, recognise an echo, then wake each agent that it addresses.

use std::sync::Arc;

use agenthub_protocol::Access;
use agenthub_protocol::event::{Accepted, Wake, WakeOutcome};
use agenthub_protocol::id::{EventId, RunId, SessionId};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::{RunState, Scope};
use agenthub_protocol::problem::Problem;

use super::Pass;
use super::notice::Notice;
use super::outbox::Origin;
use crate::addressed::Addressed;
use crate::budget::Spend;
use crate::catalog::{Agent, Platform};
use crate::command::{Addressees, Notification};
use crate::policy;
use crate::record::{
    Input, InputKey, Place, Receipt, ReceiptKey, Run, Seen, Session, SessionKey, Thread, ThreadKey,
};

/// Past this a comment starts a run of its own, which bounds what a daemon has to fetch.
pub(super) const MAX_RUN_BYTES: usize = 2 << 20;

impl Pass<'_> {
    pub(super) fn accept(&mut self, event: &Notification) -> Result<Accepted, Problem> {
        let catalog = self.catalog.clone();
        let (platform, _) = catalog
            .platform_by_key(&event.key_id, self.now)
            .ok_or_else(|| Problem::unauthorized("platform secret"))?;
        self.standing.check_active()?;
        let thread = ThreadKey { platform: platform.id, thread: event.thread.clone() };
        let comment = &event.input.message;
        let receipt = match &comment.id {
            Some(id) => ReceiptKey::in_thread(&thread, event.kind, id),
            None => ReceiptKey::webhook(platform.id, &event.webhook_id),
        };
        if let Some(Receipt { of: Seen::Event(first), .. }) = self.rows.receipts.get(&receipt) {
            return Ok(Accepted { duplicate: true, ..first.clone() });
        }

        let echo = ReceiptKey::echo(&thread, &event.text_hash);
        let is_echo = self.expected_echoes(&echo) > 0 || event.marked_as_echo;
        let Addressed { woken: agents, commanded } =
            if is_echo { Addressed::default() } else { Addressed::by(event, platform, &catalog) };
        let sessions: Vec<_> = agents.iter().map(|agent| session_key(platform, agent, event)).collect();
        let woken = || sessions.iter().filter(|session| session.access != Access::None);
        let new_runs = woken().filter(|session| self.run_to_join(session, event).is_none()).count();
        self.check_room(new_runs, woken().count() * event.input_bytes)?;

        self.take_echo(echo);
        self.out.tally.on_day_of(self.now).events += 1;
        let id = EventId::from_suffix(self.new_id());
        let about = Decision {
            platform: Some(platform.name.clone()),
            thread: Some(event.thread.clone()),
            event: Some(id.clone()),
            comment: comment.id.clone(),
            author: Some(comment.author.clone()),
            text_hash: Some(event.text_hash.0.clone()),
            ..Decision::default()
        };

        let mut wakes = Vec::new();
        for (agent, session) in agents.iter().zip(&sessions) {
            wakes.push(self.wake(platform, agent, session, event, about.clone()));
        }
        for (agent, command) in commanded {
            wakes.push(self.obey(platform, agent, command, event, about.clone()));
        }
        if wakes.is_empty() {
            let reason = if is_echo { "echo" } else { "no_mention" };
            self.record("event.ignored", Decision { reason: Some(reason.to_owned()), ..about });
        }

        let accepted = Accepted { event: id, duplicate: false, wakes };
        self.rows.receipts.put(receipt, Receipt { at: self.now, of: Seen::Event(accepted.clone()) });
        Ok(accepted)
    }

    fn wake(
        &mut self,
        platform: &Platform,
        agent: &Agent,
        session: &SessionKey,
        event: &Notification,
        about: Decision,
    ) -> Wake {
        let place = Place::new(platform, agent, &event.thread);
        let access = session.access;
        let mut about = Decision { agent: Some(agent.name.clone()), access: Some(access), ..about };
        let refusal = if access == Access::None {
            Some("not_allowed")
        } else {
            let thread = self.rows.threads.get_or_put(&place.thread_key(), Thread::default);
            let spend = thread.wakes.spend(self.catalog.settings().thread_wakes_per_hour, self.now);
            if spend == Spend::JustExhausted {
                about.delivery =
                    self.post_notice(Origin::answering(&place, event), &Notice::WakeBudget, None);
            }
            (spend != Spend::Granted).then_some("wake_budget")
        };

        let (outcome, run) = if refusal.is_some() {
            (WakeOutcome::Refused, None)
        } else {
            let (outcome, mut run) = match self.run_to_join(session, event) {
                Some(run) => (WakeOutcome::Merged, run.clone()),
                None => (WakeOutcome::Queued, self.new_run(place, agent, session, event)),
            };
            let comment = &event.input.message;
            self.add_inputs(&mut run, [event.input.clone()], event.input_bytes);
            run.add_waker(&comment.author, false);
            (run.in_reply_to, run.active_at) = (comment.id.clone(), self.now);
            let id = run.id.clone();
            self.save_run(run);
            (outcome, Some(id))
        };
        let reason = refusal.map(str::to_owned);
        self.record(
            &format!("wake.{outcome}"),
            Decision { run: run.clone(), reason: reason.clone(), ..about },
        );
        Wake { agent: agent.name.clone(), outcome, run, reason }
    }

    fn run_to_join(&self, session: &SessionKey, event: &Notification) -> Option<&Run> {
        self.unstarted_run(session, &event.thread)
            .filter(|run| run.input_bytes + event.input_bytes <= MAX_RUN_BYTES)
    }

    /// The session's last run of this thread, if no daemon has ever seen it.
    pub(super) fn unstarted_run(&self, session: &SessionKey, thread: &Key) -> Option<&Run> {
        let mut runs = self.rows.sessions.get(session)?.runs.iter().filter_map(|id| self.rows.runs.get(id));
        runs.rfind(|run| run.place.thread == *thread).filter(|run| run.lease.is_none())
    }

    fn new_run(&mut self, place: Place, agent: &Agent, key: &SessionKey, event: &Notification) -> Run {
        self.out.tally.on_day_of(self.now).runs += 1;
        let id = self.new_id();
        let new_session =
            || Session { id: SessionId::from_suffix(id), daemon: None, resume: None, runs: Vec::new() };
        let session = self.rows.sessions.get_or_put(key, new_session);
        let mut run = Run {
            id: RunId::from_suffix(id),
            state: RunState::Queued,
            place,
            agent_id: agent.id,
            scope: key.scope.clone(),
            access: key.access,
            session: session.id.clone(),
            wakers: Vec::new(),
            in_reply_to: None,
            inputs: 0,
            input_bytes: 0,
            text_erased: false,
            queue: None,
            lease: None,
            lost: 0,
            actions: 0,
            replies: Vec::new(),
            questions: Vec::new(),
            parked: None,
            usage: None,
            told_offline: false,
            reason: None,
            evidence: None,
            created_at: self.now,
            active_at: self.now,
            ended_at: None,
            due_at: None,
            trace: event.trace.clone(),
        };
        session.runs.push(run.id.clone());
        self.enqueue(&mut run);
        run
    }

    pub(super) fn add_inputs(
        &mut self,
        run: &mut Run,
        inputs: impl IntoIterator<Item = Arc<Input>>,
        bytes: usize,
    ) {
        for input in inputs {
            self.rows.inputs.put(InputKey { run: run.id.clone(), index: run.inputs }, input);
            run.inputs += 1;
        }
        run.input_bytes += bytes;
        self.out.tally.text_bytes += bytes as i64;
    }
}

fn session_key(platform: &Platform, agent: &Agent, event: &Notification) -> SessionKey {
    let author = &event.input.message.author;
    // Direct messages have a scope of their own, so that a shared thread never resumes one.
    let audience = if matches!(event.addressees, Addressees::Direct(_)) { "direct" } else { "shared" };
    let (kind, key) = match (agent.spec.scope, &event.channel) {
        (Scope::User, _) => ("user", &author.id),
        (Scope::Channel, Some(channel)) => ("channel", channel),
        (Scope::Thread, _) | (Scope::Channel, None) => ("thread", &event.thread),
    };
    SessionKey {
        platform: platform.id,
        scope: format!("{audience} {kind} {key} {}", agent.id).into(),
        agent: agent.name.clone(),
        access: policy::access(&platform.spec, &agent.spec, author),
    }
}
