//! Seeded stories of people, bots and three agents in a few threads, with crashes and lost messages.
//! Whatever happens, the rows stay consistent and the promises hold. Once things calm down, every wake
//! has been answered and no text is left.
//!
//! `AGENTHUB_TEST_STORIES` sets how many are told.

mod laptops;
mod platform;
mod rows;
mod witness;

use std::collections::BTreeSet;
use std::time::Duration;

use agenthub_domain::command::{Change, Command};
use agenthub_domain::effect::Push;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, from_value, json};

use self::laptops::Laptop;
use self::witness::Witness;
use crate::simulator::{Simulator, change};

const STORIES: u64 = 40;
const TROUBLED_STEPS: usize = 60;
const DAEMONS: usize = 2;
const AGENTS: [&str; 3] = ["claude", "codex", "lint"];
/// The agent whose handoffs need an approval.
const GUARDED: &str = "lint";
const HOP_LIMIT: u32 = 2;
const HANDOFF_LIMIT: u32 = 3;

/// What the stories must come to, between them: ledger entries, notices and causes of runs.
const FEATURES: &str = "
    wake.queued wake.merged wake.refused:not_allowed wake.refused:wake_budget wake.refused:hop_limit
    wake.refused:not_approver wake.refused:no_question wake.refused:already_decided event.ignored:echo duplicate
    wake.command:stop wake.command:retry wake.command:continue wake.command:new wake.command:switch
    wake.command:delete wake.command:thread wake.command:cron wake.command:unknown
    comment.reworded comment.withdrawn run.cancelled:comment_deleted run.cancelled:stopped run.cancelled:owner
    run.cancelled:not_allowed run.cancelled:not_approved run.expired run.failed run.parked run.requeued
    run.retried run.offline run.completed:answered_a_question run.history run.history:timeout
    handoff.started handoff.refused:hop_limit handoff.refused:handoff_limit
    question.approved question.denied question.answered question.expired question.withdrawn
    schedule.fired schedule.skipped delivery.failed notice:placeholder notice:hop_limit placeholder_edit
    cause:handoff cause:reminder cause:schedule cause:verdict cause:command cause:agent_command
    approved_handoff lowered_access bot_hop";

struct Story {
    seed: u64,
    hub: Simulator,
    rng: StdRng,
    counter: usize,
    witness: Witness,
    laptops: [Laptop; DAEMONS],
    /// On their way to the laptops, by socket.
    frames: Vec<(u64, Push)>,
    /// Every event so far, by `webhook-id`.
    events: Vec<(usize, Value)>,
}

#[test]
fn the_promises_hold_in_every_interleaving() {
    let stories = std::env::var("AGENTHUB_TEST_STORIES").map_or(STORIES, |count| count.parse().unwrap());
    let mut reached = BTreeSet::new();
    for seed in 0..stories {
        let mut story = Story::new(seed);
        (0..TROUBLED_STEPS).for_each(|_| story.troubled_step());
        story.calm_down();
        rows::check_nothing_is_left(&story.hub);
        story.witness.check_the_ending(&story.hub.database);
        reached.append(&mut story.witness.reached);
    }
    let missed: Vec<_> = FEATURES.split_whitespace().filter(|it| !reached.contains(*it)).collect();
    assert!(missed.is_empty(), "no story reached {missed:?}");
}

impl Drop for Story {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in the story with seed {}", self.seed);
        }
    }
}

impl Story {
    fn new(seed: u64) -> Self {
        let (mut hub, mut rng) = (Simulator::new(DAEMONS), StdRng::seed_from_u64(seed));
        (0..DAEMONS).for_each(|number| _ = hub.put_daemon(number, &AGENTS));
        for agent in AGENTS {
            let spec = json!({
                "scope": pick(&mut rng, ["thread", "thread", "channel", "user"]),
                "max_access": pick(&mut rng, ["write", "write", "write", "read"]),
                "handoff_from": AGENTS,
                "handoff_approval": agent == GUARDED,
            });
            hub.put_agent(agent, spec);
        }
        let settings = json!({
            "hop_limit": HOP_LIMIT,
            "handoff_limit": HANDOFF_LIMIT,
            "thread_wakes_per_hour": pick(&mut rng, [25, 1000, 1000, 1000]),
            "run_expiry_secs": pick(&mut rng, [60, 604_800, 604_800]),
            "offline_notice_secs": 10,
        });
        hub.one(change(Change::PatchSettings(from_value(settings).unwrap()))).unwrap();
        let (witness, laptops) = Default::default();
        let mut story =
            Self { seed, hub, rng, counter: 0, witness, laptops, frames: Vec::new(), events: Vec::new() };
        story.set_up_platform();
        story
    }

    fn next_number(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }

    fn troubled_step(&mut self) {
        if self.rng.random_bool(0.04) {
            self.set_up_platform();
        }
        let mut batch = self.receive_callbacks(0.1);
        batch.extend(self.receive_frames(0.1));
        for _ in 0..self.rng.random_range(1..10) {
            let laptop = self.rng.random_range(0..DAEMONS);
            let command = match self.rng.random_range(0..100) {
                0..10 => Some(self.comment()),
                10..20 => Some(self.command()),
                20..30 => self.approval(),
                30..33 => self.verdict(),
                33..38 => self.amendment(),
                38..40 => self.repeated_event(),
                40..66 => self.agents_action(laptop),
                66..90 => self.troubled_result(laptop),
                90..96 => Some(self.connect(laptop)),
                96 => Some(self.crash(laptop)),
                97 => self.disconnect(laptop),
                _ => self.owners_change(),
            };
            let at = self.rng.random_range(0..=batch.len());
            batch.splice(at..at, command);
        }
        self.commit(batch);
        if self.rng.random_bool(0.03) {
            self.crash_the_hub();
        }
        let secs = pick(&mut self.rng, [0, 0, 0, 1, 1, 2, 4, 13]);
        self.wait(Duration::from_secs(secs));
    }

    fn owners_change(&mut self) -> Option<Command> {
        let run = BTreeSet::from_iter(self.hub.database.runs.keys()).into_iter().choose(&mut self.rng)?;
        Some(change(pick(&mut self.rng, [Change::CancelRun, Change::RetryRun])(run.clone())))
    }

    /// The rows survive. Effects and sockets do not.
    fn crash_the_hub(&mut self) {
        self.frames.clear();
        self.hub.sends.clear();
        let batch = (0..DAEMONS).filter_map(|laptop| self.disconnect(laptop)).collect();
        self.commit(batch);
    }

    /// Nobody writes, nothing is lost, and time passes until no timer is left.
    fn calm_down(&mut self) {
        let mut batch: Vec<_> = (0..DAEMONS).map(|laptop| self.connect(laptop)).collect();
        let schedules = BTreeSet::from_iter(self.hub.database.schedules.keys().cloned());
        let crons = schedules.into_iter().filter(|name| name.as_str().starts_with("cron"));
        batch.extend(crons.map(|name| change(Change::DeleteSchedule(name))));
        for _ in 0..1000 {
            if batch.is_empty() {
                let Some(next) = self.hub.next_timer() else { return };
                // Coarser than the timers, so that those of many runs fire together.
                let pause = self.hub.now.until(next);
                self.wait(pause + pause / 8);
            } else {
                self.commit(batch);
            }
            batch = self.receive_callbacks(0.0);
            batch.extend(self.receive_frames(0.0));
            (0..DAEMONS).for_each(|laptop| batch.extend(self.calm_results(laptop)));
        }
        panic!("the story never ends");
    }

    fn commit(&mut self, batch: Vec<Command>) {
        // Ids sort by time, and the witness reads the order of callbacks from them.
        self.hub.now.0 += 1;
        let comments =
            batch.iter().filter_map(|it| if let Command::Event(it) = it { Some(&it.input) } else { None });
        let comments: Vec<_> = comments.map(|input| input.message.clone()).collect();
        let answers = self.hub.commit(batch);
        self.witness.see_answers(comments, answers);
        self.observe();
    }

    fn wait(&mut self, duration: Duration) {
        self.hub.wait(duration + Duration::from_millis(1));
        self.observe();
        // One timer can make another due, as when a run ends and the next is found to have expired.
        for _ in 0..4 {
            if rows::overdue(&self.hub).is_none() {
                return;
            }
            self.hub.wait(Duration::from_millis(1));
            self.observe();
        }
        panic!("a timer spins: {:?}", rows::overdue(&self.hub));
    }

    fn observe(&mut self) {
        for decision in std::mem::take(&mut self.hub.decisions) {
            self.witness.see_decision(&decision, &self.hub.database);
        }
        for (socket, push) in self.hub.pushes.drain(..) {
            if let Push::Offer { assignment, .. } = &push {
                self.witness.see_offer(assignment);
            }
            self.frames.push((socket, push));
        }
        rows::check(&self.hub);
    }
}

fn pick<T, const N: usize>(rng: &mut StdRng, options: [T; N]) -> T {
    options.into_iter().nth(rng.random_range(0..N)).unwrap()
}
