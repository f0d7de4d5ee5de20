//! The billing webhook's place in the audit trail. One lease covers it, so entries go out one at a
//! time and in order, however many hubs there are.

use agenthub_domain::time::Millis;
use agenthub_protocol::provider::AuditEntry;

use crate::tables::parse;
use crate::value::{Value, values};
use crate::{Result, Store};

/// The lease on the oldest entry that the billing system has not acknowledged.
#[derive(Debug)]
pub struct Announcement {
    pub entry: AuditEntry,
    /// Failed tries so far.
    pub failures: u32,
    lease: i64,
}

impl Store {
    /// `None` if there is nothing to announce, it is not yet time, or another hub is at it.
    pub async fn lease_announcement(&self, now: Millis, until: Millis) -> Result<Option<Announcement>> {
        let next = "SELECT b.lease, b.failures,
                (SELECT doc FROM audit WHERE for_billing = 1 AND seq > b.sent_seq ORDER BY seq LIMIT 1)
            FROM billing b WHERE b.id = 1 AND b.send_at <= $1";
        let rows = self.db.reader().await?.query(next, values![now]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let Some(doc) = row.get(2)? else { return Ok(None) };
        let (lease, failures) = (row.get(0)?, row.get::<i64>(1)?.try_into().unwrap_or(u32::MAX));
        let announcement = Announcement { entry: parse("audit", doc)?, failures, lease: lease + 1 };
        let take = "lease = lease + 1, send_at = $2";
        Ok(self.update_billing(lease, take, values![until]).await?.then_some(announcement))
    }

    /// Says whether the lease was still held.
    pub async fn extend_announcement(&self, announcement: &Announcement, until: Millis) -> Result<bool> {
        self.update_billing(announcement.lease, "send_at = $2", values![until]).await
    }

    pub async fn announcement_arrived(&self, announcement: Announcement) -> Result<()> {
        let advance = "lease = lease + 1, sent_seq = $2, failures = 0, send_at = 0";
        self.update_billing(announcement.lease, advance, values![announcement.entry.seq]).await.map(drop)
    }

    pub async fn announcement_failed(&self, announcement: Announcement, retry_at: Millis) -> Result<()> {
        let postpone = "lease = lease + 1, failures = failures + 1, send_at = $2";
        self.update_billing(announcement.lease, postpone, values![retry_at]).await.map(drop)
    }

    async fn update_billing(&self, lease: i64, changes: &str, values: Vec<Value>) -> Result<bool> {
        let sql = format!("UPDATE billing SET {changes} WHERE id = 1 AND lease = $1 RETURNING id");
        let changed = self.write(&sql, [values![lease], values].concat()).await?;
        Ok(!changed.is_empty())
    }
}
