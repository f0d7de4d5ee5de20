//! Loads the rows that the rules missed.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use agenthub_domain::catalog::PlatformId;
use agenthub_domain::record::{
    Connection, Delivery, Input, Kept, Link, Listed, Pending, Receipt, Run, Schedule, Session, Thread,
    ThreadKey,
};
use agenthub_domain::rows::{Front, Rows, Table};
use agenthub_domain::time::Millis;
use agenthub_protocol::callback::Callback;

use super::{Locked, Transaction};
use crate::db::{Batch, Row};
use crate::tables::{Stored, parse, word};
use crate::value::{Value, values};
use crate::{Error, Result};

/// These take rows of position, instance, line and time, and give position and `doc`.
///
/// With `queue =`, Postgres would see that the primary key has the right order too, and while most runs
/// are queued it would plan to read all of the instance's runs until it finds one.
pub(crate) const FRONT_OF_QUEUE: &str = "SELECT k.column1, t.doc FROM {rows} CROSS JOIN runs t
    WHERE t.instance = k.column2 AND t.id {among}(
        SELECT id FROM runs WHERE instance = k.column2 AND queue BETWEEN k.column3 AND k.column3
        ORDER BY queue, id LIMIT {limit})";
pub(crate) const FRONT_OF_OUTBOX: &str = "SELECT k.column1, t.doc FROM {rows} CROSS JOIN deliveries t
    WHERE t.instance = k.column2 AND t.id {among}(
        SELECT id FROM deliveries WHERE instance = k.column2 AND platform = k.column3 AND send_at <= k.column4
        ORDER BY send_at, id LIMIT {limit})";

const FRONT_OF_PULLABLE: &str = "SELECT k.column1, t.doc FROM {rows} CROSS JOIN deliveries t
    WHERE t.instance = k.column2 AND t.id {among}(
        SELECT id FROM deliveries WHERE instance = k.column2 AND platform = k.column3 AND send_at >= k.column4
        ORDER BY send_at, id LIMIT {limit})";

type TableOf<K, V> = fn(&mut Rows) -> &mut Table<K, V>;
/// Puts the rows that a query found where the rules will read them.
type Receiver = Box<dyn FnOnce(&mut [Locked], Vec<Row>) -> Result<()> + Send>;
type Load = (Batch, Receiver);

impl Transaction {
    /// Loads every row that was read and found missing since the last call.
    pub async fn load_missed(&mut self, now: Millis) -> Result<()> {
        let locked = &mut self.locked[..];
        let queued = fronts::<_, Run>(
            locked,
            FRONT_OF_QUEUE,
            now,
            |rows| &mut rows.queued,
            |it| it.into(),
            |it| &it.id,
        );
        let due = fronts::<_, Delivery>(
            locked,
            FRONT_OF_OUTBOX,
            now,
            |rows| &mut rows.due,
            |&it| it.into(),
            |it| &it.id,
        );
        let pullable = fronts::<_, Delivery>(
            locked,
            FRONT_OF_PULLABLE,
            Millis::NEVER,
            |rows| &mut rows.pullable,
            |&it| it.into(),
            |it| &it.id,
        );
        let keyed = [
            by_key::<Receipt>(locked),
            by_key::<Thread>(locked),
            by_key::<Session>(locked),
            by_key::<Run>(locked),
            by_key::<Link>(locked),
            by_key::<Delivery>(locked),
        ];
        let plain =
            queued.into_iter().chain(due).chain(pullable).chain(keyed.into_iter().flatten()).collect();
        // Apart, because their `doc` has another type.
        let sealed = [
            by_key::<Arc<Input>>(locked),
            by_key::<Arc<Callback>>(locked),
            by_key::<Schedule>(locked),
            by_key::<Kept>(locked),
            by_key::<Pending>(locked),
            by_key::<Connection>(locked),
        ];

        self.load(plain).await?;
        self.load(sealed.into_iter().flatten().collect()).await?;
        self.load_timetables().await
    }

    async fn load_timetables(&mut self) -> Result<()> {
        for Locked { id, rows, .. } in &mut self.locked {
            for () in rows.timetable.take_missed() {
                let sql = "SELECT platform, thread, name, agent FROM schedules WHERE instance = $1";
                let listed = |row: &Row| {
                    let thread = ThreadKey { platform: PlatformId(row.get(0)?), thread: word(row, 1)? };
                    Ok(Listed { thread, name: word(row, 2)?, agent: word(row, 3)? })
                };
                let found = self.connection.query(sql, values![*id]).await?;
                rows.timetable.loaded((), found.iter().map(listed).collect::<Result<_>>()?);
            }
        }
        Ok(())
    }

    async fn load(&mut self, loads: Vec<Load>) -> Result<()> {
        let (queries, receivers): (Vec<_>, Vec<_>) = loads.into_iter().unzip();
        let found = self.connection.read_together(queries).await?;
        receivers.into_iter().zip(found).try_for_each(|(receive, rows)| receive(&mut self.locked, rows))
    }
}

fn by_key<R: Stored>(locked: &mut [Locked]) -> Option<Load> {
    let missed = take_missed(locked, R::table);
    let keys = missed.iter().enumerate().map(|(position, (owner, key))| {
        values![position, locked[*owner].id].into_iter().chain(R::key(key)).collect()
    });
    let query = Batch::unless_empty(R::select, keys.collect())?;
    let receive = move |locked: &mut [Locked], rows: Vec<Row>| {
        for row in rows {
            let (owner, key) = at(&missed, row.get(0)?)?;
            let locked = &mut locked[*owner];
            let (table, doc): (_, &[u8]) = (R::table(&mut locked.rows), row.get(1)?);
            table.note_size(doc.len());
            table.loaded(key.clone(), R::from_doc(doc, key, &locked.known.vault)?);
        }
        Ok(())
    };
    Some((query, Box::new(receive)))
}

/// The first rows of waiting lines, with one query for each distinct limit.
fn fronts<L: Clone + Eq + Hash + Send + 'static, R: Stored<Key: Ord>>(
    locked: &mut [Locked],
    sql: &str,
    now: Millis,
    table: TableOf<Front<L>, Vec<R::Key>>,
    line: fn(&L) -> Value,
    id: fn(&R) -> &R::Key,
) -> Vec<Load> {
    let mut by_limit = BTreeMap::<_, Vec<_>>::new();
    take_missed(locked, table)
        .into_iter()
        .for_each(|missed| by_limit.entry(missed.1.limit).or_default().push(missed));
    let load = |(limit, missed): (usize, Vec<(usize, Front<L>)>)| {
        let lines = missed.iter().enumerate();
        let rows = lines
            .map(|(position, (owner, front))| values![position, locked[*owner].id, line(&front.line), now]);
        let query = Batch { sql: sql.replace("{limit}", &limit.to_string()), rows: rows.collect() };
        let receive = move |locked: &mut [Locked], rows: Vec<Row>| {
            let mut found = BTreeMap::<i64, Vec<R::Key>>::new();
            for row in rows {
                let (position, doc): (_, &[u8]) = (row.get(0)?, row.get(1)?);
                let record = parse::<R>(R::TABLE, doc)?;
                found.entry(position).or_default().push(id(&record).clone());
                let records = R::table(&mut locked[at(&missed, position)?.0].rows);
                records.note_size(doc.len());
                records.loaded(id(&record).clone(), record);
            }
            for (position, mut ids) in found {
                ids.sort_unstable();
                let (owner, front) = at(&missed, position)?;
                table(&mut locked[*owner].rows).loaded(front.clone(), ids);
            }
            Ok(())
        };
        (query, Box::new(receive) as Receiver)
    };
    by_limit.into_iter().map(load).collect()
}

/// Missed keys, each with the index of its instance in `locked`.
fn take_missed<K: Clone + Eq + Hash, V: Clone>(
    locked: &mut [Locked],
    table: TableOf<K, V>,
) -> Vec<(usize, K)> {
    let owners = locked.iter_mut().enumerate();
    owners
        .flat_map(|(owner, it)| table(&mut it.rows).take_missed().into_iter().map(move |key| (owner, key)))
        .collect()
}

fn at<T>(asked: &[T], position: i64) -> Result<&T> {
    usize::try_from(position).ok().and_then(|position| asked.get(position)).ok_or(Error::Corrupt("a batch"))
}
