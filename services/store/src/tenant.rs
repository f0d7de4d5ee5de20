//! Reading one instance. Every query here begins with the instance, so none can cross to another.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use agenthub_domain::catalog::{Catalog, DaemonId};
use agenthub_domain::record::{Delivery, InstanceId, Link, Run, Schedule};
use agenthub_protocol::id::{DeliveryId, RunId};
use agenthub_protocol::ledger::LedgerEntry;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::{DeliveryQuery, DeliveryState, Order, RunQuery};

use crate::db::Row;
use crate::tables::{Stored, parse, word};
use crate::value::{Value, values};
use crate::{Result, Store};

#[derive(Clone)]
pub struct Tenant {
    store: Store,
    id: InstanceId,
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

    /// Newest first, after the query's cursor.
    pub async fn runs(&self, query: &RunQuery, limit: usize) -> Result<Vec<Run>> {
        let filters = [
            ("id <", query.cursor.as_ref().map(text)),
            ("state =", query.state.map(|state| state.to_string().into())),
            ("agent =", query.agent.as_ref().map(|agent| agent.as_str().into())),
            ("thread =", query.thread.as_ref().map(text)),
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

    pub async fn schedule(&self, name: &Name) -> Result<Option<Schedule>> {
        Ok(self.open_schedules(("name =", Some(name.as_str().into())), 1).await?.pop())
    }

    /// By name.
    pub async fn schedules(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Schedule>> {
        self.open_schedules(("name >", after.map(text)), limit).await
    }

    async fn open_schedules(&self, filter: Filter<'_>, limit: usize) -> Result<Vec<Schedule>> {
        let vault = &self.store.current(self.id).await?.vault;
        let rows = self.select("name, doc FROM schedules", [filter], "name", limit).await?;
        rows.iter().map(|row| Schedule::from_doc(row.get(1)?, &word(row, 0)?, vault)).collect()
    }

    pub async fn links(&self, daemons: &[DaemonId]) -> Result<HashMap<DaemonId, Link>> {
        let keys = daemons.iter().map(|&daemon| values![daemon, self.id, daemon]).collect();
        let rows = self.store.db.reader().await?.batch(&Link::select(), keys).await?;
        rows.iter().map(|row| Ok((DaemonId(row.get(0)?), parse(Link::TABLE, row.get(1)?)?))).collect()
    }

    /// Entries past the sequence number `after`, in the given order.
    pub async fn ledger(
        &self,
        thread: Option<&Key>,
        run: Option<&RunId>,
        after: Option<i64>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<LedgerEntry>> {
        // A run's entries are found through its thread, which spares every write a second index.
        let thread_of_run = match run {
            Some(run) if thread.is_none() => match self.run(run).await? {
                Some(run) => Some(run.place.thread),
                None => return Ok(Vec::new()),
            },
            _ => None,
        };
        let (past, order) = if order == Order::Asc { ("seq >", "seq") } else { ("seq <", "seq DESC") };
        let filters = [
            (past, after.map(Value::from)),
            ("thread =", thread.or(thread_of_run.as_ref()).map(text)),
            ("run =", run.map(|run| run.as_str().into())),
        ];
        let entry = |row: &Row| {
            Ok(LedgerEntry {
                seq: row.get(0)?,
                hash: hex::encode(row.get::<&[u8]>(1)?),
                decision: parse("ledger", row.get(2)?)?,
            })
        };
        self.select("seq, hash, doc FROM ledger", filters, order, limit).await?.iter().map(entry).collect()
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

    async fn select(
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

fn text(key: &Key) -> Value {
    key.as_str().into()
}
