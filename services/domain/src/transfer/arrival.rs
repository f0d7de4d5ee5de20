//! Rows that come from another hub. The owner can write anything into them, so none is taken at its word
//! where that could reach another instance, stall a commit, or get round the plan.

use std::hash::Hash;
use std::sync::Arc;

use agenthub_protocol::callback::Callback;
use agenthub_protocol::id::{DeliveryId, EventId, RunId};
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{PlatformSpec, RunState};
use agenthub_protocol::problem::Problem;
use agenthub_protocol::tenancy::Plan;
use agenthub_protocol::transfer::Contents;
use agenthub_protocol::{json, limits};

use crate::catalog::{Catalog, DaemonId, Entry, PlatformId};
use crate::checks::check_platform;
use crate::record::{
    Connection, Delivery, Input, InputKey, Kept, Link, Pending, Receipt, ReceiptKey, Run, Schedule, Session,
    SessionKey, Thread, ThreadKey,
};
use crate::routing::RuleBook;
use crate::rows::{Rows, Table};
use crate::rules::MAX_SCHEDULES;
use crate::tenancy::check_limit;
use crate::time::Millis;

/// Well above what the rules ever make.
const MOST_INPUTS: u32 = 1 << 16;
const MOST_TEXT: usize = 16 << 20;
/// A plan counts text and the ledger. The other rows of a real instance take a few times that.
const ALL_BYTES_PER_STORED: i64 = 8;

/// What rows add to an instance's counters.
#[derive(Debug, Default, Clone, Copy)]
pub struct Weight {
    pub waiting_runs: i64,
    pub stored_bytes: i64,
    /// Text that has come, less the text that runs and deliveries say they have.
    pub undeclared_bytes: i64,
}

pub trait Portable<Key> {
    /// Makes it fit for this hub, and says whether it is.
    fn adopt(&mut self, _key: &Key, _now: Millis) -> bool {
        true
    }

    fn weight(&self) -> Weight {
        Weight::default()
    }
}

fn stored(bytes: usize) -> Weight {
    Weight { stored_bytes: bytes as i64, ..Weight::default() }
}

fn declared(bytes: usize) -> Weight {
    Weight { undeclared_bytes: -(bytes as i64), ..stored(bytes) }
}

fn undeclared(bytes: usize) -> Weight {
    Weight { undeclared_bytes: bytes as i64, ..Weight::default() }
}

impl Portable<ThreadKey> for Thread {}
impl Portable<ReceiptKey> for Receipt {}
impl Portable<SessionKey> for Session {}

impl Portable<PlatformId> for Connection {
    fn adopt(&mut self, _: &PlatformId, _: Millis) -> bool {
        json::encode(self).len() <= limits::BODY
    }
}

impl Portable<RunId> for Run {
    fn adopt(&mut self, id: &RunId, now: Millis) -> bool {
        // A timer that was brought forward is in no record, so every open run is looked at again.
        self.due_at = if self.ended_at.is_none() {
            Some(now)
        } else {
            self.due_at.or((!self.text_erased).then_some(now))
        };
        self.id == *id
            && self.inputs <= MOST_INPUTS
            && self.input_bytes <= MOST_TEXT
            && self.questions.iter().all(|asked| asked.answer.end <= MOST_INPUTS)
    }

    fn weight(&self) -> Weight {
        Weight { waiting_runs: (self.state == RunState::Queued).into(), ..declared(self.input_bytes) }
    }
}

impl Portable<InputKey> for Arc<Input> {
    fn weight(&self) -> Weight {
        undeclared(self.bytes())
    }
}

impl Portable<DaemonId> for Link {
    fn adopt(&mut self, _: &DaemonId, now: Millis) -> bool {
        // On this hub, that socket would be somebody else's.
        (self.socket, self.opened_at, self.since) = (None, Millis(0), now);
        self.slots <= limits::SLOTS
            && (self.commands_held..=2 * limits::SLOTS as usize).contains(&self.held.len())
    }
}

impl Portable<DeliveryId> for Delivery {
    fn adopt(&mut self, id: &DeliveryId, _: Millis) -> bool {
        self.id == *id && self.text_bytes <= MOST_TEXT
    }

    fn weight(&self) -> Weight {
        declared(self.text_bytes)
    }
}

impl Portable<DeliveryId> for Arc<Callback> {
    fn adopt(&mut self, id: &DeliveryId, _: Millis) -> bool {
        // It must fit in a message to a courier, whose link other instances share.
        self.id == *id && self.payload().len() <= limits::FRAME
    }

    fn weight(&self) -> Weight {
        undeclared(self.body.content_bytes())
    }
}

impl Portable<Name> for Schedule {
    fn adopt(&mut self, name: &Name, _: Millis) -> bool {
        self.name == *name && self.text.len() <= limits::SCHEDULE_TEXT
    }

    fn weight(&self) -> Weight {
        stored(self.text.len())
    }
}

impl Portable<EventId> for Kept {
    fn adopt(&mut self, id: &EventId, now: Millis) -> bool {
        (self.bytes, self.due_at) = (json::encode(&self.event).len(), self.due_at.or(Some(now)));
        self.id == *id
    }

    fn weight(&self) -> Weight {
        stored(self.bytes)
    }
}

impl Portable<Name> for Pending {
    fn adopt(&mut self, code: &Name, _: Millis) -> bool {
        self.bytes = self.deed.bytes();
        self.code == *code && self.bytes <= limits::FRAME
    }

    fn weight(&self) -> Weight {
        stored(self.bytes)
    }
}

/// Checks a piece of the catalog as if the owner had just sent it. Rules can take a second.
pub fn check_entry(key: &str, entry: &Entry) -> Result<(), Problem> {
    let limit = 2 * if matches!(entry, Entry::Rules(_)) { limits::RULES_BODY } else { limits::OWNER_BODY };
    if json::encode(entry).len() > limit {
        return Err(Problem::too_large(key, limit));
    }
    match entry {
        _ if entry.key() != key || !Entry::is_copied(key) => {
            Err(Problem::invalid(key, "is not what its key says"))
        }
        Entry::Platform(platform) => check_platform(&platform.spec),
        Entry::Rules(book) => RuleBook::new(book.rules().to_vec()).map(drop),
        _ => Ok(()),
    }
}

/// How far the changed rows move the counters. It reads the rows that they replace, so call it again if any was missed.
pub fn weigh(rows: &Rows) -> Weight {
    fn add<K: Clone + Eq + Hash, V: Clone + Portable<K>>(sum: &mut Weight, table: &Table<K, V>) {
        for (key, change) in table.changes() {
            for (sign, row) in [(1, change.row.as_deref()), (-1, table.as_stored(key))] {
                let Weight { waiting_runs, stored_bytes, undeclared_bytes } =
                    row.map(V::weight).unwrap_or_default();
                sum.waiting_runs += sign * waiting_runs;
                sum.stored_bytes += sign * stored_bytes;
                sum.undeclared_bytes += sign * undeclared_bytes;
            }
        }
    }
    let mut sum = Weight::default();
    add(&mut sum, &rows.runs);
    add(&mut sum, &rows.inputs);
    add(&mut sum, &rows.deliveries);
    add(&mut sum, &rows.callbacks);
    add(&mut sum, &rows.schedules);
    add(&mut sum, &rows.kept_events);
    add(&mut sum, &rows.approvals);
    sum
}

/// As far as the catalog and the counters tell.
pub fn contents_of(catalog: &Catalog, waiting_runs: i64, stored_bytes: i64) -> Contents {
    let called = catalog.platforms().values().filter(|platform| !platform.spec.pull);
    let url_of = |it: &PlatformSpec| it.callback.clone().or_else(|| it.connector.as_ref()?.api_url.clone());
    Contents {
        format: agenthub_protocol::transfer::FORMAT,
        platforms: catalog.platforms().len() as i64,
        daemons: catalog.daemons().len() as i64,
        agents: catalog.agents().len() as i64,
        waiting_runs,
        stored_bytes,
        callbacks: called.filter_map(|it| Some((it.name.clone(), url_of(&it.spec)?))).collect(),
        ..Contents::default()
    }
}

/// Each way in which an instance would be too much for a plan. `all_bytes` is that of its pages.
pub fn excesses(plan: &Plan, contents: &Contents, all_bytes: i64) -> Vec<Problem> {
    let schedules = contents.rows.get("schedules").copied().unwrap_or(0);
    let checks = [
        check_limit("platforms", plan.platforms, contents.platforms),
        check_limit("daemons", plan.daemons, contents.daemons),
        check_limit("agents", plan.agents, contents.agents),
        check_limit("waiting runs", plan.waiting_runs, contents.waiting_runs),
        check_limit(
            "bytes of storage",
            plan.storage_bytes,
            contents.stored_bytes.max(all_bytes / ALL_BYTES_PER_STORED),
        ),
        check_limit("schedules", Some(MAX_SCHEDULES as u64), schedules),
    ];
    checks.into_iter().filter_map(Result::err).collect()
}
