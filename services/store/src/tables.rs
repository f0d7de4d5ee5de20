//! How each record maps to its table, and the statements that follow from that.

use std::hash::Hash;
use std::str::FromStr;
use std::sync::Arc;

use agenthub_domain::catalog::{DaemonId, PlatformId};
use agenthub_domain::record::{
    Connection, Delivery, DeliveryStage, Input, InputKey, Kept, Link, Pending, Receipt, ReceiptKey, Run,
    Schedule, Session, SessionKey, Thread, ThreadKey,
};
use agenthub_domain::rows::{Rows, Table};
use agenthub_protocol::callback::Callback;
use agenthub_protocol::id::{DeliveryId, EventId, RunId};
use agenthub_protocol::json;
use agenthub_protocol::name::Name;
use agenthub_protocol::transfer::Spooled;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::Row;
use crate::value::{Value, values};
use crate::vault::Vault;
use crate::{Error, Result};

pub(crate) trait Stored: Clone + Serialize + DeserializeOwned + 'static {
    type Key: Clone + Eq + Hash + Send;
    const TABLE: &str;
    /// The primary key, after `instance`.
    const KEY: &[&str];
    /// Copies of fields that queries filter on.
    const FILTERS: &[&str];

    fn key(key: &Self::Key) -> Vec<Value>;
    fn filters(&self) -> Vec<Value>;
    fn table(rows: &mut Rows) -> &mut Table<Self::Key, Self>;
    /// For a record that holds text, what its encryption is bound to.
    fn sealed_as(_key: &Self::Key) -> Option<String> {
        None
    }

    fn to_doc(&self, key: &Self::Key, vault: &Vault) -> Value {
        let doc = json::encode(self);
        match Self::sealed_as(key) {
            Some(place) => vault.seal(&place, doc.as_bytes()).into(),
            None => doc.into(),
        }
    }

    fn from_doc(doc: &[u8], key: &Self::Key, vault: &Vault) -> Result<Self> {
        match Self::sealed_as(key) {
            Some(place) => parse(Self::TABLE, &vault.open(&place, doc).ok_or(Error::Corrupt(Self::TABLE))?),
            None => parse(Self::TABLE, doc),
        }
    }

    /// Takes rows of position, instance and key. Gives position and `doc`.
    fn select() -> String {
        select_from(Self::TABLE, Self::KEY, "t.doc")
    }

    /// Takes rows of instance, key, filters and `doc`.
    fn insert() -> String {
        let columns = [Self::KEY, Self::FILTERS].concat().join(", ");
        format!(
            "INSERT INTO {} (instance, {columns}, doc) SELECT * FROM {{rows}} WHERE column1 IS NOT NULL",
            Self::TABLE
        )
    }

    /// The same, for rows that may be there already.
    fn upsert() -> String {
        let updates: String =
            Self::FILTERS.iter().map(|column| format!("{column} = excluded.{column}, ")).collect();
        let (insert, key) = (Self::insert(), Self::KEY.join(", "));
        format!("{insert} ON CONFLICT (instance, {key}) DO UPDATE SET {updates}doc = excluded.doc")
    }

    /// Takes rows of instance and key.
    fn delete() -> String {
        delete_from(Self::TABLE, Self::KEY)
    }
}

pub(crate) fn select_from(table: &str, key: &[&str], what: &str) -> String {
    let columns = ["instance"].iter().chain(key).zip(2..);
    let matches: Vec<_> = columns.map(|(column, n)| format!("t.{column} = k.column{n}")).collect();
    format!("SELECT k.column1, {what} FROM {{rows}} CROSS JOIN {table} t WHERE {}", matches.join(" AND "))
}

/// The values of a row whose first columns are these.
pub(crate) fn key_in(key: &[&str], row: &Row) -> Result<Vec<Value>> {
    let is_integer = |column| ["daemon", "person", "platform", "position", "seq"].contains(column);
    let value = |(n, column)| {
        if is_integer(column) { row.get(n).map(Value::Int) } else { row.get(n).map(Value::Text) }
    };
    key.iter().enumerate().map(value).collect()
}

pub(crate) fn delete_from(table: &str, key: &[&str]) -> String {
    format!("DELETE FROM {table} WHERE (instance, {}) IN (SELECT * FROM {{rows}})", key.join(", "))
}

/// Drops serde's message, which could quote the row.
pub(crate) fn parse<T: DeserializeOwned>(table: &'static str, doc: &[u8]) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_slice(doc);
    // A record wraps what a request brought, which may itself have been just within serde's limit.
    reader.disable_recursion_limit();
    T::deserialize(&mut reader)
        .and_then(|record| reader.end().map(|()| record))
        .map_err(|_| Error::Corrupt(table))
}

/// A column that holds a name, a key or an id.
pub(crate) fn word<T: FromStr>(row: &Row, column: usize) -> Result<T> {
    row.get::<&str>(column)?.parse().map_err(|_| Error::Corrupt("a name or an id"))
}

macro_rules! stored {
    ($record:ty, $table:ident,
     |$key:ident: $key_type:ty| { $($key_column:ident: $key_value:expr),* },
     |$row:ident| { $($filter:ident: $filter_value:expr),* }
     $(, sealed as $place:expr)?
    ) => {
        impl Stored for $record {
            type Key = $key_type;
            const TABLE: &str = stringify!($table);
            const KEY: &[&str] = &[$(stringify!($key_column)),*];
            const FILTERS: &[&str] = &[$(stringify!($filter)),*];

            fn key($key: &$key_type) -> Vec<Value> {
                values![$($key_value),*]
            }

            fn filters(&self) -> Vec<Value> {
                let $row = self;
                values![$($filter_value),*]
            }

            fn table(rows: &mut Rows) -> &mut Table<$key_type, Self> {
                &mut rows.$table
            }

            $(fn sealed_as($key: &$key_type) -> Option<String> {
                Some($place)
            })?
        }
    };
}

stored!(Thread, threads, |key: ThreadKey| { platform: key.platform, thread: key.thread.as_str() }, |_row| {});
stored!(Receipt, receipts, |key: ReceiptKey| { platform: key.platform, receipt: key.key.as_str() }, |row| { at: row.at });
stored!(
    Session, sessions,
    |key: SessionKey| {
        platform: key.platform, scope: &*key.scope, agent: key.agent.as_str(), access: key.access.to_string()
    },
    |_row| {}
);
stored!(
    Run, runs,
    |id: RunId| { id: id.as_str() },
    |run| {
        state: run.state.to_string(), agent: run.place.agent.as_str(), thread: run.place.thread.as_str(),
        queue: run.queue.as_ref(), due_at: run.due_at
    }
);
stored!(
    Arc<Input>, inputs,
    |key: InputKey| { run: key.run.as_str(), position: i64::from(key.index) },
    |_row| {},
    sealed as format!("{} {}", key.run, key.index)
);
stored!(
    Link, links,
    |id: DaemonId| { daemon: *id },
    |link| { gateway: link.socket.as_ref().map(|socket| &*socket.gateway), since: link.since }
);
stored!(
    Delivery, deliveries,
    |id: DeliveryId| { id: id.as_str() },
    |it| {
        platform: it.place.platform, leased: i64::from(matches!(it.stage, DeliveryStage::LeasedUntil(_))),
        send_at: it.stage.send_at(), erase_at: it.stage.erase_at()
    }
);
stored!(Arc<Callback>, callbacks, |id: DeliveryId| { delivery: id.as_str() }, |_row| {}, sealed as id.to_string());
stored!(
    Schedule, schedules,
    |name: Name| { name: name.as_str() },
    |it| {
        platform: it.place.platform, thread: it.place.thread.as_str(), agent: it.place.agent.as_str(), due_at: it.due_at
    },
    sealed as format!("schedule {name}")
);
stored!(
    Kept, kept_events,
    |id: EventId| { id: id.as_str() },
    |it| { at: it.at, due_at: it.due_at },
    sealed as id.to_string()
);
stored!(
    Pending, approvals,
    |code: Name| { code: code.as_str() },
    |it| { due_at: it.closes_at },
    sealed as format!("approval {code}")
);
stored!(Connection, connections, |id: PlatformId| { platform: *id }, |_row| {}, sealed as format!("connection {}", id.0));
stored!(Spooled, spool, |seq: i64| { seq: *seq }, |it| { bytes: it.body.len() }, sealed as format!("spool {seq}"));
