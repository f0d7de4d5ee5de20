//! A group commit: any number of instances, and one statement for each table that they touch.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use agenthub_domain::record::{Delivery, Input, InstanceId, Link, Receipt, Run, Session, Thread};
use agenthub_domain::rows::{Front, Rows, Table};
use agenthub_domain::rules::{Instance, Nudge, Outcome};
use agenthub_domain::time::Millis;
use agenthub_protocol::callback::Callback;
use agenthub_protocol::json;

use crate::db::Connection;
use crate::instances::{Found, Known, PUT_ENTRIES, Which};
use crate::tables::{Stored, delete_from, parse};
use crate::value::{Value, values};
use crate::{Error, Result, Store};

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

pub struct Transaction {
    store: Store,
    connection: Connection,
    /// Those of the instances asked for that exist, in the order of their ids.
    pub locked: Vec<Locked>,
}

/// An instance whose lock a transaction holds.
pub struct Locked {
    pub id: InstanceId,
    pub instance: Instance,
    pub rows: Rows,
    /// What to write besides the changed rows. `None` until the rules have decided.
    pub outcome: Option<Outcome>,
    known: Arc<Known>,
}

impl Store {
    pub async fn begin(&self, instances: &[InstanceId]) -> Result<Transaction> {
        let mut connection = self.db.begin().await?;
        let found = self.find(&mut connection, Which::Locking(instances)).await?;
        let locked = found.into_iter().map(|Found { id, known, instance, .. }| Locked {
            id,
            instance,
            rows: Rows::default(),
            outcome: None,
            known,
        });
        Ok(Transaction { store: self.clone(), connection, locked: locked.collect() })
    }
}

impl Transaction {
    /// Loads every row that was read and found missing since the last call.
    pub async fn load_missed(&mut self, now: Millis) -> Result<()> {
        self.load_fronts::<_, Run>(
            FRONT_OF_QUEUE,
            now,
            |rows| &mut rows.queued,
            |queue| queue.into(),
            |run| &run.id,
        )
        .await?;
        self.load_fronts::<_, Delivery>(
            FRONT_OF_OUTBOX,
            now,
            |rows| &mut rows.due,
            |&id| id.into(),
            |it| &it.id,
        )
        .await?;
        self.load::<Receipt>().await?;
        self.load::<Thread>().await?;
        self.load::<Session>().await?;
        self.load::<Run>().await?;
        self.load::<Arc<Input>>().await?;
        self.load::<Link>().await?;
        self.load::<Delivery>().await?;
        self.load::<Arc<Callback>>().await
    }

    async fn load<R: Stored>(&mut self) -> Result<()> {
        let missed = self.take_missed(R::table);
        if missed.is_empty() {
            return Ok(());
        }
        let keys = missed.iter().enumerate().map(|(position, (owner, key))| {
            values![position, self.locked[*owner].id].into_iter().chain(R::key(key)).collect()
        });
        for row in self.connection.batch(&R::select(), keys.collect()).await? {
            let (owner, key) = at(&missed, row.get(0)?)?;
            let locked = &mut self.locked[*owner];
            R::table(&mut locked.rows)
                .loaded(key.clone(), R::from_doc(row.get(1)?, key, &locked.known.vault)?);
        }
        Ok(())
    }

    /// Loads the first rows of waiting lines, with one query for each distinct limit.
    async fn load_fronts<L: Clone + Eq + Hash, R: Stored<Key: Ord>>(
        &mut self,
        sql: &str,
        now: Millis,
        fronts: TableOf<Front<L>, Vec<R::Key>>,
        line: fn(&L) -> Value,
        id: fn(&R) -> &R::Key,
    ) -> Result<()> {
        let missed = self.take_missed(fronts);
        let mut by_limit = BTreeMap::<_, Vec<_>>::new();
        for (position, (owner, front)) in missed.iter().enumerate() {
            by_limit.entry(front.limit).or_default().push(values![
                position,
                self.locked[*owner].id,
                line(&front.line),
                now
            ]);
        }
        let mut found = BTreeMap::<i64, Vec<R::Key>>::new();
        for (limit, lines) in by_limit {
            for row in self.connection.batch(&sql.replace("{limit}", &limit.to_string()), lines).await? {
                let (position, record) = (row.get(0)?, parse::<R>(R::TABLE, row.get(1)?)?);
                found.entry(position).or_default().push(id(&record).clone());
                R::table(&mut self.locked[at(&missed, position)?.0].rows).loaded(id(&record).clone(), record);
            }
        }
        for (position, mut ids) in found {
            ids.sort_unstable();
            let (owner, front) = at(&missed, position)?;
            fronts(&mut self.locked[*owner].rows).loaded(front.clone(), ids);
        }
        Ok(())
    }

    /// Missed keys, each with the index of its instance in `locked`.
    fn take_missed<K: Clone + Eq + Hash, V: Clone>(&mut self, table: TableOf<K, V>) -> Vec<(usize, K)> {
        let owners = self.locked.iter_mut().enumerate();
        owners
            .flat_map(|(owner, it)| {
                table(&mut it.rows).take_missed().into_iter().map(move |key| (owner, key))
            })
            .collect()
    }

    /// Writes the changed rows and the outcomes. A failure here leaves nothing behind.
    pub async fn write(&mut self, now: Millis) -> Result<()> {
        self.write_changes::<Receipt>().await?;
        self.write_changes::<Thread>().await?;
        self.write_changes::<Session>().await?;
        self.write_changes::<Run>().await?;
        self.write_changes::<Arc<Input>>().await?;
        self.write_changes::<Link>().await?;
        self.write_changes::<Delivery>().await?;
        self.write_changes::<Arc<Callback>>().await?;
        self.write_catalogs().await?;
        self.write_ledgers(now).await?;
        self.write_usage().await?;
        self.nudge(now).await
    }

    /// After a failure here, the transaction may or may not have committed.
    pub async fn commit(self) -> Result<Vec<(InstanceId, Option<Outcome>)>> {
        self.connection.commit().await?;
        let outcomes = self.locked.into_iter().map(|Locked { id, outcome, known, .. }| {
            if outcome.as_ref().is_some_and(|outcome| !outcome.catalog_changes.is_empty()) {
                self.store.known.insert(id, known);
            }
            (id, outcome)
        });
        Ok(outcomes.collect())
    }

    async fn write_changes<R: Stored>(&mut self) -> Result<()> {
        let (mut puts, mut deletes) = (Vec::new(), Vec::new());
        for Locked { id, rows, known, .. } in &mut self.locked {
            for (key, record) in R::table(rows).changes() {
                let key_values = values![*id].into_iter().chain(R::key(key));
                match record {
                    Some(it) => puts
                        .push(key_values.chain(it.filters()).chain([it.to_doc(key, &known.vault)]).collect()),
                    None => deletes.push(key_values.collect()),
                }
            }
        }
        if !deletes.is_empty() {
            self.connection.batch(&R::delete(), deletes).await?;
        }
        if !puts.is_empty() {
            self.connection.batch(&R::upsert(), puts).await?;
        }
        Ok(())
    }

    async fn write_catalogs(&mut self) -> Result<()> {
        let (mut puts, mut deletes) = (Vec::new(), Vec::new());
        for Locked { id, outcome, known, .. } in &mut self.locked {
            let Some(outcome) = outcome.as_ref().filter(|outcome| !outcome.catalog_changes.is_empty()) else {
                continue;
            };
            for (key, entry) in &outcome.catalog_changes {
                match entry {
                    Some(entry) => puts.push(known.entry_row(*id, entry)),
                    None => deletes.push(values![*id, key.as_str()]),
                }
            }
            let written: usize =
                outcome.catalog_changes.values().flatten().map(|entry| json::encode(entry).len()).sum();
            *known = Arc::new(Known {
                version: rand::random(),
                bytes: known.bytes + written,
                catalog: outcome.catalog.clone(),
                ..Known::clone(known)
            });
        }
        self.connection.batch(&delete_from("catalog", &["entry"]), deletes).await?;
        self.connection.batch(PUT_ENTRIES, puts).await.map(drop)
    }

    /// Appends the decisions, and updates each instance's own row.
    async fn write_ledgers(&mut self, now: Millis) -> Result<()> {
        let (mut entries, mut instances) = (Vec::new(), Vec::new());
        for Locked { id, instance, outcome, known, .. } in &self.locked {
            let Some(outcome) = outcome.as_ref().filter(|it| moves_the_instance(it)) else { continue };
            let mut head = instance.ledger.clone();
            let mut stored = instance.standing.stored_bytes + outcome.tally.text_bytes;
            for decision in &outcome.decisions {
                let doc = head.append(decision);
                stored += doc.len() as i64;
                let thread = decision.thread.as_ref().map(|thread| thread.as_str());
                let run = decision.run.as_ref().map(|run| run.as_str());
                entries.push(values![*id, head.seq, now, thread, run, head.hash.clone(), doc]);
            }
            let waiting = instance.standing.waiting_runs + outcome.tally.waiting_runs;
            let (prune_at, applied) = (instance.standing.prune_at(now), i64::from(outcome.state_applied));
            instances.push(values![
                *id,
                known.version,
                head.seq,
                head.hash,
                waiting,
                stored,
                prune_at,
                applied
            ]);
        }
        let append = "INSERT INTO ledger (instance, seq, at, thread, run, hash, doc)
            SELECT * FROM {rows} WHERE column1 IS NOT NULL";
        self.connection.batch(append, entries).await?;
        let update = "UPDATE instances SET catalog_version = k.column2, ledger_seq = k.column3, ledger_hash = k.column4,
                waiting_runs = k.column5, stored_bytes = k.column6, prune_at = COALESCE(prune_at, k.column7),
                review_at = CASE WHEN k.column8 = 0 THEN review_at END
            FROM {rows} WHERE id = k.column1";
        self.connection.batch(update, instances).await.map(drop)
    }

    async fn write_usage(&mut self) -> Result<()> {
        let mut days = Vec::new();
        for Locked { id, outcome, .. } in &self.locked {
            for (&day, used) in outcome.iter().flat_map(|outcome| &outcome.tally.usage) {
                days.push(values![*id, day, used.events, used.runs, used.deliveries, used.daemon_ms]);
            }
        }
        let add = "INSERT INTO usage (instance, day, events, runs, deliveries, daemon_ms)
            SELECT * FROM {rows} WHERE column1 IS NOT NULL ON CONFLICT (instance, day) DO UPDATE SET
            events = usage.events + excluded.events, runs = usage.runs + excluded.runs,
            deliveries = usage.deliveries + excluded.deliveries, daemon_ms = usage.daemon_ms + excluded.daemon_ms";
        self.connection.batch(add, days).await.map(drop)
    }

    async fn nudge(&mut self, now: Millis) -> Result<()> {
        for Locked { id, outcome, .. } in &mut self.locked {
            for nudge in outcome.iter().flat_map(|outcome| &outcome.nudges) {
                let (sql, parameters) = match nudge {
                    Nudge::OpenRuns => (
                        "UPDATE runs SET due_at = $2 WHERE instance = $1 AND due_at > $2 AND state IN ('queued', 'running')",
                        values![*id, now],
                    ),
                    Nudge::Queue(queue, at) => (
                        "UPDATE runs SET due_at = $2 WHERE instance = $1 AND queue = $3 AND due_at > $2",
                        values![*id, *at, queue],
                    ),
                    Nudge::DeadLetters(platform) => (
                        "UPDATE deliveries SET erase_at = $2 WHERE instance = $1 AND platform = $3 AND erase_at > $2",
                        values![*id, now, *platform],
                    ),
                    Nudge::Deliveries(platform) => (
                        "UPDATE deliveries SET send_at = $2 WHERE instance = $1 AND platform = $3 AND send_at > $2 AND leased = 0",
                        values![*id, now, *platform],
                    ),
                };
                self.connection.query(sql, parameters).await?;
            }
        }
        Ok(())
    }
}

/// A change to the catalog is always also a decision.
fn moves_the_instance(outcome: &Outcome) -> bool {
    let Outcome { decisions, tally, state_applied, .. } = outcome;
    !decisions.is_empty() || *state_applied || tally.waiting_runs != 0 || tally.text_bytes != 0
}

type TableOf<K, V> = fn(&mut Rows) -> &mut Table<K, V>;

fn at<T>(asked: &[T], position: i64) -> Result<&T> {
    usize::try_from(position).ok().and_then(|position| asked.get(position)).ok_or(Error::Corrupt("a batch"))
}
