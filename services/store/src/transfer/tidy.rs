//! What a transfer leaves to be erased, a batch at a time under the instance's lock.

use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;
use agenthub_domain::transfer::{Phase, Transfer};
use agenthub_protocol::tenancy::InstanceName;

use super::{CATALOG, LEDGER, TABLES, save};
use crate::db::Connection;
use crate::provider::delete_rows;
use crate::tables::word;
use crate::value::values;
use crate::{Result, Store, Tenant};

const BATCH: usize = 5000;

impl Store {
    /// Instances whose transfer needs attention. No other process is given them before `until`.
    pub async fn claim_transfers(
        &self,
        now: Millis,
        until: Millis,
        limit: usize,
    ) -> Result<Vec<(InstanceId, InstanceName)>> {
        let due = "SELECT id FROM instances WHERE transfer_at <= $1 ORDER BY transfer_at LIMIT $2";
        let mut claimed = Vec::new();
        for id in self.due_instances(due, now, limit).await? {
            let mut transaction = self.db.begin().await?;
            let claim =
                "UPDATE instances SET transfer_at = $3 WHERE id = $1 AND transfer_at <= $2 RETURNING name";
            for row in transaction.query(claim, values![id, now, until]).await? {
                claimed.push((id, word(&row, 0)?));
            }
            transaction.commit().await?;
        }
        Ok(claimed)
    }
}

impl Tenant {
    /// Applies `change`, erases one batch of whatever is over, and sets the next time to look, which is
    /// not before `rest_until` unless there is more to erase.
    pub async fn tidy_transfer(
        &self,
        now: Millis,
        rest_until: Millis,
        change: impl FnOnce(&mut Transfer),
    ) -> Result<Transfer> {
        let (mut transaction, id) = (self.store.db.begin().await?, self.id);
        let (found, mut it) = self.store.find_one(&mut transaction, id, true).await?;
        change(&mut it);
        it.expire(now);
        let mut has_more = false;
        if it.copy.is_none() && it.changes > 0 {
            has_more = delete_rows(&mut transaction, id, &[("changes", &["seq"])], BATCH).await? == BATCH;
            it.changes *= i64::from(has_more);
        }
        if it.spool_ends_at().is_some_and(|at| at <= now)
            && delete_rows(&mut transaction, id, &[("spool", &["seq"])], BATCH).await? < BATCH
        {
            (it.spool.taken, it.spool.bytes) = (it.spool.last, 0);
        }
        if matches!(it.phase, Phase::Clearing) {
            if clear_some(&mut transaction, id).await? {
                it.phase = if it.moved.is_some() { Phase::Vacant } else { Phase::Live };
            } else {
                has_more = true;
            }
        }
        let due_at = it.due_at(now).map(|at| if has_more { at } else { at.max(rest_until) });
        save(&mut transaction, id, &found.known.vault, &it, due_at).await?;
        transaction.commit().await.map(|()| it)
    }
}

/// Says whether the instance is now as it was when new, apart from its owner's token and its settings.
async fn clear_some(transaction: &mut Connection, id: InstanceId) -> Result<bool> {
    let tables = TABLES.iter().filter(|it| it.name != CATALOG).map(|it| (it.name, it.key));
    if delete_rows(
        transaction,
        id,
        &Vec::from_iter(tables.chain([crate::holds::TABLE, (LEDGER, &["seq"][..])])),
        BATCH,
    )
    .await?
        == BATCH
    {
        return Ok(false);
    }
    transaction
        .query("DELETE FROM catalog WHERE instance = $1 AND entry NOT IN ('owner', 'settings')", values![id])
        .await?;
    let reset = "UPDATE instances SET catalog_version = $2, ledger_seq = 0, ledger_hash = $3, pruned_seq = 0,
        pruned_hash = NULL, swept_run = '', waiting_runs = 0, stored_bytes = 0, prune_at = NULL WHERE id = $1";
    transaction.query(reset, values![id, rand::random::<i64>(), Vec::new()]).await.map(|_| true)
}
