//! Instances, and the cache of their keys and catalogs.
//!
//! The cache never has the last word: each use compares its version with the instance's row.

use std::collections::HashMap;
use std::sync::Arc;

use agenthub_domain::catalog::{Catalog, Entry};
use agenthub_domain::credential::{Rotating, TokenHash};
use agenthub_domain::keys::{self, Keys};
use agenthub_domain::ledger::Head;
use agenthub_domain::record::InstanceId;
use agenthub_domain::rules::Instance;
use agenthub_domain::tenancy::Standing;
use agenthub_domain::time::Millis;
use agenthub_domain::transfer::Transfer;
use agenthub_protocol::json;
use agenthub_protocol::tenancy::InstanceName;

use crate::db::{Connection, Row};
use crate::tables::parse;
use crate::value::{Value, values};
use crate::vault::Vault;
use crate::{Error, Result, Store};

const SELECT: &str =
    "SELECT t.id, t.wrapped_key, t.catalog_version, t.ledger_seq, t.ledger_hash, t.name, t.state,
        t.waiting_runs, t.stored_bytes, (SELECT doc FROM plans WHERE name = t.plan), t.transfer, t.rows_version
    FROM {rows} CROSS JOIN instances t WHERE t.state <> 'erased' AND";
pub(crate) const PUT_ENTRIES: &str = "INSERT INTO catalog (instance, entry, doc) SELECT * FROM {rows}
    WHERE column1 IS NOT NULL ON CONFLICT (instance, entry) DO UPDATE SET doc = excluded.doc";

const TRANSIT_PLACE: &str = "transit";

#[derive(Clone)]
pub(crate) struct Known {
    pub vault: Vault,
    own_keys: Arc<Keys>,
    pub identity: String,
    /// Random rather than counted, so that a restored database cannot reuse one.
    pub version: i64,
    pub catalog: Arc<Catalog>,
    /// Of the catalog as stored, and of every entry written since it was read.
    pub bytes: usize,
}

#[derive(Clone)]
pub(crate) struct BySize;

impl quick_cache::Weighter<InstanceId, Arc<Known>> for BySize {
    fn weight(&self, _: &InstanceId, known: &Arc<Known>) -> u64 {
        // Roughly what the keys and the parsed entries take.
        2048 + 3 * known.bytes as u64
    }
}

/// An instance's row, with its current catalog.
pub(crate) struct Found {
    pub id: InstanceId,
    pub name: String,
    pub known: Arc<Known>,
    pub instance: Instance,
    pub rows_version: i64,
}

pub(crate) enum Which<'a> {
    Ids(&'a [InstanceId]),
    /// Locks are taken in the order of the ids, so that two hubs cannot deadlock.
    Locking(&'a [InstanceId]),
    Names(&'a [&'a str]),
}

impl Known {
    fn new(instance_key: &[u8], version: i64) -> Self {
        let vault = Vault::new(keys::derive(instance_key, "seal"));
        Self {
            vault,
            own_keys: Arc::new(Keys::new(instance_key)),
            identity: hex::encode(&keys::derive(instance_key, "identity")[..16]),
            version,
            catalog: Arc::default(),
            bytes: 0,
        }
    }

    fn keys(&self) -> Arc<Keys> {
        self.catalog.keys().unwrap_or(&self.own_keys).clone()
    }

    pub(crate) fn with_catalog(&self, catalog: Arc<Catalog>, more_bytes: usize) -> Self {
        Self { version: rand::random(), bytes: self.bytes + more_bytes, catalog, ..self.clone() }
    }

    fn open_transfer(&self, sealed: Option<&[u8]>) -> Result<Option<Arc<Transfer>>> {
        let Some(sealed) = sealed.filter(|it| !it.is_empty()) else { return Ok(None) };
        parse(
            "instances",
            &self.vault.open(crate::transfer::PLACE, sealed).ok_or(Error::Corrupt("instances"))?,
        )
    }

    pub(crate) fn entry_row(&self, instance: InstanceId, entry: &Entry) -> Vec<Value> {
        let key = entry.key();
        let sealed = self.vault.seal(&key, json::encode(entry).as_bytes());
        values![instance, key, sealed]
    }

    fn open_entry(&self, key: &str, sealed: &[u8]) -> Option<Entry> {
        parse("catalog", &self.vault.open(key, sealed)?).ok()
    }
}

impl Store {
    /// Creates a self-hosted hub's instance, which has no limits.
    pub async fn create_instance(&self, name: &str, owner: TokenHash) -> Result<InstanceId> {
        let name = name.parse().map_err(|_| Error::NoInstance)?;
        let mut transaction = self.db.begin().await?;
        let id = self.insert_instance(&mut transaction, &name, "unlimited", owner, crate::now()).await?;
        transaction.commit().await?;
        id.ok_or(Error::NoInstance)
    }

    /// `None` if the name is taken.
    pub(crate) async fn insert_instance(
        &self,
        transaction: &mut Connection,
        name: &InstanceName,
        plan: &str,
        owner: TokenHash,
        now: Millis,
    ) -> Result<Option<InstanceId>> {
        // 47 bits: SQLite stores them in six bytes, and a collision only fails the insert.
        let id = InstanceId(rand::random_range(1..1 << 47));
        let key: [u8; 32] = rand::random();
        let known = Known::new(&key, rand::random());
        let insert = "INSERT INTO instances (id, name, wrapped_key, catalog_version, ledger_hash, state, plan, created_at)
            VALUES ($1, $2, $3, $4, $5, 'active', $6, $7) ON CONFLICT (name) DO NOTHING RETURNING id";
        let row = values![
            id,
            name.as_str(),
            self.master.wrap(transaction, &key).await?,
            known.version,
            Vec::new(),
            plan,
            now
        ];
        if transaction.query(insert, row).await?.is_empty() {
            return Ok(None);
        }
        transaction
            .batch(PUT_ENTRIES, vec![known.entry_row(id, &Entry::Owner(Rotating::new(owner)))])
            .await?;
        Ok(Some(id))
    }

    /// Makes `owner` the only owner token, at once.
    pub(crate) async fn reset_owner(
        &self,
        transaction: &mut Connection,
        id: InstanceId,
        owner: TokenHash,
    ) -> Result<()> {
        let found = self.find(transaction, Which::Locking(&[id])).await?.pop().ok_or(Error::NoInstance)?;
        transaction
            .batch(PUT_ENTRIES, vec![found.known.entry_row(id, &Entry::Owner(Rotating::new(owner)))])
            .await?;
        let new_version = "UPDATE instances SET catalog_version = $2 WHERE id = $1";
        transaction.query(new_version, values![id, rand::random::<i64>()]).await.map(drop)
    }

    pub async fn instance_named(&self, name: &str) -> Result<Option<InstanceId>> {
        let rows =
            self.db.reader().await?.query("SELECT id FROM instances WHERE name = $1", values![name]).await?;
        rows.first().map(|row| row.get(0).map(InstanceId)).transpose()
    }

    pub async fn keys(&self, instance: InstanceId) -> Result<Arc<Keys>> {
        Ok(self.cached(instance).await?.keys())
    }

    /// Possibly out of date, so only for work that a commit will check.
    pub async fn last_known_catalog(&self, instance: InstanceId) -> Result<Arc<Catalog>> {
        Ok(self.cached(instance).await?.catalog.clone())
    }

    /// Its catalog may be out of date. Its keys change only while that is empty, with an import.
    pub(crate) async fn cached(&self, instance: InstanceId) -> Result<Arc<Known>> {
        match self.known.get(&instance).filter(|known| !known.catalog.is_empty()) {
            Some(known) => Ok(known),
            None => self.current(instance).await,
        }
    }

    pub(crate) async fn current(&self, instance: InstanceId) -> Result<Arc<Known>> {
        let mut found = self.find(&mut self.db.reader().await?, Which::Ids(&[instance])).await?;
        found.pop().map(|found| found.known).ok_or(Error::NoInstance)
    }

    /// Those instances that exist, in the order of their ids.
    pub(crate) async fn find(&self, connection: &mut Connection, which: Which<'_>) -> Result<Vec<Found>> {
        let by_id = |ids: &[InstanceId]| ids.iter().map(|&id| values![id]).collect();
        let (condition, keys) = match which {
            Which::Ids(ids) => ("t.id = k.column1 ORDER BY t.id", by_id(ids)),
            Which::Locking(ids) => ("t.id = k.column1 ORDER BY t.id {for update}", by_id(ids)),
            Which::Names(names) => {
                ("t.name = k.column1 ORDER BY t.id", names.iter().map(|&name| values![name]).collect())
            }
        };
        let rows = connection.batch(&format!("{SELECT} {condition}"), keys).await?;
        let mut known = HashMap::new();
        let mut stale = HashMap::new();
        for row in &rows {
            let (id, version) = (InstanceId(row.get(0)?), row.get(2)?);
            if let Some(cached) = self.known.get(&id).filter(|cached| cached.version == version) {
                known.insert(id, cached);
            } else {
                let key = self.master.unwrap(row.get(1)?)?;
                stale.insert(id, Known::new(&key, version));
            }
        }
        load_catalogs(connection, &mut stale).await?;
        for (id, loaded) in stale {
            let loaded = Arc::new(loaded);
            self.known.insert(id, loaded.clone());
            known.insert(id, loaded);
        }
        let complete = |row: &Row| {
            let id = InstanceId(row.get(0)?);
            let known = known.remove(&id).ok_or(Error::NoInstance)?;
            let standing = Standing {
                state: row.get::<&str>(6)?.parse().map_err(|_| Error::Corrupt("instances"))?,
                waiting_runs: row.get(7)?,
                stored_bytes: row.get(8)?,
                plan: parse("plans", row.get(9)?)?,
                transfer: known.open_transfer(row.get(10)?)?,
            };
            let ledger = Head { seq: row.get(3)?, hash: row.get(4)? };
            let instance = Instance { keys: known.keys(), catalog: known.catalog.clone(), ledger, standing };
            Ok(Found { id, name: row.get(5)?, known, instance, rows_version: row.get(11)? })
        };
        rows.iter().map(complete).collect()
    }

    /// Encrypts something of an instance that is to pass through another server.
    pub async fn seal_in_transit(&self, instance: InstanceId, plain: &[u8]) -> Result<Vec<u8>> {
        Ok(self.cached(instance).await?.vault.seal(TRANSIT_PLACE, plain))
    }

    pub async fn open_from_transit(&self, instance: InstanceId, sealed: &[u8]) -> Result<Vec<u8>> {
        self.cached(instance).await?.vault.open(TRANSIT_PLACE, sealed).ok_or(Error::Corrupt("the queue"))
    }
}

async fn load_catalogs(
    connection: &mut Connection,
    instances: &mut HashMap<InstanceId, Known>,
) -> Result<()> {
    let sql =
        "SELECT t.instance, t.entry, t.doc FROM {rows} CROSS JOIN catalog t WHERE t.instance = k.column1";
    for row in connection.batch(sql, instances.keys().map(|&id| values![id]).collect()).await? {
        let known = instances.get_mut(&InstanceId(row.get(0)?)).ok_or(Error::NoInstance)?;
        let sealed: &[u8] = row.get(2)?;
        known.bytes += sealed.len();
        let entry = known.open_entry(row.get(1)?, sealed).ok_or(Error::Corrupt("catalog"))?;
        Arc::make_mut(&mut known.catalog).put(entry);
    }
    Ok(())
}
