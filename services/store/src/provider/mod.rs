//! What a provider does across instances, and the housekeeping that follows from it.
//!
//! Locks are taken in one order, so none of this can deadlock with a hub's commit: the master key's row or a plan, then
//! instances by id, then the head of the audit trail.
//!
//! A page within one day, state or plan is spelled `(a, b) > ($1, $2) AND a <= $1 ORDER BY a, b`. Given
//! `a = $1`, Postgres walks an index on `b` alone once it has statistics, and so reads every other `a`.

mod accounts;
mod audit;
mod billing;
mod erasure;
mod plans;
mod retention;
mod usage;

use std::str::FromStr;

use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;
use agenthub_protocol::problem::Problem;

pub use self::accounts::{Account, AccountChange, NewAccount};
pub use self::billing::Announcement;
pub(crate) use self::erasure::delete_rows;
pub use self::usage::{UsageCursor, UsageReport};
use crate::db::Row;
use crate::value::values;
use crate::{Error, Result, Store};

/// Why a provider's call changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error(transparent)]
    Store(#[from] Error),
}

impl Store {
    /// Runs a query for the ids of instances, whose parameters are the time and the limit.
    pub(crate) async fn due_instances(
        &self,
        sql: &str,
        now: Millis,
        limit: usize,
    ) -> Result<Vec<InstanceId>> {
        let rows = self.db.reader().await?.query(sql, values![now, limit]).await?;
        rows.iter().map(|row| row.get(0).map(InstanceId)).collect()
    }
}

pub(crate) fn parsed<T: FromStr>(table: &'static str, row: &Row, column: usize) -> Result<T> {
    row.get::<&str>(column)?.parse().map_err(|_| Error::Corrupt(table))
}
