//! The state machine of an instance.
//!
//! A rule may run several times for one command, and any row may read as absent in all but the last
//! pass (see [`crate::rows`]). So rules change nothing outside [`Pass`], and a rule that refuses does
//! so before its first change.

mod accept;
mod act;
mod amend;
mod approvals;
mod assignment;
mod chains;
mod commands;
mod connect;
mod connectors;
mod deeds;
mod dispatch;
mod finish;
mod handoff;
mod history;
mod keeping;
mod lifecycle;
mod manage;
mod notice;
mod outbox;
mod posting;
mod progress;
mod pull;
mod questions;
mod reports;
mod rerun;
mod review;
mod router;
mod schedules;
mod setup;
mod standing;
mod start;
mod suggestions;
mod transfer;
mod triggers;
mod wake;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::event::Accepted;
use agenthub_protocol::id::{DeliveryId, RunId};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::problem::Problem;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use ulid::Ulid;

pub use self::connectors::ConnectionReport;
pub(crate) use self::schedules::MAX_PER_INSTANCE as MAX_SCHEDULES;
pub use self::transfer::{MOST_PULLS, NOT_EMPTY};
use crate::catalog::{Catalog, DaemonId, Entry, PlatformId};
use crate::command::{Answer, Command, Timer};
use crate::effect::{Effect, Push};
use crate::keys::Keys;
use crate::ledger::Head;
use crate::record::{Place, Queue, Receipt, ReceiptKey, Run, Seen, Socket};
use crate::rows::Rows;
use crate::tenancy::{Standing, Tally};
use crate::time::Millis;
use crate::transfer::Transfer;

/// How long the text of a run that did not complete, or of a dead letter, is kept for a retry.
const KEPT_FOR_RETRY: Duration = Duration::from_hours(7 * 24);

/// An instance as a transaction found it.
#[derive(Debug, Clone)]
pub struct Instance {
    pub keys: Arc<Keys>,
    pub catalog: Arc<Catalog>,
    pub ledger: Head,
    pub standing: Standing,
}

/// What the rules need to know of the world outside the database.
#[derive(Debug, Clone, Default)]
pub struct World {
    pub now: Millis,
    pub seed: [u8; 32],
    /// The gateways that this hub can push to.
    pub gateways: Arc<HashSet<Arc<str>>>,
    /// When each of the others was last linked to any hub.
    pub gateways_last_seen: Arc<HashMap<String, Millis>>,
    /// How many callbacks one platform may have under way. 0 while there is no courier.
    pub sends_per_platform: usize,
    pub sends_under_way: HashMap<PlatformId, usize>,
    pub send_lease: Duration,
}

/// Everything that a transaction decided, apart from its changes to [`Rows`].
#[derive(Debug, Default)]
pub struct Outcome {
    /// One for each command, in order.
    pub answers: Vec<Result<Answer, Problem>>,
    pub decisions: Vec<Decision>,
    pub effects: Vec<Effect>,
    pub catalog: Arc<Catalog>,
    /// By [`Entry::key`], with `None` for one to delete.
    pub catalog_changes: BTreeMap<String, Option<Entry>>,
    pub nudges: Vec<Nudge>,
    pub tally: Tally,
    /// The instance's state has been acted on.
    pub state_applied: bool,
    /// Where it has changed.
    pub transfer: Option<Arc<Transfer>>,
}

/// Brings forward the timers of rows that are too many to load.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Nudge {
    OpenRuns,
    Queue(Queue, Millis),
    Deliveries(PlatformId),
    DeadLetters(PlatformId),
    /// Those that are older than this.
    KeptEvents(Duration),
    /// The opposite: puts off all that is due, until then or until `Unshelve`.
    Shelve(Option<Millis>),
    Unshelve,
}

/// Applies commands in order. `None` means that `rows` lacked something: load it and call again.
pub fn decide(instance: &Instance, rows: &mut Rows, world: &World, commands: &[&Command]) -> Option<Outcome> {
    rows.forget_changes();
    let mut rng = StdRng::from_seed(world.seed);
    // Several transactions fit in a millisecond, and the ledger's length puts them in order.
    let within_millisecond =
        u128::from(instance.ledger.seq as u32) << 48 | u128::from(rng.random::<u64>() >> 17);
    let mut pass = Pass {
        keys: &instance.keys,
        standing: &instance.standing,
        transfer: instance.standing.transfer.clone(),
        catalog: instance.catalog.clone(),
        ledger_seq: instance.ledger.seq,
        last_id: Ulid::from_parts(world.now.0.cast_unsigned(), within_millisecond),
        now: world.now,
        rng,
        rows,
        world,
        out: Outcome::default(),
        agenda: Agenda::default(),
    };
    let answers = commands.iter().map(|command| pass.apply(command)).collect();
    pass.fill_slots();
    pass.set_timers();
    pass.send_due();
    let outcome = Outcome { answers, catalog: pass.catalog, ..pass.out };
    (!rows.missed_any()).then_some(outcome)
}

/// One run of the rules over a batch.
struct Pass<'a> {
    keys: &'a Keys,
    standing: &'a Standing,
    transfer: Option<Arc<Transfer>>,
    catalog: Arc<Catalog>,
    rows: &'a mut Rows,
    world: &'a World,
    now: Millis,
    rng: StdRng,
    last_id: Ulid,
    ledger_seq: i64,
    out: Outcome,
    agenda: Agenda,
}

/// Work that is done once, after all commands, so that a batch merges before it dispatches.
#[derive(Default)]
struct Agenda {
    /// Daemons that may have both a free slot and work.
    daemons: BTreeSet<DaemonId>,
    newly_queued: HashMap<Queue, Vec<RunId>>,
    changed_runs: BTreeSet<RunId>,
    refused_at_dispatch: usize,
    /// Platforms that may have callbacks to send, with those that became due in this pass.
    platforms: BTreeMap<PlatformId, Vec<DeliveryId>>,
}

impl Pass<'_> {
    fn apply(&mut self, command: &Command) -> Result<Answer, Problem> {
        if let Some(answer) = self.keep_out(command) {
            return answer;
        }
        match command {
            Command::Spool { key_id, webhook_id, body } => return self.spool(key_id, webhook_id, body),
            Command::Event(notification) => return self.accept(notification).map(|it| self.answer_event(it)),
            Command::Trigger { key_id, webhook_id, routed } => {
                let accepted = self.accept_trigger(key_id, webhook_id, routed)?;
                return Ok(accepted.map_or(Answer::Outdated, |it| self.answer_event(it)));
            }
            Command::Act { token, action, mentions, idempotency_key } => {
                return self.act(token, action, mentions, idempotency_key.as_ref()).map(Answer::Action);
            }
            Command::Ask { token, key, question } => {
                return self.ask(token, key, question).map(Answer::Question);
            }
            Command::Connection(report) => return self.take_connection_report(report),
            Command::Pair { code } => return self.pair(code),
            Command::FetchRun { token } => return self.fetch_run(token).map(Answer::Assignment),
            Command::Owner { token, member, change } => {
                let first = self.out.decisions.len();
                let answer = self.manage(token, change);
                self.out.decisions[first..].iter_mut().for_each(|it| it.member.clone_from(member));
                return answer;
            }
            Command::Daemon { socket, report } => self.daemon_report(socket, report),
            Command::Delivered { platform, delivery, lease, result } => {
                self.agenda.platforms.entry(*platform).or_default();
                self.delivery_report(delivery, *lease, result);
            }
            Command::Timer(Timer::Fire(schedule)) => _ = self.fire(schedule),
            Command::Timer(Timer::CloseApproval(code)) => self.close_approval(code),
            Command::Timer(Timer::ReviewKept(event)) => self.review_kept(event),
            Command::Timer(Timer::ApplyState) => self.apply_state(),
            Command::Timer(Timer::ReviewRun(run)) => self.review(run),
            Command::Timer(Timer::FillSlots(daemon)) => self.agenda.daemons.extend([*daemon]),
            Command::Timer(Timer::SendDue(platform)) => {
                _ = self.agenda.platforms.entry(*platform).or_default()
            }
            Command::Timer(Timer::EraseDeadLetter(delivery)) => self.erase_dead_letter(delivery),
        }
        Ok(Answer::Done)
    }

    fn answer_event(&self, accepted: Accepted) -> Answer {
        Answer::Event { accepted, events_per_second: self.standing.plan.events_per_second }
    }

    fn note(&mut self, key: ReceiptKey, of: Seen) {
        self.rows.receipts.put(key, Receipt { at: self.now, of });
    }

    fn seen(&self, key: &ReceiptKey) -> Option<&Seen> {
        self.rows.receipts.get(key).map(|receipt| &receipt.of)
    }

    /// Ids sort by age, which makes queues first in, first out and inserts into appends.
    fn new_id(&mut self) -> Ulid {
        self.last_id = Ulid(self.last_id.0 + 1);
        self.last_id
    }

    fn record(&mut self, kind: &str, decision: Decision) {
        self.ledger_seq += 1;
        self.out.decisions.push(Decision { at: self.now.into(), kind: kind.to_owned(), ..decision });
    }

    fn push(&mut self, socket: &Socket, push: Push) {
        self.out.effects.push(Effect::Push(socket.clone(), push));
    }

    fn nudge(&mut self, nudge: Nudge) {
        if !self.out.nudges.contains(&nudge) {
            self.out.nudges.push(nudge);
        }
    }
}

fn about_place(place: &Place) -> Decision {
    Decision {
        platform: Some(place.platform_name.clone()),
        thread: Some(place.thread.clone()),
        agent: Some(place.agent.clone()),
        ..Decision::default()
    }
}

fn about_run(run: &Run) -> Decision {
    Decision {
        run: Some(run.id.clone()),
        attempt: run.lease.as_ref().map(|lease| lease.attempt),
        reason: run.reason.clone(),
        correlation: run.chained().map(|chain| chain.correlation.clone()),
        hop: run.chained().map(|chain| chain.hop),
        ..about_place(&run.place)
    }
}
