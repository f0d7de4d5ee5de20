//! The rows of one instance that one transaction has loaded, and its changes to them.
//!
//! Rules read rows as if all were in memory. Reading one that is not loaded gives `None` and notes
//! the key. The store then loads everything that the whole batch missed, with one query a table, and
//! the rules run again from the start. Only a pass that missed nothing counts, so a rule cannot act
//! on a row that it forgot to load, and needs no list of what it will read.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use agenthub_protocol::callback::Callback;
use agenthub_protocol::id::{DeliveryId, EventId, RunId};
use agenthub_protocol::name::Name;
use agenthub_protocol::transfer::Spooled;

use crate::catalog::{DaemonId, PlatformId};
use crate::record::{
    Connection, Delivery, Input, InputKey, Kept, Link, Listed, Pending, Queue, Receipt, ReceiptKey, Run,
    Schedule, Session, SessionKey, Thread, ThreadKey,
};

#[derive(Debug, Default)]
pub struct Rows {
    pub threads: Table<ThreadKey, Thread>,
    pub receipts: Table<ReceiptKey, Receipt>,
    pub sessions: Table<SessionKey, Session>,
    pub runs: Table<RunId, Run>,
    pub inputs: Table<InputKey, Arc<Input>>,
    pub links: Table<DaemonId, Link>,
    pub deliveries: Table<DeliveryId, Delivery>,
    pub callbacks: Table<DeliveryId, Arc<Callback>>,
    pub schedules: Table<Name, Schedule>,
    pub kept_events: Table<EventId, Kept>,
    pub approvals: Table<Name, Pending>,
    pub connections: Table<PlatformId, Connection>,
    pub spool: Table<i64, Spooled>,
    /// Every schedule, as stored.
    pub timetable: Table<(), Vec<Listed>>,
    /// The oldest runs of a queue, as stored.
    pub queued: Table<Front<Queue>, Vec<RunId>>,
    /// The longest-due deliveries of a platform, as stored.
    pub due: Table<Front<PlatformId>, Vec<DeliveryId>>,
    /// Its oldest that wait to be pulled, as stored.
    pub pullable: Table<Front<PlatformId>, Vec<DeliveryId>>,
}

impl Rows {
    fn tables(&mut self) -> [&mut dyn AnyTable; 17] {
        let Self {
            threads,
            receipts,
            sessions,
            runs,
            inputs,
            links,
            deliveries,
            callbacks,
            schedules,
            kept_events,
            approvals,
            connections,
            spool,
            timetable,
            queued,
            due,
            pullable,
        } = self;
        [
            threads,
            receipts,
            sessions,
            runs,
            inputs,
            links,
            deliveries,
            callbacks,
            schedules,
            kept_events,
            approvals,
            connections,
            spool,
            timetable,
            queued,
            due,
            pullable,
        ]
    }

    pub(crate) fn forget_changes(&mut self) {
        self.tables().into_iter().for_each(AnyTable::forget_changes);
    }

    /// Takes every row that was missed to be absent, as on an instance where nothing has happened.
    pub(crate) fn assume_absent(&mut self) {
        self.tables().into_iter().for_each(AnyTable::assume_absent);
    }

    pub(crate) fn missed_any(&mut self) -> bool {
        self.tables().into_iter().any(AnyTable::missed_any)
    }
}

/// The first `limit` rows of a waiting line.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Front<L> {
    pub line: L,
    pub limit: usize,
}

impl<L> Front<L> {
    /// Limits are rounded up, so that the passes of a batch and its daemons can share a query.
    pub fn at_least(wanted: usize, line: L) -> Self {
        Self { line, limit: wanted.max(4).next_power_of_two() }
    }
}

#[derive(Debug)]
pub struct Table<K, V> {
    /// `None` is a key known to have no row.
    stored: HashMap<K, Option<V>>,
    /// `None` is a deletion.
    changed: HashMap<K, Option<V>>,
    missed: RefCell<HashSet<K>>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { stored: HashMap::new(), changed: HashMap::new(), missed: RefCell::default() }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Table<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        let known = self.changed.get(key).or_else(|| self.stored.get(key));
        if known.is_none() {
            self.missed.borrow_mut().insert(key.clone());
        }
        known?.as_ref()
    }

    /// Like [`Self::get`], but without this transaction's change.
    pub(crate) fn as_stored(&self, key: &K) -> Option<&V> {
        if !self.stored.contains_key(key) {
            self.missed.borrow_mut().insert(key.clone());
        }
        self.stored.get(key)?.as_ref()
    }

    /// Like [`Self::get`], but a row that is not loaded is not asked for.
    pub(crate) fn peek(&self, key: &K) -> Option<&V> {
        self.changed.get(key).or_else(|| self.stored.get(key))?.as_ref()
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        if !self.changed.contains_key(key) {
            self.put(key.clone(), self.get(key)?.clone());
        }
        self.changed.get_mut(key)?.as_mut()
    }

    pub(crate) fn get_or_put(&mut self, key: &K, new: impl FnOnce() -> V) -> &mut V {
        self.get_mut(key);
        self.changed.entry(key.clone()).or_default().get_or_insert_with(new)
    }

    pub fn put(&mut self, key: K, row: V) {
        self.changed.insert(key, Some(row));
    }

    pub fn delete(&mut self, key: K) {
        self.changed.insert(key, None);
    }

    pub(crate) fn is_changed(&self, key: &K) -> bool {
        self.changed.contains_key(key)
    }

    /// The keys to load. Each counts as having no row until [`Self::loaded`] gives it one.
    pub fn take_missed(&mut self) -> Vec<K> {
        let missed = self.missed.get_mut().drain().filter(|key| !self.stored.contains_key(key));
        let missed: Vec<K> = missed.collect();
        self.stored.extend(missed.iter().map(|key| (key.clone(), None)));
        missed
    }

    pub fn loaded(&mut self, key: K, row: V) {
        self.stored.insert(key, Some(row));
    }

    /// Rows to write, with `None` for one to delete.
    pub fn changes(&self) -> impl Iterator<Item = (&K, Option<&V>)> {
        self.changed.iter().map(|(key, row)| (key, row.as_ref()))
    }
}

trait AnyTable {
    fn forget_changes(&mut self);
    fn assume_absent(&mut self);
    fn missed_any(&mut self) -> bool;
}

impl<K: Clone + Eq + Hash, V: Clone> AnyTable for Table<K, V> {
    fn assume_absent(&mut self) {
        self.take_missed();
    }

    fn forget_changes(&mut self) {
        self.changed.clear();
    }

    fn missed_any(&mut self) -> bool {
        !self.missed.get_mut().is_empty()
    }
}
