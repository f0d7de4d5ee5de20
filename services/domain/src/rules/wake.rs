//! A comment wakes an agent: it starts a run, or joins one that still waits.

use std::sync::Arc;

use agenthub_protocol::Access;
use agenthub_protocol::event::{Wake, WakeOutcome};
use agenthub_protocol::frame::Cause;
use agenthub_protocol::id::{RunId, SessionId};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Key;
use agenthub_protocol::problem::Problem;

use super::Pass;
use super::accept::Incoming;
use super::notice::Notice;
use super::posting::Origin;
use super::start::{MAX_RUN_BYTES, Start, Whereabouts};
use crate::budget::Spend;
use crate::catalog::Agent;
use crate::command::Addressees;
use crate::policy;
use crate::record::{Input, Place, Run, SessionKey, ThreadKey};

/// The author of an event, before one agent.
pub(super) struct Sender<'a> {
    pub incoming: &'a Incoming<'a>,
    pub agent: &'a Agent,
    pub place: Place,
    /// The session that their words go to. Its access is theirs.
    pub key: SessionKey,
}

impl Sender<'_> {
    pub(super) fn origin(&self) -> Origin<'_> {
        Origin::answering(&self.place, self.incoming)
    }

    pub(super) fn may_approve(&self) -> bool {
        policy::may_approve(&self.incoming.platform.spec, &self.incoming.event.input.message.author)
    }

    pub(super) fn is_bot(&self) -> bool {
        self.incoming.event.input.message.author.bot
    }
}

/// The run that a wake made or joined, or why there is none.
pub(super) type Woken = Result<(WakeOutcome, RunId), &'static str>;

impl Pass<'_> {
    pub(super) fn sender<'a>(&self, incoming: &'a Incoming, agent: &'a Agent) -> Sender<'a> {
        let Incoming { platform, event, .. } = incoming;
        let (place, author) = (Place::new(platform, agent, &event.thread), &event.input.message.author);
        let is_direct = matches!(event.addressees, Addressees::Direct(_));
        let whereabouts =
            Whereabouts { place: &place, channel: event.channel.as_ref(), user: &author.id, is_direct };
        let key = self.session_key(agent, &whereabouts, policy::access(&platform.spec, &agent.spec, author));
        Sender { incoming, agent, place, key }
    }

    pub(super) fn check_room_to_wake(&self, incoming: &Incoming, agents: &[&Agent]) -> Result<(), Problem> {
        let bytes = incoming.event.input_bytes;
        let senders = agents.iter().map(|agent| self.sender(incoming, agent));
        let senders: Vec<_> = senders.filter(|sender| sender.key.access != Access::None).collect();
        let new_runs = senders.iter().filter(|sender| self.run_to_join(sender, bytes).is_none()).count();
        self.check_room(new_runs, senders.len() * bytes)
    }

    pub(super) fn wake(&mut self, incoming: &Incoming, agent: &Agent) -> Wake {
        let (sender, event) = (self.sender(incoming, agent), incoming.event);
        let woken = self.start_or_join(&sender, (event.input.clone(), event.input_bytes), None, None);
        self.answer_wake(&sender, woken)
    }

    /// Gives the sender's words to a run: one that waits, unless they have a cause of their own.
    pub(super) fn start_or_join(
        &mut self,
        sender: &Sender,
        (input, bytes): (Arc<Input>, usize),
        cause: Option<Cause>,
        conversation: Option<&SessionId>,
    ) -> Woken {
        if sender.key.access == Access::None {
            return Err("not_allowed");
        }
        let joined = cause.is_none().then(|| self.run_to_join(sender, bytes).cloned()).flatten();
        let (outcome, mut run) = match joined {
            Some(mut run) => {
                self.spend_wake(sender.origin())?;
                // A person's request must not inherit what a bot's has spent.
                if run.chain.hop > 0 && !sender.is_bot() {
                    run.chain = self.chain_for(sender)?;
                }
                (WakeOutcome::Merged, run)
            }
            None => {
                let chain = self.chain_for(sender)?;
                self.spend_wake(sender.origin())?;
                let event = sender.incoming.event;
                let start = Start {
                    place: sender.place.clone(),
                    agent_id: sender.agent.id,
                    key: sender.key.clone(),
                    conversation: conversation.cloned(),
                    channel: event.channel.clone(),
                    cause,
                    chain,
                    trace: event.trace.clone(),
                };
                (WakeOutcome::Queued, self.new_run(start))
            }
        };
        run.add_waker(&input.message.author, false);
        (run.in_reply_to, run.active_at) = (input.message.id.clone(), self.now);
        self.add_inputs(&mut run, [input], bytes);
        match outcome {
            WakeOutcome::Queued => self.launch(&mut run),
            _ => self.refresh_history(&mut run),
        }
        let id = run.id.clone();
        self.save_run(run);
        Ok((outcome, id))
    }

    pub(super) fn answer_wake(&mut self, sender: &Sender, woken: Woken) -> Wake {
        match woken {
            Ok((outcome, run)) => self.record_wake(sender, outcome, Some(run), None),
            Err(reason) => self.record_wake(sender, WakeOutcome::Refused, None, Some(reason)),
        }
    }

    /// `reason` is why it was refused, or which command it was.
    pub(super) fn record_wake(
        &mut self,
        sender: &Sender,
        outcome: WakeOutcome,
        run: Option<RunId>,
        reason: Option<&str>,
    ) -> Wake {
        let (agent, reason) = (sender.agent.name.clone(), reason.map(str::to_owned));
        let chain =
            run.as_ref().and_then(|id| self.rows.runs.peek(id)).map(|run| &run.chain).filter(|it| it.hop > 0);
        let about = Decision {
            correlation: chain.map(|chain| chain.correlation.clone()),
            hop: chain.map(|chain| chain.hop),
            agent: Some(agent.clone()),
            access: Some(sender.key.access),
            run: run.clone(),
            reason: reason.clone(),
            ..sender.incoming.about()
        };
        self.record(&format!("wake.{outcome}"), about);
        Wake { agent, outcome, run, reason: reason.filter(|_| outcome == WakeOutcome::Refused), watch: None }
    }

    /// The last guard against a loop of any kind.
    pub(super) fn spend_wake(&mut self, origin: Origin) -> Result<(), &'static str> {
        let thread = self.rows.threads.get_or_default(&origin.place.thread_key());
        match thread.wakes.spend(self.catalog.settings().thread_wakes_per_hour, self.now) {
            Spend::Granted => return Ok(()),
            Spend::JustExhausted => _ = self.post_notice(origin, &Notice::WakeBudget, None),
            Spend::Exhausted => {}
        }
        Err("wake_budget")
    }

    fn run_to_join(&self, sender: &Sender, bytes: usize) -> Option<&Run> {
        // Both are read before either can end this, so that one round trip loads them.
        let (session, run) =
            self.rows.sessions.get(&sender.key).zip(self.unstarted_run(&sender.key, &sender.place.thread))?;
        let current = &session.current()?.id;
        (run.session == *current
            && session.last_command.as_ref() < Some(&run.id)
            && run.input_bytes + bytes <= MAX_RUN_BYTES)
            .then_some(run)
    }

    /// The session's last run of this thread, if mentions made it and no daemon has ever seen it.
    pub(super) fn unstarted_run(&self, session: &SessionKey, thread: &Key) -> Option<&Run> {
        // A session may wait in many threads, whose runs need not be loaded.
        let open =
            &self.rows.threads.get(&ThreadKey { platform: session.platform, thread: thread.clone() })?.open;
        let last = self.rows.sessions.get(session)?.runs.iter().rfind(|id| open.contains(id))?;
        self.rows.runs.get(last).filter(|run| run.lease.is_none() && run.cause.is_none())
    }
}
