//! Takes a copy's pages, each in one transaction with the cursor that follows it.

use std::collections::BTreeMap;
use std::sync::Arc;

use agenthub_domain::catalog::Entry;
use agenthub_domain::ledger::{Head, link};
use agenthub_domain::record::InstanceId;
use agenthub_domain::rows::Rows;
use agenthub_domain::rules::Outcome;
use agenthub_domain::tenancy::Tally;
use agenthub_domain::time::Millis;
use agenthub_domain::transfer::arrival::{check_entry, contents_of, excesses, weigh};
use agenthub_domain::transfer::{Arrival, End, Phase, Start, Transfer, conflict};
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::transfer::{ArrivalStatus, FORMAT, format_of};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{CATALOG, LEDGER, TABLES, count_rows};
use crate::ledger::{APPEND, row_of_stored};
use crate::tables::parse;
use crate::value::{Value, values};
use crate::{Error, Result, Tenant, Transaction};

/// A request may nest 128 deep, and a record wraps it.
const DEEPEST: usize = 160;
/// Of a record that holds no text, under a plan. Its lists name rows that one commit may have to load.
const LARGEST_PLAIN: usize = 256 << 10;
const PLAIN_WITH_LISTS: [&str; 4] = ["runs", "threads", "sessions", "receipts"];
/// What JSON keeps exact, and far from overflowing.
const LAST_SEQ: i64 = 1 << 53;

#[derive(Deserialize)]
struct Sent<'a> {
    copy: String,
    after: Option<String>,
    next: String,
    start: Option<Start>,
    end: Option<End>,
    #[serde(borrow)]
    rows: Vec<(&'a str, &'a RawValue, Option<&'a RawValue>)>,
}

/// A page that has been read and checked, as far as that needs no database.
pub struct Page {
    copy: String,
    after: Option<String>,
    next: String,
    start: Option<Start>,
    end: Option<End>,
    rows: Rows,
    entries: BTreeMap<String, Option<Entry>>,
    ledger: Appendix,
    count: i64,
    bytes: i64,
    has_huge_list: bool,
}

/// A page's ledger entries, ready to insert. They are kept as they come, since damage is evidence.
#[derive(Default)]
struct Appendix {
    /// Only the commit knows what this one follows.
    first: Option<(Head, String)>,
    last: Head,
    rows: Vec<Vec<Value>>,
    /// Entries that do not follow from the one before.
    breaks: i64,
    bytes: i64,
}

impl Appendix {
    fn push(&mut self, id: InstanceId, head: Head, doc: String) -> Option<()> {
        match self.first {
            None => self.first = Some((head.clone(), doc.clone())),
            Some(_) => self.breaks += is_break(&self.last, &head, &doc)?,
        }
        (self.last, self.bytes) = (head.clone(), self.bytes + doc.len() as i64);
        self.rows.push(row_of_stored(id, head, doc));
        Some(())
    }
}

/// `None` if it goes backwards.
fn is_break(before: &Head, head: &Head, doc: &str) -> Option<i64> {
    (head.seq > before.seq)
        .then(|| i64::from(link(&before.hash, head.seq, doc.as_bytes()).as_ref() != head.hash))
}

fn damaged(why: impl std::fmt::Display) -> Problem {
    Problem::new(Code::MalformedRequest, format_args!("this is not a sound page of a copy: {why}"))
}

impl Page {
    /// It takes a while, so keep it off the runtime's threads.
    pub fn parse(id: InstanceId, body: &[u8], now: Millis) -> Result<Self, Problem> {
        let format = format_of(body).map_err(damaged)?;
        if format > FORMAT {
            return Err(Problem::invalid(
                "format",
                format_args!("{format} is newer than this hub, which reads up to {FORMAT}"),
            ));
        } else if depth_of(body) > DEEPEST {
            return Err(damaged("it is nested too deep"));
        }
        let Sent { copy, after, next, start, end, rows } = serde_json::from_slice(body).map_err(damaged)?;
        let (count, bytes) = (rows.len() as i64, body.len() as i64);
        let mut page = Self {
            copy,
            after,
            next,
            start,
            end,
            count,
            bytes,
            rows: Rows::default(),
            entries: BTreeMap::new(),
            ledger: Appendix::default(),
            has_huge_list: false,
        };
        for (table, key, record) in rows {
            let (key, record) = (key.get(), record.map(RawValue::get));
            page.has_huge_list |=
                PLAIN_WITH_LISTS.contains(&table) && record.is_some_and(|it| it.len() > LARGEST_PLAIN);
            page.take(id, table, key, record, now)
                .ok_or_else(|| damaged(format_args!("the row {key:.100} of `{table:.40}`")))?;
        }
        for (key, entry) in &page.entries {
            entry.iter().try_for_each(|entry| check_entry(key, entry))?;
        }
        Ok(page)
    }

    fn take(
        &mut self,
        id: InstanceId,
        table: &str,
        key: &str,
        record: Option<&str>,
        now: Millis,
    ) -> Option<()> {
        match table {
            LEDGER => {
                let (seq, hash): (i64, &str) =
                    serde_json::from_str(key).ok().filter(|(seq, _)| *seq < LAST_SEQ)?;
                let hash = hex::decode(hash).ok().filter(|hash| hash.len() <= 32)?;
                self.ledger.push(id, Head { seq, hash }, serde_json::from_str(record?).ok()?)?;
            }
            CATALOG => {
                let key = serde_json::from_str::<String>(key).ok().filter(|key| Entry::is_copied(key))?;
                self.entries.insert(key, record.map(|it| parse(CATALOG, it.as_bytes())).transpose().ok()?);
            }
            _ => (TABLES.iter().find(|it| it.name == table)?.adopt)(&mut self.rows, key, record, now)?,
        }
        Some(())
    }
}

/// Stored records are parsed with no limit of serde's.
fn depth_of(json: &[u8]) -> usize {
    let (mut depth, mut deepest, mut is_text, mut is_escaped) = (0_usize, 0, false, false);
    for byte in json {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = true,
            b'"' => is_text = !is_text,
            b'[' | b'{' if !is_text => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b']' | b'}' if !is_text => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}

impl Tenant {
    pub async fn write_page(&self, mut page: Page, now: Millis) -> Result<()> {
        let mut transaction = self.store.begin(&[self.id]).await?;
        let locked = transaction.locked.first_mut().ok_or(Error::NoInstance)?;
        locked.instance.standing.check_active()?;
        let transfer = locked.instance.standing.transfer();
        let Some(mut arrival) = begin_or_continue(&mut transaction, &transfer, &mut page).await? else {
            return Ok(());
        };
        arrival.status.ledger_breaks +=
            append_ledger(&mut transaction, std::mem::take(&mut page.ledger)).await?;

        transaction.locked[0].rows = std::mem::take(&mut page.rows);
        weigh(&transaction.locked[0].rows);
        transaction.load_missed(now).await?;
        let locked = &mut transaction.locked[0];
        let (weight, standing) = (weigh(&locked.rows), &locked.instance.standing);
        let mut catalog = locked.instance.catalog.clone();
        for (key, entry) in &page.entries {
            Arc::make_mut(&mut catalog).set(key, entry.clone());
        }
        arrival.bytes += page.bytes;
        arrival.undeclared_bytes += weight.undeclared_bytes;
        (arrival.status.cursor, arrival.status.rows) = (page.next, arrival.status.rows + page.count);
        let stored = standing.stored_bytes + weight.stored_bytes + arrival.undeclared_bytes.max(0);
        let mut contents = contents_of(&catalog, standing.waiting_runs + weight.waiting_runs, stored);
        contents.rows = page.end.iter().flat_map(|end| end.rows.clone()).collect();
        if let Some(excess) = excesses(&standing.plan, &contents, arrival.bytes).pop() {
            // Not `plan_limit`, which asks to be sent again.
            return Err(conflict(excess.detail).into());
        } else if page.has_huge_list && standing.plan.storage_bytes.is_some() {
            return Err(
                conflict("a thread or a session has more open runs than this hub's plans allow").into()
            );
        }

        arrival.end.clone_from(&page.end);
        let head = locked.instance.ledger.clone();
        locked.outcome = Some(Outcome {
            catalog,
            catalog_changes: page.entries,
            tally: Tally {
                waiting_runs: weight.waiting_runs,
                text_bytes: weight.stored_bytes,
                ..Tally::default()
            },
            transfer: Some(Arc::new(Transfer { phase: Phase::Arriving(Box::new(arrival)), ..transfer })),
            ..Outcome::default()
        });
        transaction.write(now).await?;
        if let Some(end) = page.end {
            let mut rows = count_rows(&mut transaction.connection, self.id).await?;
            // An earlier version had fewer tables.
            rows.retain(|table, count| *count > 0 || end.rows.contains_key(table));
            if (&rows, &head) != (&end.rows, &end.ledger) {
                let why = format!(
                    "what has arrived is not what was sent: the ledger ends at {head} for {}, with the rows {rows:?} for {:?}",
                    end.ledger, end.rows
                );
                return Err(conflict(why).into());
            }
        }
        transaction.commit().await.map(drop)
    }
}

/// `None` for a page that has been taken already.
async fn begin_or_continue(
    transaction: &mut Transaction,
    transfer: &Transfer,
    page: &mut Page,
) -> Result<Option<Arrival>> {
    let locked = &mut transaction.locked[0];
    let is_blank =
        locked.instance.catalog.is_empty() && locked.instance.ledger.seq == 0 && transfer.copy.is_none();
    match (&transfer.phase, page.start.take()) {
        (Phase::Arriving(it), _) if it.status.copy == page.copy => match &it.status.cursor {
            cursor if Some(cursor) == page.after.as_ref() => Ok(Some(Arrival::clone(it))),
            cursor if *cursor == page.next => Ok(None),
            _ => Err(conflict("this page does not follow the last; is another migration running?").into()),
        },
        (Phase::Live | Phase::Vacant, Some(Start { source, keys, pruned })) if is_blank => {
            if !(0..LAST_SEQ).contains(&pruned.seq) || pruned.hash.len() > 32 {
                return Err(damaged("the start of its ledger").into());
            }
            let anchor = "UPDATE instances SET pruned_seq = $2, pruned_hash = $3 WHERE id = $1";
            transaction.connection.query(anchor, values![locked.id, pruned.seq, pruned.hash.clone()]).await?;
            locked.instance.ledger = pruned;
            // Before any platform, so that no cache has one with other keys.
            page.entries.insert("keys".to_owned(), Some(Entry::Keys(keys)));
            let status = ArrivalStatus {
                copy: page.copy.clone(),
                source,
                cursor: String::new(),
                rows: 0,
                ledger_breaks: 0,
            };
            Ok(Some(Arrival { status, bytes: 0, undeclared_bytes: 0, end: None }))
        }
        _ => Err(conflict("this instance is neither empty nor taking that copy").into()),
    }
}

/// Counts the breaks.
async fn append_ledger(transaction: &mut Transaction, entries: Appendix) -> Result<i64> {
    let (instance, Some((head, doc))) = (&mut transaction.locked[0].instance, entries.first) else {
        return Ok(0);
    };
    let at_start =
        is_break(&instance.ledger, &head, &doc).ok_or_else(|| damaged("its ledger goes backwards"))?;
    instance.ledger = entries.last;
    instance.standing.stored_bytes += entries.bytes;
    transaction.connection.batch(APPEND, entries.rows).await.map(|_| at_start + entries.breaks)
}
