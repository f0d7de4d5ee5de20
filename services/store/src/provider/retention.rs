//! Pruning what has outlived a plan's retention, a batch at a time under the instance's lock.
//!
//! `prune_at` is only a hint of when to look: what goes is decided from the plan and the rows as
//! they are under the lock.

use std::time::Duration;

use agenthub_domain::record::{InstanceId, Receipt, Run, SessionKey, Thread};
use agenthub_domain::time::Millis;
use agenthub_protocol::id::RunId;
use agenthub_protocol::owner::Scope;
use ulid::Ulid;

use super::plans;
use crate::db::{Connection, Row};
use crate::tables::{Stored, parse};
use crate::value::{Value, values};
use crate::{Result, Store};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The protocol promises to recognise a duplicate for this long.
const LEAST_RECEIPT_DAYS: u32 = 7;
/// A busy instance always has something about to expire.
const LEAST_PAUSE: Duration = Duration::from_secs(60 * 60);

const SCHEDULE: &str = "UPDATE instances SET prune_at = $2 WHERE id = $1";
/// For `{rows}` that begin with instance, platform and thread.
const RUNS_IN_THREAD: &str =
    "SELECT 1 FROM runs WHERE instance = column1 AND thread <> '' AND thread = column3";
const SCHEDULES_IN_THREAD: &str = "SELECT 1 FROM schedules WHERE instance = column1 AND thread = column3";

/// What a batch left of one kind of row.
enum Left {
    Nothing,
    /// The batch was full.
    Backlog,
    /// Nothing that expires before this.
    Until(Millis),
}

struct Batch<'a> {
    transaction: &'a mut Connection,
    id: InstanceId,
    now: Millis,
    size: usize,
}

impl Store {
    /// Those that have waited longest. One with a backlog rejoins at the back after each batch.
    pub async fn instances_to_prune(&self, now: Millis, limit: usize) -> Result<Vec<InstanceId>> {
        let sql = "SELECT id FROM instances WHERE prune_at <= $1 ORDER BY prune_at LIMIT $2";
        self.due_instances(sql, now, limit).await
    }

    /// Prunes up to `batch` each of runs, receipts and ledger entries, if the instance is still due.
    pub async fn prune_some(&self, id: InstanceId, now: Millis, batch: usize) -> Result<()> {
        let mut transaction = self.db.begin().await?;
        let lock =
            "UPDATE instances SET prune_at = NULL WHERE id = $1 AND prune_at <= $2 RETURNING plan, swept_run";
        let rows = transaction.query(lock, values![id, now]).await?;
        let Some(row) = rows.first() else { return Ok(()) };
        let plan = plans::find(&mut transaction, row.get(0)?).await?;
        if !self.find_one(&mut transaction, id, true).await?.1.may_be_pruned() {
            transaction.query(SCHEDULE, values![id, now + LEAST_PAUSE]).await?;
        } else if let Some(days) = plan.and_then(|plan| plan.retention_days) {
            let mut batch = Batch { transaction: &mut transaction, id, now, size: batch };
            let left = [
                batch.runs(DAY * days, row.get(1)?).await?,
                batch.receipts(DAY * days.max(LEAST_RECEIPT_DAYS)).await?,
                batch.ledger(DAY * days).await?,
            ];
            let next = left.into_iter().filter_map(|left| match left {
                Left::Nothing => None,
                Left::Backlog => Some(now),
                // Receipts may outlast rows that have yet to be written.
                Left::Until(expiry) => Some(expiry.min(now + DAY * days).max(now + LEAST_PAUSE)),
            });
            transaction.query(SCHEDULE, values![id, next.min()]).await?;
        }
        transaction.commit().await
    }

    /// Makes up to `batch` instances due whose plan's retention has changed. Says whether any plan's had.
    pub async fn reschedule_pruning(&self, now: Millis, batch: usize) -> Result<bool> {
        let changed = "SELECT name FROM plans WHERE reschedule_after IS NOT NULL ORDER BY name LIMIT 1";
        let rows = self.db.reader().await?.query(changed, Vec::new()).await?;
        let Some(plan) = rows.first().map(|row| row.get::<&str>(0)).transpose()? else { return Ok(false) };

        let mut transaction = self.db.begin().await?;
        let lock = "UPDATE plans SET doc = doc WHERE name = $1 AND reschedule_after IS NOT NULL
            RETURNING reschedule_after";
        let rows = transaction.query(lock, values![plan]).await?;
        let Some(after) = rows.first().map(|row| row.get::<i64>(0)).transpose()? else { return Ok(true) };
        let rows = transaction.query(plans::INSTANCES_OF, values![plan, after, batch]).await?;
        let ids = rows.iter().map(|row| row.get(0)).collect::<Result<Vec<i64>>>()?;
        let keys: Vec<_> = ids.iter().map(|&id| values![id, now]).collect();
        let lock_in_order = "SELECT t.id FROM {rows} CROSS JOIN instances t WHERE t.id = k.column1 ORDER BY t.id {for update}";
        transaction.batch(lock_in_order, keys.clone()).await?;
        transaction
            .batch("UPDATE instances SET prune_at = k.column2 FROM {rows} WHERE id = k.column1", keys)
            .await?;
        let after = Value::Int(ids.get(batch - 1).copied());
        transaction
            .query("UPDATE plans SET reschedule_after = $2 WHERE name = $1", values![plan, after])
            .await?;
        transaction.commit().await?;
        Ok(true)
    }
}

impl Batch<'_> {
    /// A run that must stay is stepped over, and `swept_run` keeps the place between batches.
    async fn runs(&mut self, retention: Duration, swept: &str) -> Result<Left> {
        let cutoff = self.now.0.saturating_sub_unsigned(retention.as_secs() * 1000).max(0);
        let first_young = RunId::from_suffix(Ulid::from_parts(cutoff.cast_unsigned(), 0));
        let old = "SELECT doc FROM runs WHERE instance = $1 AND id > $2 AND id < $3 ORDER BY id LIMIT $4";
        let rows =
            self.transaction.query(old, values![self.id, swept, first_young.as_str(), self.size]).await?;
        let runs = rows.iter().map(|row| parse(Run::TABLE, row.get(0)?)).collect::<Result<Vec<Run>>>()?;
        let expired = runs.iter().filter(|run| {
            run.ended_at.is_some_and(|ended| ended + retention <= self.now)
                && run.text_erased
                && run.holder().is_none()
                && run.due_at.is_none()
        });
        let expired: Vec<_> = expired.collect();
        let keys = expired.iter().map(|run| values![self.id, run.id.as_str()]).collect();
        self.transaction.batch(&Run::delete(), keys).await?;
        self.sessions_of(&expired).await?;
        self.threads_of(&expired).await?;

        let reached = runs.get(self.size - 1).map_or("", |run| run.id.as_str());
        if reached != swept {
            let keep_place = "UPDATE instances SET swept_run = $2 WHERE id = $1";
            self.transaction.query(keep_place, values![self.id, reached]).await?;
        }
        if !reached.is_empty() {
            return Ok(Left::Backlog);
        }
        let oldest = "SELECT doc FROM runs WHERE instance = $1 ORDER BY id LIMIT 1";
        Ok(match self.transaction.query(oldest, values![self.id]).await?.first() {
            Some(row) => Left::Until(parse::<Run>(Run::TABLE, row.get(0)?)?.created_at + retention),
            None => Left::Nothing,
        })
    }

    /// A thread's own session goes with its agent's last run there. Those of channels and users are few, and stay.
    async fn sessions_of(&mut self, pruned: &[&Run]) -> Result<()> {
        let delete = format!(
            "DELETE FROM sessions WHERE (instance, platform, scope, agent) IN (
                SELECT column1, column2, column4, column5 FROM {{rows}}
                WHERE NOT EXISTS ({RUNS_IN_THREAD} AND agent = column5) AND NOT EXISTS ({SCHEDULES_IN_THREAD}))"
        );
        let of_threads = pruned.iter().filter(|run| SessionKey::kind_of(&run.scope) == Some(Scope::Thread));
        let keys = of_threads.map(|Run { place, scope, .. }| {
            values![self.id, place.platform, place.thread.as_str(), &**scope, place.agent.as_str()]
        });
        self.transaction.batch(&delete, keys.collect()).await.map(drop)
    }

    /// A thread goes with its last run, unless it says something that the next comment would not.
    async fn threads_of(&mut self, pruned: &[&Run]) -> Result<()> {
        let select = format!(
            "SELECT t.platform, t.thread, t.doc FROM {{rows}} CROSS JOIN threads t
            WHERE t.instance = column1 AND t.platform = column2 AND t.thread = column3 AND NOT EXISTS ({RUNS_IN_THREAD})"
        );
        let keys = pruned.iter().map(|run| values![self.id, run.place.platform, run.place.thread.as_str()]);
        let mut spent = Vec::new();
        for row in self.transaction.batch(&select, keys.collect()).await? {
            let thread: Thread = parse(Thread::TABLE, row.get(2)?)?;
            if !thread.is_private && thread.outbox.is_empty() && thread.own_sessions.is_empty() {
                spent.push(values![self.id, row.get::<i64>(0)?, row.get::<&str>(1)?]);
            }
        }
        self.transaction.batch(&Thread::delete(), spent).await.map(drop)
    }

    async fn receipts(&mut self, retention: Duration) -> Result<Left> {
        let oldest =
            "SELECT at, platform, receipt FROM receipts WHERE instance = $1 AND at >= 0 ORDER BY at LIMIT $2";
        let (expired, left) = self.expired_front(oldest, retention).await?;
        let keys = expired.iter().map(|row| Ok(values![self.id, row.get::<i64>(1)?, row.get::<&str>(2)?]));
        self.transaction.batch(&Receipt::delete(), keys.collect::<Result<_>>()?).await?;
        Ok(left)
    }

    /// Only ever the start of the chain, so that the rest has no gap.
    async fn ledger(&mut self, retention: Duration) -> Result<Left> {
        let oldest = "SELECT at, seq, hash, CAST(octet_length(doc) AS BIGINT) FROM ledger
            WHERE instance = $1 ORDER BY seq LIMIT $2";
        let (expired, left) = self.expired_front(oldest, retention).await?;
        let Some(last) = expired.last() else { return Ok(left) };
        let (seq, hash): (i64, Vec<u8>) = (last.get(1)?, last.get(2)?);
        let bytes = expired.iter().map(|row| row.get::<i64>(3)).sum::<Result<i64>>()?;
        let delete = "DELETE FROM ledger WHERE instance = $1 AND seq <= $2";
        self.transaction.query(delete, values![self.id, seq]).await?;
        let anchor =
            "UPDATE instances SET pruned_seq = $2, pruned_hash = $3, stored_bytes = stored_bytes - $4
            WHERE id = $1";
        self.transaction.query(anchor, values![self.id, seq, hash, bytes]).await?;
        Ok(left)
    }

    /// The rows of `sql` up to the first that has not expired. Their first column is their time.
    async fn expired_front(&mut self, sql: &str, retention: Duration) -> Result<(Vec<Row>, Left)> {
        let mut expired = Vec::new();
        for row in self.transaction.query(sql, values![self.id, self.size]).await? {
            let expiry = Millis(row.get(0)?) + retention;
            if self.now < expiry {
                return Ok((expired, Left::Until(expiry)));
            }
            expired.push(row);
        }
        let left = if expired.len() == self.size { Left::Backlog } else { Left::Nothing };
        Ok((expired, left))
    }
}
