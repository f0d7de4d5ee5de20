//! Reading one instance. Every query here begins with the instance, so none can cross to another.

use std::collections::HashMap;
use std::fmt::Write;
use std::str::FromStr;
use std::sync::Arc;

use agenthub_domain::catalog::{Catalog, DaemonId, PlatformId};
use agenthub_domain::record::{
    Connection, Delivery, DeliveryStage, InstanceId, Kept, Link, Pending, Run, Schedule, Thread,
};
use agenthub_domain::time::Millis;
use agenthub_protocol::id::{DeliveryId, EventId, RunId};
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::{DeliveryQuery, DeliveryState, RunQuery, RunState};

use crate::db::Row;
use crate::tables::{Stored, parse, word};
use crate::value::{Value, values};
use crate::{Result, Store};

#[derive(Clone)]
pub struct Tenant {
    pub(crate) store: Store,
    pub(crate) id: InstanceId,
}

/// A condition that ends in a parameter, such as `id <`, and its value unless it does not apply.
type Filter<'a> = (&'a str, Option<Value>);

impl Store {
    pub fn tenant(&self, id: InstanceId) -> Tenant {
        Tenant { store: self.clone(), id }
    }
}

impl Tenant {
    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        Ok(self.store.current(self.id).await?.catalog.clone())
    }

    pub async fn run(&self, id: &RunId) -> Result<Option<Run>> {
        Ok(self.records([("id =", Some(id.as_str().into()))], "id", 1).await?.pop())
    }

    /// Those of them that exist, oldest first.
    pub async fn runs_with(&self, ids: impl IntoIterator<Item = &RunId>) -> Result<Vec<Run>> {
        let keys = ids.into_iter().map(|id| values![0_i64, self.id, id.as_str()]).collect();
        let rows = self.store.db.reader().await?.batch(&Run::select(), keys).await?;
        let mut runs = rows.iter().map(|row| parse(Run::TABLE, row.get(1)?)).collect::<Result<Vec<Run>>>()?;
        runs.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(runs)
    }

    /// Newest first, after the query's cursor.
    pub async fn runs(&self, query: &RunQuery, limit: usize) -> Result<Vec<Run>> {
        let in_state = match query.state {
            Some(RunState::Completed) => "state =",
            // The condition of their index.
            _ => "state <> 'completed' AND state =",
        };
        let filters = [
            ("id <", query.cursor.as_ref().map(text)),
            (in_state, query.state.map(|state| state.to_string().into())),
            ("agent =", query.agent.as_ref().map(|agent| agent.as_str().into())),
            ("thread <> '' AND thread =", query.thread.as_ref().map(text)),
        ];
        self.records(filters, "id DESC", limit).await
    }

    pub async fn delivery(&self, id: &DeliveryId) -> Result<Option<Delivery>> {
        Ok(self.records([("id =", Some(id.as_str().into()))], "id", 1).await?.pop())
    }

    /// Oldest first, after the query's cursor.
    pub async fn deliveries(&self, query: &DeliveryQuery, limit: usize) -> Result<Vec<Delivery>> {
        let is_dead = query.state.map(|state| i64::from(state == DeliveryState::Dead).into());
        let filters = [
            ("id >", query.cursor.as_ref().map(text)),
            ("CASE WHEN erase_at IS NULL THEN 0 ELSE 1 END =", is_dead),
        ];
        self.records(filters, "id", limit).await
    }

    pub async fn has_pullable(&self, platform: PlatformId, thread: Option<&Key>) -> Result<bool> {
        if let Some(thread) = thread {
            let key = [("platform =", Some(platform.into())), ("thread =", Some(text(thread)))];
            let thread: Option<Thread> = self.records(key, "thread", 1).await?.pop();
            let Some(next) = thread.as_ref().and_then(|it| it.outbox.front()) else { return Ok(false) };
            return Ok(self.delivery(next).await?.is_some_and(|it| it.stage == DeliveryStage::Pullable));
        }
        let filters = [("platform =", Some(platform.into())), ("send_at >=", Some(Millis::NEVER.into()))];
        Ok(!self.select("id FROM deliveries", filters, "send_at, id", 1).await?.is_empty())
    }

    pub async fn schedule(&self, name: &Name) -> Result<Option<Schedule>> {
        Ok(self.sealed("=", Some(name.as_str()), 1).await?.pop())
    }

    /// By name.
    pub async fn schedules(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Schedule>> {
        self.sealed(">", after.map(Key::as_str), limit).await
    }

    pub async fn approval(&self, code: &Name) -> Result<Option<Pending>> {
        Ok(self.sealed("=", Some(code.as_str()), 1).await?.pop())
    }

    /// By code.
    pub async fn approvals(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Pending>> {
        self.sealed(">", after.map(Key::as_str), limit).await
    }

    pub async fn kept_event(&self, id: &EventId) -> Result<Option<Kept>> {
        Ok(self.sealed("=", Some(id.as_str()), 1).await?.pop())
    }

    /// Encrypted records whose key, which is one column, stands in this relation to `key`.
    async fn sealed<R: Stored<Key: FromStr>>(
        &self,
        relation: &str,
        key: Option<&str>,
        limit: usize,
    ) -> Result<Vec<R>> {
        let (vault, column) = (&self.store.cached(self.id).await?.vault, R::KEY[0]);
        let (what, condition) = (format!("{column}, doc FROM {}", R::TABLE), format!("{column} {relation}"));
        let rows = self.select(&what, [(condition.as_str(), key.map(Value::from))], column, limit).await?;
        rows.iter().map(|row| R::from_doc(row.get(1)?, &word(row, 0)?, vault)).collect()
    }

    pub async fn connections(&self, platforms: &[PlatformId]) -> Result<HashMap<PlatformId, Connection>> {
        let vault = &self.store.cached(self.id).await?.vault;
        let keys = platforms.iter().map(|&platform| values![platform, self.id, platform]).collect();
        let rows = self.store.db.reader().await?.batch(&Connection::select(), keys).await?;
        let read = |row: &Row| {
            let platform = PlatformId(row.get(0)?);
            Ok((platform, Connection::from_doc(row.get(1)?, &platform, vault)?))
        };
        rows.iter().map(read).collect()
    }

    pub async fn links(&self, daemons: &[DaemonId]) -> Result<HashMap<DaemonId, Link>> {
        let keys = daemons.iter().map(|&daemon| values![daemon, self.id, daemon]).collect();
        let rows = self.store.db.reader().await?.batch(&Link::select(), keys).await?;
        rows.iter().map(|row| Ok((DaemonId(row.get(0)?), parse(Link::TABLE, row.get(1)?)?))).collect()
    }

    async fn records<R: Stored>(
        &self,
        filters: impl IntoIterator<Item = Filter<'_>>,
        order: &str,
        limit: usize,
    ) -> Result<Vec<R>> {
        let rows = self.select(&format!("doc FROM {}", R::TABLE), filters, order, limit).await?;
        rows.iter().map(|row| parse(R::TABLE, row.get(0)?)).collect()
    }

    pub(crate) async fn select(
        &self,
        what: &str,
        filters: impl IntoIterator<Item = Filter<'_>>,
        order: &str,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let mut sql = format!("SELECT {what} WHERE instance = $1");
        let mut parameters = values![self.id, limit];
        for (condition, value) in filters {
            if let Some(value) = value {
                parameters.push(value);
                let _ = write!(sql, " AND {condition} ${}", parameters.len());
            }
        }
        self.store.db.reader().await?.query(&format!("{sql} ORDER BY {order} LIMIT $2"), parameters).await
    }
}

pub(crate) fn text(key: &Key) -> Value {
    key.as_str().into()
}
