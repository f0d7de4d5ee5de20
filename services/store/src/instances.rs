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
use agenthub_protocol::json;

use crate::db::{Connection, Row};
use crate::value::{Value, values};
use crate::vault::Vault;
use crate::{Error, Result, Store};

const SELECT: &str = "SELECT t.id, t.wrapped_key, t.catalog_version, t.ledger_seq, t.ledger_hash
    FROM {rows} CROSS JOIN instances t WHERE t.id = k.column1 ORDER BY t.id";
pub(crate) const PUT_ENTRIES: &str = "INSERT INTO catalog (instance, entry, doc) SELECT * FROM {rows}
    WHERE column1 IS NOT NULL ON CONFLICT (instance, entry) DO UPDATE SET doc = excluded.doc";
const KEY_PLACE: &str = "instance key";

#[derive(Clone)]
pub(crate) struct Known {
    pub vault: Vault,
    pub keys: Arc<Keys>,
    /// Random rather than counted, so that a restored database cannot reuse one.
    pub version: i64,
    pub catalog: Arc<Catalog>,
}

impl Known {
    fn new(instance_key: &[u8], version: i64) -> Self {
        let vault = Vault::new(keys::derive(instance_key, "seal"));
        Self { vault, keys: Arc::new(Keys::new(instance_key)), version, catalog: Arc::default() }
    }

    pub(crate) fn entry_row(&self, instance: InstanceId, entry: &Entry) -> Vec<Value> {
        let key = entry.key();
        let sealed = self.vault.seal(&key, json::encode(entry).as_bytes());
        values![instance, key, sealed]
    }

    fn open_entry(&self, key: &str, sealed: &[u8]) -> Option<Entry> {
        serde_json::from_slice(&self.vault.open(key, sealed)?).ok()
    }
}

impl Store {
    pub async fn create_instance(&self, name: &str, owner: TokenHash) -> Result<InstanceId> {
        // 47 bits: SQLite stores them in six bytes, and a collision only fails the insert.
        let id = InstanceId(rand::random_range(1..1 << 47));
        let key: [u8; 32] = rand::random();
        let known = Known::new(&key, rand::random());
        let mut transaction = self.db.begin().await?;
        let insert = "INSERT INTO instances (id, name, wrapped_key, catalog_version, ledger_seq, ledger_hash)
            VALUES ($1, $2, $3, $4, 0, $5)";
        transaction
            .query(insert, values![id, name, self.master.seal(KEY_PLACE, &key), known.version, Vec::new()])
            .await?;
        transaction
            .batch(PUT_ENTRIES, vec![known.entry_row(id, &Entry::Owner(Rotating::new(owner)))])
            .await?;
        transaction.commit().await?;
        Ok(id)
    }

    pub async fn instance_named(&self, name: &str) -> Result<Option<InstanceId>> {
        let rows =
            self.db.reader().await?.query("SELECT id FROM instances WHERE name = $1", values![name]).await?;
        rows.first().map(|row| row.get(0).map(InstanceId)).transpose()
    }

    /// An instance's keys never change, so the cache is enough.
    pub async fn keys(&self, instance: InstanceId) -> Result<Arc<Keys>> {
        match self.known.get(&instance) {
            Some(known) => Ok(known.keys.clone()),
            None => Ok(self.current(instance).await?.keys.clone()),
        }
    }

    pub(crate) async fn current(&self, instance: InstanceId) -> Result<Arc<Known>> {
        let found = self.find(&mut self.db.reader().await?, &[instance], false).await?;
        found.into_iter().next().map(|(_, known, _)| known).ok_or(Error::NoInstance)
    }

    /// Those of `ids` that exist, with current catalogs. Locks are taken in the order of the ids,
    /// so that two hubs cannot deadlock.
    pub(crate) async fn find(
        &self,
        connection: &mut Connection,
        ids: &[InstanceId],
        lock: bool,
    ) -> Result<Vec<(InstanceId, Arc<Known>, Head)>> {
        let sql = if lock { &format!("{SELECT} {{for update}}") } else { SELECT };
        let rows = connection.batch(sql, ids.iter().map(|&id| values![id]).collect()).await?;
        let mut known = HashMap::new();
        let mut stale = HashMap::new();
        for row in &rows {
            let (id, version) = (InstanceId(row.get(0)?), row.get(2)?);
            if let Some(cached) = self.known.get(&id).filter(|cached| cached.version == version) {
                known.insert(id, cached);
            } else {
                let key = self.master.open(KEY_PLACE, row.get(1)?).ok_or(Error::WrongMasterKey)?;
                stale.insert(id, Known::new(&key, version));
            }
        }
        load_catalogs(connection, &mut stale).await?;
        for (id, loaded) in stale {
            let loaded = Arc::new(loaded);
            self.known.insert(id, loaded.clone());
            known.insert(id, loaded);
        }
        let with_head = |row: &Row| {
            let id = InstanceId(row.get(0)?);
            Ok((
                id,
                known.remove(&id).ok_or(Error::NoInstance)?,
                Head { seq: row.get(3)?, hash: row.get(4)? },
            ))
        };
        rows.iter().map(with_head).collect()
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
        let entry = known.open_entry(row.get(1)?, row.get(2)?).ok_or(Error::Corrupt("catalog"))?;
        Arc::make_mut(&mut known.catalog).put(entry);
    }
    Ok(())
}
