//! Walks an instance's ledger, and checks its chain of hashes.

use agenthub_domain::ledger::{Audit, Head, StoredEntry};
use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;
use agenthub_protocol::ledger::Verification;
use jiff::Timestamp;

use super::Searched;
use crate::db::{Connection, Row};
use crate::value::values;
use crate::{Error, Result, Tenant};

const VERIFIED_A_QUERY: usize = 5000;

impl Tenant {
    /// Checks about `most` entries past `after`. Entries may be added and pruned meanwhile.
    pub async fn verify(&self, after: Head, expected: Option<Head>, most: i64) -> Result<Verification> {
        let (mut audit, (_, mut end)) = (Audit::after(after, expected), self.ends().await?);
        let mut position = audit.reached.seq;
        loop {
            let what = "seq, hash, doc, at, thread, run, comment, correlation, event FROM ledger";
            let rows = self.select(what, [("seq >", Some(position.into()))], "seq", VERIFIED_A_QUERY).await?;
            let (pruned, later_end) = self.ends().await?;
            audit.skip_to(&pruned);
            for row in &rows {
                let (seq, hash, document) = (row.get(0)?, row.get(1)?, row.get(2)?);
                audit.check(
                    &StoredEntry { seq, hash, document, is_findable: is_findable(row, document) },
                    &later_end,
                );
                position = seq;
            }
            let is_over = rows.len() < VERIFIED_A_QUERY || position > later_end.seq;
            if is_over {
                audit.finish(&end);
            }
            if is_over || audit.checked >= most {
                let Audit { reached, checked, faults, .. } = audit;
                let (head, pruned) = (reached.to_string(), pruned.seq);
                return Ok(Verification {
                    checked,
                    pruned,
                    faults,
                    next: (!is_over).then(|| head.clone()),
                    head,
                });
            }
            end = later_end;
        }
    }

    async fn ends(&self) -> Result<(Head, Head)> {
        ends(&mut self.store.db.reader().await?, self.id).await
    }
}

/// The last entry that was pruned, and the last that was written.
pub(crate) async fn ends(connection: &mut Connection, id: InstanceId) -> Result<(Head, Head)> {
    let sql = "SELECT pruned_seq, pruned_hash, ledger_seq, ledger_hash FROM instances WHERE id = $1";
    let rows = connection.query(sql, values![id]).await?;
    let row = rows.first().ok_or(Error::NoInstance)?;
    let pruned = Head { seq: row.get(0)?, hash: row.get::<Option<_>>(1)?.unwrap_or_default() };
    Ok((pruned, Head { seq: row.get(2)?, hash: row.get(3)? }))
}

/// The hash covers only the document. A changed column would hide the entry, or have it pruned early.
fn is_findable(row: &Row, document: &[u8]) -> bool {
    let Ok(it) = serde_json::from_slice::<Searched>(document) else { return false };
    let mut columns = it.columns().into_iter().zip(4..);
    row.get(3).is_ok_and(|at| Timestamp::from(Millis(at)) == it.at)
        && columns.all(|(value, column)| row.get::<Option<&str>>(column).is_ok_and(|stored| stored == value))
}
