//! The end of a deleted instance. Its key goes first, in a commit of its own, so that its text and
//! secrets are unreadable however long the rows take.

use agenthub_domain::record::InstanceId;
use agenthub_domain::tenancy::Tally;
use agenthub_domain::time::Millis;
use agenthub_protocol::provider::AuditAction;
use agenthub_protocol::tenancy::InstanceState;

use super::accounts::{Account, COLUMNS};
use super::audit;
use crate::db::Connection;
use crate::tables::{delete_from, key_in};
use crate::value::values;
use crate::{Result, Store};

/// The tables with an instance's rows that a copy leaves out, except `usage`.
const BY_SEQ: [&str; 3] = ["ledger", "changes", "spool"];

/// A hub must first have acted on the deletion, which closes the sockets.
const DUE: &str = "erase_at <= $1 AND review_at IS NULL";

impl Store {
    pub async fn instances_to_erase(&self, now: Millis, limit: usize) -> Result<Vec<InstanceId>> {
        let sql = format!("SELECT id FROM instances WHERE {DUE} ORDER BY erase_at LIMIT $2");
        self.due_instances(&sql, now, limit).await
    }

    /// Takes one step, if the instance is still due: its key, or up to `batch` rows.
    pub async fn erase_some(&self, id: InstanceId, now: Millis, batch: usize) -> Result<()> {
        let mut transaction = self.db.begin().await?;
        // Moving `erase_at` up sends a large instance to the back of the line.
        let lock = format!("UPDATE instances SET erase_at = $1 WHERE id = $2 AND {DUE} RETURNING {COLUMNS}");
        let rows = transaction.query(&lock, values![now, id]).await?;
        let Some(account) = rows.first().map(Account::read).transpose()? else { return Ok(()) };
        if account.state != InstanceState::Erased {
            let erase_key = "UPDATE instances SET state = 'erased', wrapped_key = $2, ledger_hash = $2,
                catalog_version = $3, ledger_seq = 0, pruned_seq = 0, pruned_hash = NULL, swept_run = '',
                waiting_runs = 0, stored_bytes = 0, prune_at = NULL, transfer = NULL, transfer_at = NULL WHERE id = $1";
            transaction.query(erase_key, values![id, Vec::new(), rand::random::<i64>()]).await?;
            count_connections(&mut transaction, id, now).await?;
            audit::append(&mut transaction, account.audit_entry(AuditAction::Erased, now)).await?;
        } else if delete_rows(&mut transaction, id, &all_tables(), batch).await? < batch {
            transaction.query("UPDATE instances SET erase_at = NULL WHERE id = $1", values![id]).await?;
        }
        transaction.commit().await?;
        self.known.remove(&id);
        Ok(())
    }
}

/// Ends the connections whose gateways have not reported their end, since no later report can commit.
async fn count_connections(transaction: &mut Connection, id: InstanceId, now: Millis) -> Result<()> {
    let end = "UPDATE links SET gateway = NULL WHERE instance = $1 AND gateway IS NOT NULL RETURNING since";
    let mut tally = Tally::default();
    for row in transaction.query(end, values![id]).await? {
        tally.add_daemon_time(Millis(row.get(0)?), now);
    }
    let add = "INSERT INTO usage (instance, day, events, runs, deliveries, daemon_ms)
        SELECT column1, column2, 0, 0, 0, column3 FROM {rows} WHERE column1 IS NOT NULL
        ON CONFLICT (instance, day) DO UPDATE SET daemon_ms = usage.daemon_ms + excluded.daemon_ms";
    let days = tally.usage.iter().map(|(&day, used)| values![id, day, used.daemon_ms]);
    transaction.batch(add, days.collect()).await.map(drop)
}

/// Deletes up to `batch` rows, and counts them.
pub(crate) async fn delete_rows(
    transaction: &mut Connection,
    id: InstanceId,
    tables: &[(&str, &[&str])],
    batch: usize,
) -> Result<usize> {
    let mut deleted = 0;
    for (table, key) in tables {
        let columns = key.join(", ");
        let select = format!("SELECT {columns} FROM {table} WHERE instance = $1 ORDER BY {columns} LIMIT $2");
        let rows = transaction.query(&select, values![id, batch - deleted]).await?;
        let keys =
            rows.iter().map(|row| Ok([values![id], key_in(key, row)?].concat())).collect::<Result<_>>()?;
        transaction.batch(&delete_from(table, key), keys).await?;
        deleted += rows.len();
        if deleted == batch {
            break;
        }
    }
    Ok(deleted)
}

fn all_tables() -> Vec<(&'static str, &'static [&'static str])> {
    let copied = crate::transfer::TABLES.iter().map(|it| (it.name, it.key));
    copied
        .chain([crate::holds::TABLE])
        .chain(crate::console::TABLES)
        .chain(BY_SEQ.map(|name| (name, &["seq"][..])))
        .collect()
}
