//! A group commit: any number of instances, and one statement for each table that they touch.

pub(crate) mod load;
mod write;
mod writer;

use std::sync::Arc;

use agenthub_domain::record::InstanceId;
use agenthub_domain::rows::Rows;
use agenthub_domain::rules::{Instance, Outcome};

pub use self::writer::Writer;
use crate::db::Connection;
use crate::instances::{Found, Known, Which};
use crate::{Result, Store};

pub struct Transaction {
    store: Store,
    pub(crate) connection: Connection,
    has_written: bool,
    /// Those of the instances asked for that exist, in the order of their ids.
    pub locked: Vec<Locked>,
}

/// An instance whose lock a transaction holds.
pub struct Locked {
    pub id: InstanceId,
    pub instance: Instance,
    pub rows: Rows,
    /// What to write besides the changed rows. `None` until the rules have decided.
    pub outcome: Option<Outcome>,
    known: Arc<Known>,
    /// Changes whenever any of its rows does. Random, so that a restored database cannot reuse one.
    rows_version: i64,
}

impl Store {
    pub async fn begin(&self, instances: &[InstanceId]) -> Result<Transaction> {
        let mut connection = self.db.begin().await?;
        let found = self.find(&mut connection, Which::Locking(instances)).await?;
        let locked = found.into_iter().map(|Found { id, known, instance, rows_version, .. }| Locked {
            id,
            instance,
            rows: Rows::default(),
            outcome: None,
            known,
            rows_version,
        });
        Ok(Transaction { store: self.clone(), connection, has_written: false, locked: locked.collect() })
    }
}

impl Transaction {
    /// After a failure here, the transaction may or may not have committed.
    pub async fn commit(self) -> Result<Vec<Locked>> {
        // Postgres logs a row lock, and would wait for the disk to commit nothing else. Most activities
        // write nothing, and replies queue behind them.
        if self.has_written {
            self.connection.commit().await?
        } else {
            self.connection.roll_back().await?
        }
        for Locked { id, outcome, known, .. } in &self.locked {
            if outcome.as_ref().is_some_and(|outcome| !outcome.catalog_changes.is_empty()) {
                self.store.known.insert(*id, known.clone());
            }
        }
        Ok(self.locked)
    }
}
