//! Events that came to the old URL of an instance whose new hub this one cannot reach.

use agenthub_domain::time::Millis;
use agenthub_protocol::transfer::{Passing, SpoolPage, Spooled};

use super::save;
use crate::tables::Stored;
use crate::value::values;
use crate::{Result, Tenant};

const EVENTS_A_PAGE: usize = 200;
const BYTES_A_PAGE: i64 = 1 << 20;

impl Tenant {
    /// Erases the events up to `after`, and gives the next.
    pub async fn take_spool(&self, after: i64, now: Millis) -> Result<SpoolPage> {
        let mut transaction = self.store.db.begin().await?;
        let (found, mut transfer) = self.store.find_one(&mut transaction, self.id, true).await?;
        let (after, vault) = (after.min(transfer.spool.last), &found.known.vault);
        let has_taken_more = after > transfer.spool.taken;
        if has_taken_more {
            let erase = "DELETE FROM spool WHERE instance = $1 AND seq <= $2 RETURNING bytes";
            for row in transaction.query(erase, values![self.id, after]).await? {
                transfer.spool.bytes -= row.get::<i64>(0)?;
            }
            transfer.spool.taken = after;
            save(&mut transaction, self.id, vault, &transfer, transfer.due_at(now)).await?;
        }
        let sizes = "SELECT seq, bytes FROM spool WHERE instance = $1 ORDER BY seq LIMIT $2";
        let (mut last, mut bytes) = (0_i64, 0);
        for row in transaction.query(sizes, values![self.id, EVENTS_A_PAGE]).await? {
            if bytes < BYTES_A_PAGE {
                (last, bytes) = (row.get(0)?, bytes + row.get::<i64>(1)?);
            }
        }
        let next = "SELECT seq, doc FROM spool WHERE instance = $1 AND seq <= $2 ORDER BY seq";
        let rows = transaction.query(next, values![self.id, last]).await?;
        let events: Vec<_> = rows
            .iter()
            .map(|row| Spooled::from_doc(row.get(1)?, &row.get(0)?, vault))
            .collect::<Result<_>>()?;
        if has_taken_more {
            transaction.commit().await?
        } else {
            transaction.roll_back().await?
        }
        Ok(SpoolPage {
            is_over: events.is_empty() && transfer.passing(Passing::Spool, now).is_none(),
            events,
        })
    }
}
