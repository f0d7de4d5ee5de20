//! Finds what is due, across instances. The queries return references, and the work itself is done
//! under each instance's lock.

use agenthub_domain::catalog::PlatformId;
use agenthub_domain::command::Timer;
use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;

use crate::db::Row;
use crate::tables::word;
use crate::value::values;
use crate::{Result, Store};

impl Store {
    /// Up to `limit` of each kind of timer that is due, oldest first.
    pub async fn due_timers(&self, now: Millis, limit: usize) -> Result<Vec<(InstanceId, Timer)>> {
        type Read = fn(&Row) -> Result<Timer>;
        let kinds: [(&str, Read); 7] = [
            ("SELECT id, name FROM instances WHERE review_at <= $1 ORDER BY review_at LIMIT $2", |_| {
                Ok(Timer::ApplyState)
            }),
            (
                "SELECT instance, id FROM runs WHERE due_at <= $1 AND state <> '' ORDER BY due_at LIMIT $2",
                |row| word(row, 1).map(Timer::ReviewRun),
            ),
            ("SELECT instance, name FROM schedules WHERE due_at <= $1 ORDER BY due_at LIMIT $2", |row| {
                word(row, 1).map(Timer::Fire)
            }),
            ("SELECT instance, id FROM deliveries WHERE erase_at <= $1 ORDER BY erase_at LIMIT $2", |row| {
                word(row, 1).map(Timer::EraseDeadLetter)
            }),
            ("SELECT instance, code FROM approvals WHERE due_at <= $1 ORDER BY due_at LIMIT $2", |row| {
                word(row, 1).map(Timer::CloseApproval)
            }),
            (
                "SELECT instance, id FROM kept_events WHERE due_at <= $1 AND at >= 0 ORDER BY due_at LIMIT $2",
                |row| word(row, 1).map(Timer::ReviewKept),
            ),
            // Latest first: a platform that is stuck has the oldest deliveries, and must not hide the rest.
            (
                "SELECT instance, CAST(platform AS TEXT) FROM deliveries WHERE send_at <= $1 AND leased >= 0
                GROUP BY platform, instance ORDER BY max(send_at) DESC LIMIT $2",
                |row| word(row, 1).map(|id| Timer::SendDue(PlatformId(id))),
            ),
        ];
        // One query, since this is most of what a hub does at rest.
        let parts = kinds
            .iter()
            .enumerate()
            .map(|(kind, (sql, _))| format!("SELECT *, CAST({kind} AS BIGINT) FROM ({sql}) AS due"));
        let sql = Vec::from_iter(parts).join(" UNION ALL ");
        let rows = self.db.reader().await?.query(&sql, values![now, limit]).await?;
        let read = |row: &Row| Ok((InstanceId(row.get(0)?), kinds[row.get::<i64>(2)? as usize].1(row)?));
        rows.iter().map(read).collect()
    }

    /// Makes every delivery that a courier holds due now. Only for when no courier is running.
    pub async fn expire_delivery_leases(&self, now: Millis) -> Result<()> {
        let mut transaction = self.db.begin().await?;
        transaction
            .query("UPDATE deliveries SET send_at = $1 WHERE send_at > $1 AND leased = 1", values![now])
            .await?;
        transaction.commit().await
    }
}
