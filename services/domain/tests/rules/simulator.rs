use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use agenthub_domain::catalog::{Catalog, Daemon, DaemonId, Entry, PlatformId};
use agenthub_domain::command::{Answer, Change, Command, DaemonReport, Notification, Timer};
use agenthub_domain::credential::{Rotating, TokenHash};
use agenthub_domain::effect::{Effect, Push};
use agenthub_domain::keys::Keys;
use agenthub_domain::ledger::Head;
use agenthub_domain::record::*;
use agenthub_domain::retry::Failure;
use agenthub_domain::rows::{Rows, Table};
use agenthub_domain::rules::{Instance, Nudge, World, decide};
use agenthub_domain::tenancy::Standing;
use agenthub_domain::time::Millis;
use agenthub_protocol::callback::{Callback, CallbackAnswer};
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Assignment, Attempt, Hello};
use agenthub_protocol::id::{DeliveryId, EventId, RunId};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::Problem;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, from_value, json, to_value};

const GATEWAY: &str = "gateway";

#[derive(Default)]
pub struct Database {
    pub threads: HashMap<ThreadKey, Thread>,
    pub receipts: HashMap<ReceiptKey, Receipt>,
    pub sessions: HashMap<SessionKey, Session>,
    pub runs: HashMap<RunId, Run>,
    pub inputs: HashMap<InputKey, Arc<Input>>,
    pub links: HashMap<DaemonId, Link>,
    pub deliveries: HashMap<DeliveryId, Delivery>,
    pub callbacks: HashMap<DeliveryId, Arc<Callback>>,
    pub schedules: HashMap<Name, Schedule>,
    pub kept_events: HashMap<EventId, Kept>,
    pub approvals: HashMap<Name, Pending>,
    pub connections: HashMap<PlatformId, Connection>,
}

macro_rules! each_table {
    ($function:ident, $database:expr, $rows:expr) => {
        each_table!($function, $database, $rows, threads receipts sessions runs inputs links deliveries callbacks schedules kept_events approvals connections)
    };
    ($function:ident, $database:expr, $rows:expr, $($table:ident)*) => {
        $($function(&mut $database.$table, &mut $rows.$table);)*
    };
}

fn load<K: Clone + Eq + Hash, V: Clone>(stored: &mut HashMap<K, V>, table: &mut Table<K, V>) {
    for key in table.take_missed() {
        if let Some(row) = stored.get(&key) {
            table.loaded(key, row.clone());
        }
    }
}

fn write<K: Clone + Eq + Hash, V: Clone>(stored: &mut HashMap<K, V>, table: &mut Table<K, V>) {
    for (key, change) in table.changes() {
        let before = match change.row.as_deref() {
            Some(row) => stored.insert(key.clone(), row.clone()),
            None => stored.remove(key),
        };
        assert!(!(change.is_new && before.is_some()), "a row that was said to be new is stored");
    }
}

/// An instance with one platform, and daemons that all serve `claude`.
pub struct Simulator {
    pub now: Millis,
    pub database: Database,
    /// Effects since the test last took them.
    pub pushes: Vec<(u64, Push)>,
    /// Without the activities that bypass the outbox.
    pub sends: Vec<(Arc<Callback>, u32)>,
    pub decisions: Vec<Decision>,
    pub instance: Instance,
    pub daemon_ms: i64,
    /// Set to the time at which the gateway died.
    pub gateway_last_seen: Option<Millis>,
    kept: Rows,
    key_id: String,
    daemons: Vec<(DaemonId, TokenHash)>,
    rng: StdRng,
}

impl Simulator {
    pub fn new(daemons: usize) -> Self {
        let mut catalog = Catalog::default();
        catalog.put(Entry::Owner(Rotating::new(owner())));
        let mut it = Self {
            now: Millis(1_800_000_000_000),
            database: Database::default(),
            pushes: Vec::new(),
            sends: Vec::new(),
            decisions: Vec::new(),
            instance: Instance {
                keys: Arc::new(Keys::new(b"key")),
                catalog: Arc::new(catalog),
                ledger: Head::default(),
                standing: Standing::default(),
            },
            daemon_ms: 0,
            gateway_last_seen: None,
            kept: Rows::default(),
            key_id: String::new(),
            daemons: Vec::new(),
            rng: StdRng::seed_from_u64(0),
        };
        it.key_id = it.put_platform(json!({}))["key"].as_str().unwrap().to_owned();
        for number in 0..daemons {
            let daemon = it.put_daemon(number, &["claude"]).clone();
            it.daemons.push((daemon.id, daemon.tokens.current().clone()));
        }
        it
    }

    pub fn one(&mut self, command: Command) -> Result<Answer, Problem> {
        self.commit(vec![command]).remove(0)
    }

    pub fn commit(&mut self, commands: Vec<Command>) -> Vec<Result<Answer, Problem>> {
        let world = World {
            now: self.now,
            seed: self.rng.random(),
            gateways: Arc::new(
                self.gateway_last_seen.is_none().then(|| GATEWAY.into()).into_iter().collect(),
            ),
            gateways_last_seen: Arc::new(
                self.gateway_last_seen.map(|at| (GATEWAY.to_owned(), at)).into_iter().collect(),
            ),
            sends_per_platform: 4,
            send_lease: Duration::from_secs(20),
            ..World::default()
        };
        // As a hub does, but for one that has just started or shares the instance.
        let mut rows =
            Some(std::mem::take(&mut self.kept)).filter(|_| world.seed[0] >= 64).unwrap_or_default();
        let outcome = loop {
            if let Some(outcome) = decide(&self.instance, &mut rows, &world, &Vec::from_iter(&commands)) {
                break outcome;
            }
            self.load_fronts(&mut rows);
            each_table!(load, self.database, rows);
        };
        each_table!(write, self.database, rows);
        self.kept = rows.into_those_in_use();
        self.instance.catalog = outcome.catalog;
        self.instance.ledger.seq += outcome.decisions.len() as i64;
        self.decisions.extend(outcome.decisions);
        self.instance.standing.waiting_runs += outcome.tally.waiting_runs;
        self.instance.standing.stored_bytes += outcome.tally.text_bytes;
        self.daemon_ms += outcome.tally.usage.values().map(|usage| usage.daemon_ms).sum::<i64>();
        outcome.nudges.iter().for_each(|nudge| self.nudge(nudge));
        let mut left_over = Vec::new();
        for effect in outcome.effects {
            match effect {
                Effect::Push(socket, push) => self.pushes.push((socket.number, push)),
                Effect::Send(send) => self.sends.extend(send.lease.map(|lease| (send.callback, lease))),
                Effect::Show(..) => {}
                Effect::Continue(timer) => left_over.push(Command::Timer(timer)),
            }
        }
        if !left_over.is_empty() {
            self.commit(left_over);
        }
        outcome.answers
    }

    fn load_fronts(&self, rows: &mut Rows) {
        fn first<T: Ord>(ids: impl Iterator<Item = T>, limit: usize) -> Vec<T> {
            BTreeSet::from_iter(ids).into_iter().take(limit).collect()
        }
        for front in rows.queued.take_missed() {
            let queued = self.database.runs.values().filter(|run| run.queue.as_ref() == Some(&front.line));
            rows.queued.loaded(front.clone(), first(queued.map(|run| run.id.clone()), front.limit));
        }
        for () in rows.timetable.take_missed() {
            let listed = |it: &Schedule| Listed {
                name: it.name.clone(),
                thread: it.place.thread_key(),
                agent: it.place.agent.clone(),
            };
            rows.timetable.loaded((), self.database.schedules.values().map(listed).collect());
        }
        for front in rows.due.take_missed() {
            let due = self
                .database
                .deliveries
                .values()
                .filter(|it| it.stage.send_at().is_some_and(|at| at <= self.now));
            rows.due.loaded(front.clone(), first(due.map(|it| it.id.clone()), front.limit));
        }
    }

    fn nudge(&mut self, nudge: &Nudge) {
        // The store moves only a column. This changes the records.
        self.kept = Rows::default();
        if let Nudge::DeadLetters(_) = nudge {
            let dead = self.database.deliveries.values_mut().filter(|it| it.stage.erase_at().is_some());
            dead.for_each(|it| it.stage = DeliveryStage::DeadUntil(self.now));
        }
        for run in self.database.runs.values_mut() {
            match nudge {
                Nudge::Queue(queue, at) if run.queue.as_ref() == Some(queue) => {
                    run.due_at = run.due_at.min(Some(*at))
                }
                Nudge::OpenRuns if run.ended_at.is_none() => run.due_at = Some(self.now),
                _ => {}
            }
        }
    }

    /// Moves the clock, and fires the timers that are then due.
    pub fn wait(&mut self, duration: Duration) {
        self.now = self.now + duration;
        let is_due = |at: Option<Millis>| at.is_some_and(|at| at <= self.now);
        let mut runs: Vec<_> =
            self.database.runs.values().filter(|run| is_due(run.due_at)).map(|run| run.id.clone()).collect();
        runs.sort();
        let dead = self.database.deliveries.values().filter(|it| is_due(it.stage.erase_at()));
        let schedules = self.database.schedules.values().filter(|it| it.due_at <= self.now);
        let schedules = BTreeSet::from_iter(schedules.map(|it| it.name.clone()));
        let timers = (runs.into_iter().map(Timer::ReviewRun))
            .chain(schedules.into_iter().map(Timer::Fire))
            .chain(dead.map(|it| Timer::EraseDeadLetter(it.id.clone())))
            .chain(self.instance.catalog.platforms().values().map(|platform| Timer::SendDue(platform.id)));
        self.commit(timers.map(Command::Timer).collect());
    }

    /// When the first timer of any row is due.
    pub fn next_timer(&self) -> Option<Millis> {
        let Database { runs, schedules, deliveries, .. } = &self.database;
        (runs.values().filter_map(|run| run.due_at))
            .chain(schedules.values().map(|it| it.due_at))
            .chain(deliveries.values().filter_map(|it| it.stage.send_at().or(it.stage.erase_at())))
            .min()
    }

    /// Replaces the platform's spec with one that has these fields.
    pub fn put_platform(&mut self, fields: Value) -> Value {
        let mut spec =
            json!({"callback": "http://example.test", "visibility": "private", "agents": ["claude"]});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let put =
            change(Change::PutPlatform("tracker".parse().unwrap(), Box::new(from_value(spec).unwrap())));
        to_value(self.one(put).unwrap()).unwrap()
    }

    pub fn put_agent(&mut self, name: &str, spec: Value) {
        self.one(change(Change::PutAgent(name.parse().unwrap(), from_value(spec).unwrap()))).unwrap();
    }

    pub fn put_daemon(&mut self, number: usize, agents: &[&str]) -> &Daemon {
        let (name, spec) = (format!("laptop-{number}"), from_value(json!({"agents": agents})).unwrap());
        self.one(change(Change::PutDaemon(name.parse().unwrap(), spec))).unwrap();
        &self.instance.catalog.daemons()[name.as_str()]
    }

    pub fn mention(&self, thread: usize, comment: usize) -> Command {
        let author = json!({"id": 1, "role": "member"});
        let event =
            json!({"type": "comment", "id": comment, "thread": thread, "author": author, "text": "@claude"});
        self.event(comment, event)
    }

    pub fn event(&self, webhook_id: usize, event: Value) -> Command {
        let (key_id, webhook_id) = (self.key_id.clone(), webhook_id.to_string().parse().unwrap());
        Command::Event(Box::new(Notification::new(
            from_value(event).unwrap(),
            key_id,
            webhook_id,
            &self.instance.keys,
        )))
    }

    pub fn report(&self, daemon: usize, socket: u64, report: DaemonReport) -> Command {
        let opened_at = Millis(socket.cast_signed());
        Command::Daemon {
            socket: Socket {
                daemon: self.daemons[daemon].0,
                gateway: GATEWAY.into(),
                number: socket,
                opened_at,
            },
            report,
        }
    }

    pub fn hello(&self, daemon: usize, socket: u64, running: Vec<Attempt>) -> Command {
        let hello = Hello {
            protocol: 1,
            agents: vec!["claude".parse().unwrap()],
            slots: 2,
            running,
            abilities: [].into(),
        };
        self.greet(daemon, socket, hello)
    }

    pub fn greet(&self, daemon: usize, socket: u64, hello: Hello) -> Command {
        self.report(daemon, socket, DaemonReport::Hello { token: self.daemons[daemon].1.clone(), hello })
    }

    pub fn delivered(&self, send: &(Arc<Callback>, u32), failure: Option<Failure>) -> Command {
        self.answered(send, failure.map_or(Ok(CallbackAnswer::default()), Err))
    }

    pub fn answered(
        &self,
        (callback, lease): &(Arc<Callback>, u32),
        result: Result<CallbackAnswer, Failure>,
    ) -> Command {
        let platform = self.instance.catalog.platforms()["tracker"].id;
        Command::Delivered { platform, delivery: callback.id.clone(), lease: *lease, result }
    }

    pub fn take_offers(&mut self) -> Vec<Assignment> {
        let offer =
            |(_, push)| if let Push::Offer { assignment, .. } = push { Some(*assignment) } else { None };
        self.pushes.drain(..).filter_map(offer).collect()
    }
}

fn owner() -> TokenHash {
    TokenHash::of(&Token::new("aho_test"))
}

pub fn change(change: Change) -> Command {
    Command::Owner { token: owner(), member: None, change: Box::new(change) }
}

pub fn failure(rejected: bool) -> Option<Failure> {
    Some(Failure { reason: "test".to_owned(), rejected, retry_after: None, is_ours: false })
}
