//! Appending to and searching an instance's ledger.
//!
//! Only an entry that names a comment or an event is indexed by it. The rest of a story is found through
//! its runs, and those through their threads, which spares every mention most of that indexing.

mod verify;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use agenthub_domain::ledger::Head;
use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;
use agenthub_protocol::id::{EventId, RunId};
use agenthub_protocol::ledger::{Decision, LedgerEntry};
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::Order;
use jiff::Timestamp;
use serde::Deserialize;

pub(crate) use self::verify::ends;
use crate::db::Row;
use crate::tables::parse;
use crate::tenant::text;
use crate::value::{Value, values};
use crate::{Result, Tenant};

/// More than an event leaves on its arrival.
const ENTRIES_OF_AN_ARRIVAL: usize = 1000;

pub(crate) const APPEND: &str =
    "INSERT INTO ledger (instance, seq, at, thread, run, comment, correlation, event, hash, doc)
    SELECT * FROM {rows} WHERE column1 IS NOT NULL";

/// For [`APPEND`].
pub(crate) fn row_of(id: InstanceId, head: Head, entry: &Decision, doc: String) -> Vec<Value> {
    row(id, head, entry.at, searched_columns(entry), doc.into())
}

/// The same of an entry from another hub, which is kept even if it cannot be read.
pub(crate) fn row_of_stored(id: InstanceId, head: Head, doc: String) -> Vec<Value> {
    let searched = serde_json::from_str::<Searched>(&doc).ok();
    let (at, columns) = searched.as_ref().map(|it| (it.at, it.columns())).unwrap_or_default();
    row(id, head, at, columns, doc.as_str().into())
}

fn row(id: InstanceId, head: Head, at: Timestamp, columns: [Option<&str>; 5], doc: Value) -> Vec<Value> {
    let [thread, run, comment, correlation, event] = columns;
    values![id, head.seq, Millis::from(at), thread, run, comment, correlation, event, head.hash, doc]
}

/// `thread`, `run`, `comment`, `correlation` and `event`.
fn searched_columns(entry: &Decision) -> [Option<&str>; 5] {
    let [correlation, event] = [&entry.correlation, &entry.event].map(|id| id.as_ref().map(EventId::as_str));
    let [thread, comment] = [&entry.thread, &entry.comment].map(|key| key.as_ref().map(Key::as_str));
    columns(thread, entry.run.as_ref().map(RunId::as_str), comment, correlation, event)
}

fn columns<T: Copy>(
    thread: Option<T>,
    run: Option<T>,
    comment: Option<T>,
    correlation: Option<T>,
    event: Option<T>,
) -> [Option<T>; 5] {
    [thread, run, comment, correlation.or(event), correlation.and(event)]
}

/// The same of a stored document, read without the rest of it.
#[derive(Deserialize)]
struct Searched<'a> {
    at: Timestamp,
    #[serde(borrow)]
    thread: Option<Text<'a>>,
    #[serde(borrow)]
    comment: Option<Text<'a>>,
    run: Option<&'a str>,
    correlation: Option<&'a str>,
    event: Option<&'a str>,
}

impl Searched<'_> {
    fn columns(&self) -> [Option<&str>; 5] {
        let [thread, comment] = [&self.thread, &self.comment].map(|text| text.as_ref().map(|it| &*it.0));
        columns(thread, self.run, comment, self.correlation, self.event)
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Entries that meet all that is given.
#[derive(Debug, Clone, Default)]
pub struct Search {
    pub thread: Option<Key>,
    pub run: Option<RunId>,
    pub comment: Option<Key>,
    /// Those that have this event as their first cause. See [`Tenant::chains`] for the rest of its chain.
    pub cause: Option<EventId>,
    /// Past this `seq`, in the order of the search.
    pub after: Option<i64>,
    pub order: Order,
}

/// An entry as it is stored.
pub struct LedgerRow {
    pub seq: i64,
    hash: String,
    document: String,
}

impl LedgerRow {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self { seq: row.get(0)?, hash: hex::encode(row.get::<&[u8]>(1)?), document: row.get(2)? })
    }

    pub fn entry(&self) -> Result<LedgerEntry> {
        Ok(LedgerEntry {
            seq: self.seq,
            hash: self.hash.clone(),
            decision: parse("ledger", self.document.as_bytes())?,
        })
    }

    /// The entry as a line of JSON, with the bytes that its hash covers as they are.
    pub fn line(&self) -> String {
        let fields =
            self.document.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(&self.document);
        format!("{{\"seq\":{},{fields},\"hash\":\"{}\"}}\n", self.seq, self.hash)
    }
}

impl Tenant {
    pub async fn ledger(&self, search: &Search, limit: usize) -> Result<Vec<LedgerRow>> {
        let Search { thread, run, comment, cause, after, order } = search;
        let thread_of_run = match run {
            Some(run) if thread.is_none() => match self.run(run).await? {
                Some(run) => Some(run.place.thread),
                None => return Ok(Vec::new()),
            },
            _ => None,
        };
        let thread = thread.as_ref().or(thread_of_run.as_ref());
        let (past, order) = if *order == Order::Asc { ("seq >", "seq") } else { ("seq <", "seq DESC") };
        // The `||` keeps the planner from a thread's index, where a narrower one applies.
        let in_thread = if comment.is_some() || cause.is_some() { "thread || '' =" } else { "thread =" };
        let filters = [
            ("comment =", comment.as_ref().map(text)),
            ("correlation =", cause.as_ref().map(|it| it.as_str().into())),
            (in_thread, thread.map(text)),
            ("run =", run.as_ref().map(|it| it.as_str().into())),
            (past, after.map(Value::from)),
        ];
        let rows = self.select("seq, hash, doc FROM ledger", filters, order, limit).await?;
        rows.iter().map(LedgerRow::read).collect()
    }

    /// What was decided about one event, oldest first.
    pub async fn entries_of_event(&self, event: &EventId) -> Result<Vec<LedgerEntry>> {
        let mut entries = Vec::new();
        for column in ["correlation =", "event ="] {
            let filter = (column, Some(event.as_str().into()));
            for row in
                self.select("seq, hash, doc FROM ledger", [filter], "seq", ENTRIES_OF_AN_ARRIVAL).await?
            {
                entries.extend(
                    Some(LedgerRow::read(&row)?.entry()?)
                        .filter(|it| it.decision.event.as_ref() == Some(event)),
                );
            }
        }
        entries.sort_by_key(|entry| entry.seq);
        Ok(entries)
    }

    /// The entries that meet `search`, among all that followed from these events.
    pub async fn chains(
        &self,
        causes: &BTreeSet<EventId>,
        search: &Search,
        limit: usize,
    ) -> Result<Vec<LedgerRow>> {
        let mut searches = Vec::new();
        for cause in causes {
            searches.push(Search { cause: Some(cause.clone()), ..search.clone() });
            // Only the runs that a comment woke leave entries that do not name their chain.
            for LedgerEntry { decision: it, .. } in self.entries_of_event(cause).await? {
                let is_wanted = search.thread.iter().all(|thread| it.thread.as_ref() == Some(thread))
                    && search.run.iter().all(|run| it.run.as_ref() == Some(run));
                if is_wanted && it.run.is_some() && it.rule.is_none() {
                    searches.push(Search { thread: it.thread, run: it.run, ..search.clone() });
                }
            }
        }
        let mut found = BTreeMap::new();
        for search in &searches {
            let place = |seq: i64| if search.order == Order::Asc { seq } else { -seq };
            found.extend(self.ledger(search, limit).await?.into_iter().map(|row| (place(row.seq), row)));
            while found.len() > limit {
                found.pop_last();
            }
        }
        Ok(found.into_values().collect())
    }
}
