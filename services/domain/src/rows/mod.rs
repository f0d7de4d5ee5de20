//! The rows of one instance that one transaction has loaded, and its changes to them.
//!
//! Rules read rows as if all were in memory. Reading one that is not loaded gives `None` and notes
//! the key. The store then loads everything that the whole batch missed, with one query a table, and
//! the rules run again from the start. Only a pass that missed nothing counts, so a rule cannot act
//! on a row that it forgot to load, and needs no list of what it will read.

mod table;

use std::sync::Arc;

use agenthub_protocol::callback::Callback;
use agenthub_protocol::id::{DeliveryId, EventId, RunId};
use agenthub_protocol::name::Name;
use agenthub_protocol::transfer::Spooled;

use self::table::AnyTable;
pub use self::table::{Change, Table};
use crate::catalog::{DaemonId, PlatformId};
use crate::record::{
    Connection, Delivery, DeliveryStage, Input, InputKey, Kept, Link, Listed, Pending, Queue, Receipt,
    ReceiptKey, Run, Schedule, Session, SessionKey, Thread, ThreadKey,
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

    /// After a commit: only the rows of work that is under way, which a later commit is sure to read. None of
    /// them holds text.
    pub fn into_those_in_use(self) -> Self {
        Self {
            runs: self.runs.keeping(|it| it.holder().is_some()),
            sessions: self.sessions.keeping(|it| !it.runs.is_empty()),
            threads: self.threads.keeping(|it| !(it.open.is_empty() && it.outbox.is_empty())),
            deliveries: self.deliveries.keeping(|it| matches!(it.stage, DeliveryStage::LeasedUntil(_))),
            links: self.links.keeping(|it| it.socket.is_some()),
            ..Self::default()
        }
    }

    /// At most what the kept rows take as JSON.
    pub fn kept_bytes(&mut self) -> usize {
        self.tables().into_iter().map(|table| table.kept_bytes()).sum()
    }

    pub fn changed_any(&mut self) -> bool {
        self.tables().into_iter().any(|table| table.changed_any())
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
