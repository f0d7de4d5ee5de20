//! The audit trail, which is also the billing webhook's outbox.
//!
//! An entry is numbered under a lock that is held until the commit. A database sequence would let
//! entry 8 appear before entry 7, and a reader with a cursor would then miss 7 for good.

use agenthub_domain::time::Millis;
use agenthub_protocol::json;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::Order;
use agenthub_protocol::provider::{AuditAction, AuditEntry};
use agenthub_protocol::tenancy::InstanceName;

use crate::db::Connection;
use crate::tables::parse;
use crate::value::values;
use crate::{Error, Result, Store};

/// An entry that [`append`] has yet to number.
pub(super) fn entry(action: AuditAction, plan: &Name, now: Millis) -> AuditEntry {
    AuditEntry {
        seq: 0,
        // Not made of `seq`, which a restored database would use again.
        id: format!("aud_{:032x}", rand::random::<u128>()),
        at: now.into(),
        action,
        instance: None,
        plan: plan.clone(),
        previous_plan: None,
        limits: None,
    }
}

/// Every other change of the provider's waits from here to the commit, so call it late.
pub(super) async fn append(transaction: &mut Connection, mut entry: AuditEntry) -> Result<()> {
    let number = "UPDATE audit_head SET seq = seq + 1 WHERE id = 1 RETURNING seq";
    let head = transaction.query(number, Vec::new()).await?;
    entry.seq = head.first().ok_or(Error::Corrupt("audit_head"))?.get(0)?;
    let instance = entry.instance.as_ref().map(InstanceName::as_str);
    let row = values![entry.seq, instance, i64::from(entry.action.concerns_billing()), json::encode(&entry)];
    let insert = "INSERT INTO audit (seq, instance_name, for_billing, doc) VALUES ($1, $2, $3, $4)";
    transaction.query(insert, row).await.map(drop)
}

impl Store {
    /// Entries past the sequence number `after`, in the given order.
    pub async fn audit(
        &self,
        instance: Option<&InstanceName>,
        after: Option<i64>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<AuditEntry>> {
        let (past, start, order) =
            if order == Order::Asc { (">", 0, "seq") } else { ("<", i64::MAX, "seq DESC") };
        let mut parameters = values![after.unwrap_or(start), limit];
        parameters.extend(instance.map(|name| name.as_str().into()));
        let filter = if instance.is_some() { "AND instance_name = $3" } else { "" };
        let sql = format!("SELECT doc FROM audit WHERE seq {past} $1 {filter} ORDER BY {order} LIMIT $2");
        let rows = self.db.reader().await?.query(&sql, parameters).await?;
        rows.iter().map(|row| parse("audit", row.get(0)?)).collect()
    }
}
