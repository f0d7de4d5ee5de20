//! A hub's own series of transactions, each of which begins with the rows that the last left in use.
//!
//! What it keeps never has the last word: it counts only while the instance's `rows_version` is the one that it wrote.

use agenthub_domain::record::InstanceId;
use agenthub_domain::rows::Rows;
use agenthub_domain::rules::Outcome;
use quick_cache::unsync::Cache;

use super::{Locked, Transaction};
use crate::{Error, Result, Store};

const KEPT_BYTES: u64 = 32 << 20;

pub struct Writer {
    store: Store,
    kept: Cache<InstanceId, Box<Kept>, BySize>,
}

struct Kept {
    version: i64,
    rows: Rows,
    bytes: usize,
}

struct BySize;

impl quick_cache::Weighter<InstanceId, Box<Kept>> for BySize {
    fn weight(&self, _: &InstanceId, kept: &Box<Kept>) -> u64 {
        (size_of::<Kept>() + 2 * kept.bytes) as u64
    }
}

impl Store {
    pub fn writer(&self) -> Writer {
        let store = Self { db: self.db.with_one_writer(), ..self.clone() };
        Writer { store, kept: Cache::with_weighter(1024, KEPT_BYTES, BySize) }
    }
}

impl Writer {
    /// The kept rows go into the transaction, and so are lost with one that fails.
    pub async fn begin(&mut self, instances: &[InstanceId]) -> Result<Transaction> {
        let begun = self.store.begin(instances).await;
        // sqlx pings a connection as it takes it back, with no time limit. If the server vanishes just then,
        // the pool never has its one connection again.
        if matches!(begun, Err(Error::Database(sqlx::Error::PoolTimedOut))) {
            self.store.db = self.store.db.with_one_writer();
        }
        let mut transaction = begun?;
        for locked in &mut transaction.locked {
            if let Some((_, kept)) =
                self.kept.remove(&locked.id).filter(|(_, it)| it.version == locked.rows_version)
            {
                locked.rows = kept.rows;
            }
        }
        Ok(transaction)
    }

    pub async fn commit(&mut self, transaction: Transaction) -> Result<Vec<(InstanceId, Option<Outcome>)>> {
        let keep = |Locked { id, rows, rows_version, outcome, .. }| {
            let mut rows = rows.into_those_in_use();
            if let bytes @ 1.. = rows.kept_bytes() {
                self.kept.insert(id, Box::new(Kept { version: rows_version, rows, bytes }));
            }
            (id, outcome)
        };
        Ok(transaction.commit().await?.into_iter().map(keep).collect())
    }
}
