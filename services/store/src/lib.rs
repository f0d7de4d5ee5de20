//! All of AgentHub's SQL, written once for SQLite and Postgres, and encryption at rest.
//!
//! Every write to an instance happens in a [`Transaction`] that holds the lock on that instance's
//! row. Within an instance, transactions are therefore serial, and no rule has to think about races.

pub mod console;
mod db;
mod directory;
mod gateways;
mod holds;
mod instances;
mod ledger;
mod master_key;
mod migrate;
pub mod provider;
mod tables;
mod tenant;
mod timers;
mod transaction;
mod transfer;
mod value;
mod vault;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::SystemTime;

use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;
use agenthub_protocol::problem::Problem;
use quick_cache::sync::Cache;

pub use crate::db::Location;
pub use crate::directory::Directory;
pub use crate::gateways::GatewayPulse;
pub use crate::holds::Hold;
pub use crate::ledger::{LedgerRow, Search};
pub use crate::tenant::Tenant;
pub use crate::transaction::{Locked, Transaction, Writer};
pub use crate::transfer::Page;
pub use crate::vault::MasterKey;

/// For instances' keys and catalogs.
const CACHE_BYTES: u64 = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("database: {0}")]
    Database(#[from] sqlx::Error),
    #[error("cannot migrate the database")]
    Migrate(#[from] sqlx::migrate::MigrateError),
    #[error("a later version has changed the database (migration {0}), so this one cannot use it")]
    FromALaterVersion(i64),
    #[error("the master key is not the one that this database is under")]
    WrongMasterKey,
    #[error("no hub has ever used this database")]
    Unused,
    #[error("a master key is 32 bytes in base64")]
    InvalidMasterKey,
    #[error("a stored row of `{0}` cannot be read")]
    Corrupt(&'static str),
    #[error("the database did not answer in time")]
    Timeout,
    #[error("there is no such instance")]
    NoInstance,
    /// For the caller to pass on.
    #[error(transparent)]
    Refused(#[from] Problem),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller is told of a failure.
pub fn unavailable(error: Error) -> Problem {
    match error {
        Error::Refused(problem) => problem,
        Error::NoInstance => Problem::no_instance(),
        error => {
            tracing::error!(%error, "cannot use the database");
            Problem::unavailable()
        }
    }
}

/// The clock, as the store and the rules take it.
pub fn now() -> Millis {
    SystemTime::now().into()
}

/// Clones share the connections and the cache.
#[derive(Clone)]
pub struct Store {
    db: db::Db,
    master: Arc<master_key::MasterKeys>,
    known: Arc<Cache<InstanceId, Arc<instances::Known>, instances::BySize>>,
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(location: &Location, master_key: &MasterKey) -> Result<Self> {
        Self::open_rotating(location, master_key, None).await
    }

    /// The same, for a database that may still be under an `old` key.
    pub async fn open_rotating(
        location: &Location,
        master_key: &MasterKey,
        old: Option<&MasterKey>,
    ) -> Result<Self> {
        let db = db::Db::connect(location).await?;
        migrate::run(&db).await?;
        Ok(Self {
            db,
            master: Arc::new(master_key::MasterKeys::new(master_key, old)),
            known: Arc::new(Cache::with_weighter(1024, CACHE_BYTES, instances::BySize)),
        })
    }

    /// Commits one statement.
    async fn write(&self, sql: &str, parameters: Vec<value::Value>) -> Result<Vec<db::Row>> {
        let mut transaction = self.db.begin().await?;
        let rows = transaction.query(sql, parameters).await?;
        transaction.commit().await.map(|()| rows)
    }

    pub async fn close(&self) {
        self.db.close().await;
    }
}
