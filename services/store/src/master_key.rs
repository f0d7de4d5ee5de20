//! Which master key the database is under, and changing that while it is in use.
//!
//! `master_key_check` has a row for each key that some instance's key may be wrapped with, so a process
//! that lacks one refuses to start. New instances get the key of the row `CURRENT`, not the process's
//! newest: while a new key is being rolled out, some replicas cannot read it yet.

use agenthub_domain::record::InstanceId;

use crate::db::Connection;
use crate::value::values;
use crate::vault::Vault;
use crate::{Error, MasterKey, Result, Store};

const CHECK_PLACE: &str = "master key check";
const KEY_PLACE: &str = "instance key";
const CURRENT: i64 = 1;
const RETIRING: i64 = 2;
/// Instances' commits wait while a batch holds their rows.
const BATCH: usize = 200;

pub(crate) struct MasterKeys {
    newest: Vault,
    old: Option<Vault>,
}

impl MasterKeys {
    pub(crate) fn new(newest: &MasterKey, old: Option<&MasterKey>) -> Self {
        Self { newest: newest.vault(), old: old.map(MasterKey::vault) }
    }

    fn open(&self, place: &str, sealed: &[u8]) -> Result<(&Vault, Vec<u8>)> {
        let mut vaults = std::iter::once(&self.newest).chain(&self.old);
        vaults.find_map(|vault| Some((vault, vault.open(place, sealed)?))).ok_or(Error::WrongMasterKey)
    }

    async fn check(&self, connection: &mut Connection) -> Result<()> {
        let rows = connection.query("SELECT sealed FROM master_key_check", Vec::new()).await?;
        rows.iter().try_for_each(|row| self.open(CHECK_PLACE, row.get(0)?).map(drop))
    }

    pub(crate) fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>> {
        Ok(self.open(KEY_PLACE, wrapped)?.1)
    }

    /// Locks the row until the commit, so that a rotation cannot miss the new instance.
    pub(crate) async fn wrap(&self, transaction: &mut Connection, instance_key: &[u8]) -> Result<Vec<u8>> {
        let vault = match lock_current(transaction).await? {
            Some(sealed) => self.open(CHECK_PLACE, &sealed)?.0,
            None => &self.newest,
        };
        Ok(vault.seal(KEY_PLACE, instance_key))
    }
}

async fn lock_current(transaction: &mut Connection) -> Result<Option<Vec<u8>>> {
    let lock = "UPDATE master_key_check SET sealed = sealed WHERE id = $1 RETURNING sealed";
    transaction.query(lock, values![CURRENT]).await?.first().map(|row| row.get(0)).transpose()
}

impl Store {
    /// Binds an empty database to our master key, and refuses one that needs a key that we lack.
    pub async fn check_master_key(&self) -> Result<()> {
        let bind = "INSERT INTO master_key_check (id, sealed) VALUES ($1, $2) ON CONFLICT (id) DO NOTHING";
        self.write(bind, values![CURRENT, self.master.newest.seal(CHECK_PLACE, b"")]).await?;
        self.ping().await
    }

    /// Whether the database answers, and is under keys that we have. A rotation can change that at any time.
    pub async fn ping(&self) -> Result<()> {
        self.master.check(&mut self.db.reader().await?).await
    }

    /// Wraps every instance's key with the newest master key, and counts those that were not. It can be repeated.
    pub async fn rotate_master_key(&self) -> Result<usize> {
        let put = "INSERT INTO master_key_check (id, sealed) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET sealed = excluded.sealed";
        let mut transaction = self.db.begin().await?;
        let current = lock_current(&mut transaction).await?;
        // Success here would tell somebody with a mistyped URL to throw the old key away.
        if current.is_none()
            && transaction.query("SELECT id FROM instances LIMIT 1", Vec::new()).await?.is_empty()
        {
            return Err(Error::Unused);
        }
        if let Some(sealed) = current
            && self.master.newest.open(CHECK_PLACE, &sealed).is_none()
        {
            // An earlier rotation may not have ended, and its row is about to be replaced.
            self.master.check(&mut transaction).await?;
            transaction.query(put, values![RETIRING, sealed]).await?;
            transaction.query(put, values![CURRENT, self.master.newest.seal(CHECK_PLACE, b"")]).await?;
        }
        transaction.commit().await?;

        let (mut after, mut rewrapped) = (Some(InstanceId(0)), 0);
        while let Some(id) = after {
            after = self.rewrap_after(id, &mut rewrapped).await?;
        }
        self.write("DELETE FROM master_key_check WHERE id = $1", values![RETIRING]).await?;
        Ok(rewrapped)
    }

    /// Gives the last instance of the batch, if there was any.
    async fn rewrap_after(&self, after: InstanceId, count: &mut usize) -> Result<Option<InstanceId>> {
        let page = "SELECT id FROM instances WHERE id > $1 ORDER BY id LIMIT $2";
        let mut transaction = self.db.begin().await?;
        let ids = transaction.query(page, values![after, BATCH]).await?;
        let ids = ids.iter().map(|row| row.get(0).map(InstanceId)).collect::<Result<Vec<_>>>()?;
        // In the order of the ids, as hubs lock them.
        let lock = "SELECT t.id, t.wrapped_key FROM {rows} CROSS JOIN instances t
            WHERE t.id = k.column1 AND t.state <> 'erased' ORDER BY t.id {for update}";
        let mut changed = Vec::new();
        for row in transaction.batch(lock, ids.iter().map(|&id| values![id]).collect()).await? {
            let (id, wrapped): (i64, &[u8]) = (row.get(0)?, row.get(1)?);
            if self.master.newest.open(KEY_PLACE, wrapped).is_none() {
                changed.push(values![id, self.master.newest.seal(KEY_PLACE, &self.master.unwrap(wrapped)?)]);
            }
        }
        *count += changed.len();
        transaction
            .batch("UPDATE instances SET wrapped_key = k.column2 FROM {rows} WHERE id = k.column1", changed)
            .await?;
        transaction.commit().await.map(|()| ids.last().copied())
    }
}
