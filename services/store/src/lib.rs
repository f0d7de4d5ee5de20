//! All of AgentHub's SQL, written once for SQLite and Postgres, and encryption at rest.
//!
//! Every write to an instance happens in a [`Transaction`] that holds the lock on that instance's
//! row. Within an instance, transactions are therefore serial, and no rule has to think about races.

mod db;
mod directory;
mod gateways;
mod holds;
mod instances;
mod ledger;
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

use agenthub_domain::record::InstanceId;
use quick_cache::sync::Cache;

pub use crate::db::Location;
pub use crate::directory::Directory;
pub use crate::gateways::GatewayPulse;
pub use crate::holds::Hold;
pub use crate::ledger::{LedgerRow, Search};
pub use crate::tenant::Tenant;
pub use crate::transaction::{Locked, Transaction};
pub use crate::transfer::Page;
pub use crate::vault::MasterKey;

/// For instances' keys and catalogs.
const CACHE_BYTES: u64 = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("database: {0}")]
    Database(#[from] sqlx::Error),
    #[error("cannot migrate the database: {0}")]
    Migrate(#[from] sqlx::migrate::MigrateError),
    #[error("the master key is not the one that this database was created with")]
    WrongMasterKey,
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
    Refused(#[from] agenthub_protocol::problem::Problem),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Clones share the connections and the cache.
#[derive(Clone)]
pub struct Store {
    db: db::Db,
    master: Arc<vault::Vault>,
    known: Arc<Cache<InstanceId, Arc<instances::Known>, instances::BySize>>,
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(location: &Location, master_key: &MasterKey) -> Result<Self> {
        let db = db::Db::connect(location).await?;
        migrate::run(&db).await?;
        Ok(Self {
            db,
            master: Arc::new(master_key.vault()),
            known: Arc::new(Cache::with_weighter(1024, CACHE_BYTES, instances::BySize)),
        })
    }

    pub async fn ping(&self) -> Result<()> {
        self.db.reader().await?.query("SELECT 1", Vec::new()).await.map(drop)
    }

    pub async fn close(&self) {
        self.db.close().await;
    }
}
