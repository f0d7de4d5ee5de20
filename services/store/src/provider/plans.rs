//! Plans. Taking one up and deleting one both check the other side after appending to the audit
//! trail, whose lock puts them in an order. So no instance is ever left without its plan.

use agenthub_domain::time::Millis;
use agenthub_protocol::json;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::provider::{AuditAction, AuditEntry, NamedPlan};
use agenthub_protocol::tenancy::Plan;

use super::{ProviderError, audit, parsed};
use crate::db::Connection;
use crate::tables::parse;
use crate::value::values;
use crate::{Result, Store};

/// The first `$3` instances of the plan `$1` with ids above `$2`.
pub(super) const INSTANCES_OF: &str = "SELECT id, name FROM instances
    WHERE (plan, id) > ($1, $2) AND plan <= $1 AND state <> 'erased' ORDER BY plan, id LIMIT $3";

impl Store {
    /// Creates or replaces a plan, and says whether it is new.
    pub async fn put_plan(&self, name: &Name, plan: &Plan, now: Millis) -> Result<bool> {
        let mut transaction = self.db.begin().await?;
        // An empty `doc` marks a new row until the update below.
        let lock = "INSERT INTO plans (name, doc) VALUES ($1, '')
            ON CONFLICT (name) DO UPDATE SET doc = plans.doc RETURNING nullif(doc, '')";
        let rows = transaction.query(lock, values![name.as_str()]).await?;
        let doc = rows.first().map(|row| row.get(0)).transpose()?.flatten();
        let old: Option<Plan> = doc.map(|doc| parse("plans", doc)).transpose()?;
        if old.as_ref() == Some(plan) {
            return Ok(false);
        }
        // Locking all of a plan's instances here would stall every one of them, so hubs go through
        // them a few at a time.
        let retention_changed = old.as_ref().is_some_and(|old| old.retention_days != plan.retention_days);
        let reschedule = if retention_changed { ", reschedule_after = 0" } else { "" };
        let update = format!("UPDATE plans SET doc = $2{reschedule} WHERE name = $1");
        transaction.query(&update, values![name.as_str(), json::encode(plan)]).await?;
        let entry = audit::entry(AuditAction::PlanSaved, name, now);
        audit::append(&mut transaction, AuditEntry { limits: Some(plan.clone()), ..entry }).await?;
        transaction.commit().await?;
        Ok(old.is_none())
    }

    pub async fn delete_plan(&self, name: &Name, now: Millis) -> Result<(), ProviderError> {
        let mut transaction = self.db.begin().await?;
        let delete = "DELETE FROM plans WHERE name = $1 RETURNING name";
        if transaction.query(delete, values![name.as_str()]).await?.is_empty() {
            return Err(Problem::not_found("plan", name).into());
        }
        audit::append(&mut transaction, audit::entry(AuditAction::PlanDeleted, name, now)).await?;
        if let Some(row) =
            transaction.query(INSTANCES_OF, values![name.as_str(), 0_i64, 1_i64]).await?.first()
        {
            let why = format!("the plan `{name}` is in use, for example by `{}`", row.get::<&str>(1)?);
            return Err(Problem::new(Code::Conflict, why).into());
        }
        Ok(transaction.commit().await?)
    }

    pub async fn plan_named(&self, name: &Name) -> Result<Option<Plan>> {
        find(&mut self.db.reader().await?, name.as_str()).await
    }

    /// By name, after the name `after`.
    pub async fn plans(&self, after: &str, limit: usize) -> Result<Vec<NamedPlan>> {
        let sql = "SELECT name, doc FROM plans WHERE name > $1 ORDER BY name LIMIT $2";
        let rows = self.db.reader().await?.query(sql, values![after, limit]).await?;
        rows.iter()
            .map(|row| Ok(NamedPlan { name: parsed("plans", row, 0)?, limits: parse("plans", row.get(1)?)? }))
            .collect()
    }
}

pub(super) async fn find(connection: &mut Connection, name: &str) -> Result<Option<Plan>> {
    let rows = connection.query("SELECT doc FROM plans WHERE name = $1", values![name]).await?;
    rows.first().map(|row| parse("plans", row.get(0)?)).transpose()
}

/// Call it after [`audit::append`].
pub(super) async fn require(transaction: &mut Connection, name: &Name) -> Result<(), ProviderError> {
    match find(transaction, name.as_str()).await? {
        Some(_) => Ok(()),
        None => Err(Problem::invalid("plan", format_args!("there is no plan `{name}`")).into()),
    }
}
