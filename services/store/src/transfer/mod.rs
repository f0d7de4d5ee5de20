//! An instance's rows on their way out and in. `agenthub_domain::transfer` has the idea.
//!
//! A page is one line of JSON. Each of its rows is `[table, key, record]`, with the record as it is stored
//! but not encrypted, or null for one that is gone. Taking every page in order leaves the same rows.

mod read;
mod spool;
mod tidy;
mod write;

use std::collections::BTreeMap;

use agenthub_domain::record::{
    Delivery, Input, InstanceId, Kept, Link, Pending, Receipt, Run, Schedule, Session, Thread,
};
use agenthub_domain::rows::Rows;
use agenthub_domain::time::Millis;
use agenthub_domain::transfer::Transfer;
use agenthub_domain::transfer::arrival::Portable;
use agenthub_protocol::callback::Callback;
use agenthub_protocol::json;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

pub use self::write::Page;
use crate::db::Connection;
use crate::instances::{Found, Which};
use crate::tables::{Stored, parse};
use crate::value::{Value, values};
use crate::vault::Vault;
use crate::{Error, Result, Store, Tenant};

pub(crate) const PLACE: &str = "transfer";
const CATALOG: &str = "catalog";
const LEDGER: &str = "ledger";

/// A table that is copied, apart from the type of its records.
pub(crate) struct Copied {
    pub name: &'static str,
    pub key: &'static [&'static str],
    /// What a record is sealed under, if it is.
    place: fn(&Json) -> Result<Option<String>>,
    changed_keys: fn(&mut Rows) -> Vec<Json>,
    /// Puts a row from a page among the changes. `None` if it is not a sound one.
    adopt: fn(&mut Rows, &str, Option<&str>, Millis) -> Option<()>,
}

const fn copied<R: Stored<Key: DeserializeOwned> + Portable<R::Key>>() -> Copied {
    Copied {
        name: R::TABLE,
        key: R::KEY,
        place: |key| {
            Ok(R::sealed_as(&serde_json::from_value(key.clone()).map_err(|_| Error::Corrupt(R::TABLE))?))
        },
        changed_keys: |rows| R::table(rows).changes().map(|(key, _)| key_as_json(R::key(key))).collect(),
        adopt: |rows, key, record, now| {
            let key = serde_json::from_str(key).ok()?;
            let Some(record) = record else {
                R::table(rows).delete(key);
                return Some(());
            };
            let mut record: R = parse(R::TABLE, record.as_bytes()).ok()?;
            record.adopt(&key, now).then(|| R::table(rows).put(key, record))
        },
    }
}

/// The catalog is first, so that an instance that is too much for the target's plan is refused at once.
/// Those with timers follow, so that erasing in this order stops the timers early.
pub(crate) const TABLES: [Copied; 13] = [
    Copied {
        name: CATALOG,
        key: &["entry"],
        place: |key| Ok(key.as_str().map(str::to_owned)),
        changed_keys: |_| Vec::new(),
        adopt: |_, _, _, _| None,
    },
    copied::<Link>(),
    copied::<Delivery>(),
    copied::<Run>(),
    copied::<Schedule>(),
    copied::<Pending>(),
    copied::<Kept>(),
    copied::<std::sync::Arc<Input>>(),
    copied::<std::sync::Arc<Callback>>(),
    copied::<Session>(),
    copied::<Thread>(),
    copied::<Receipt>(),
    copied::<agenthub_domain::record::Connection>(),
];

/// A key of one column is its value, and of several an array, which is also how serde reads the key's type.
fn key_as_json(columns: Vec<Value>) -> Json {
    let as_json = |value| match value {
        Value::Int(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Blob(_) => Json::Null,
    };
    match <[Json; 1]>::try_from(Vec::from_iter(columns.into_iter().map(as_json))) {
        Ok([only]) => only,
        Err(several) => several.into(),
    }
}

/// The table and the key of each row that a transaction changes.
pub(crate) fn changed_keys<'a>(
    rows: &mut Rows,
    entries: impl Iterator<Item = &'a String>,
) -> Vec<(&'static str, Json)> {
    let mut keys: Vec<_> = entries.map(|key| (CATALOG, Json::from(key.as_str()))).collect();
    for table in &TABLES {
        keys.extend((table.changed_keys)(rows).into_iter().map(|key| (table.name, key)));
    }
    keys
}

pub(crate) async fn save(
    connection: &mut Connection,
    id: InstanceId,
    vault: &Vault,
    transfer: &Transfer,
    due_at: Option<Millis>,
) -> Result<()> {
    let sealed =
        if transfer.is_over() { Vec::new() } else { vault.seal(PLACE, json::encode(transfer).as_bytes()) };
    let sql = "UPDATE instances SET transfer = $2, transfer_at = $3 WHERE id = $1";
    connection.query(sql, values![id, sealed, due_at]).await.map(drop)
}

/// Without the ledger, whose head says more than a count would, and the catalog's entries that stay behind.
async fn count_rows(connection: &mut Connection, id: InstanceId) -> Result<BTreeMap<String, i64>> {
    let mut counts = BTreeMap::new();
    for Copied { name, .. } in &TABLES {
        let copied = if *name == CATALOG { "AND entry NOT IN ('owner', 'settings', 'keys')" } else { "" };
        let sql = format!("SELECT count(*) FROM {name} WHERE instance = $1 {copied}");
        for row in connection.query(&sql, values![id]).await? {
            counts.insert((*name).to_owned(), row.get(0)?);
        }
    }
    Ok(counts)
}

impl Store {
    /// The instance as it is now, and its transfer.
    pub(crate) async fn find_one(
        &self,
        connection: &mut Connection,
        id: InstanceId,
        lock: bool,
    ) -> Result<(Found, Transfer)> {
        let ids = &[id];
        let which = if lock { Which::Locking(ids) } else { Which::Ids(ids) };
        let found = self.find(connection, which).await?.pop().ok_or(Error::NoInstance)?;
        if lock {
            // The caller may change rows that a `Writer` keeps.
            let outdate = "UPDATE instances SET rows_version = $2 WHERE id = $1";
            connection.query(outdate, values![id, rand::random::<i64>()]).await?;
        }
        let transfer = found.instance.standing.transfer();
        Ok((found, transfer))
    }
}

impl Tenant {
    pub async fn transfer(&self) -> Result<Transfer> {
        Ok(self.store.find_one(&mut self.store.db.reader().await?, self.id, false).await?.1)
    }

    pub async fn identity(&self) -> Result<String> {
        Ok(self.store.cached(self.id).await?.identity.clone())
    }

    /// Whether any comment or trigger has left a trace.
    pub async fn has_history(&self) -> Result<bool> {
        Ok(!self.select("platform FROM receipts", [], "platform, receipt", 1).await?.is_empty()
            || !self.select("id FROM runs", [], "id", 1).await?.is_empty())
    }

    pub async fn has_callback_under_way(&self, now: Millis) -> Result<bool> {
        let filters = [("leased =", Some(1_i64.into())), ("send_at >", Some(now.into()))];
        Ok(!self.select("id FROM deliveries", filters, "platform, send_at, id", 1).await?.is_empty())
    }
}
