//! Instances as their provider sees them. Each change commits together with its audit entry.

use agenthub_domain::credential::TokenHash;
use agenthub_domain::record::InstanceId;
use agenthub_domain::time::Millis;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::provider::{AuditAction, AuditEntry, InstanceQuery};
use agenthub_protocol::tenancy::{InstanceName, InstanceState};

use super::{ProviderError, audit, parsed, plans};
use crate::console::{Founder, found};
use crate::db::Row;
use crate::value::values;
use crate::{Error, Result, Store};

pub(super) const COLUMNS: &str = "id, name, state, plan, created_at, erase_at, waiting_runs, stored_bytes";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Account {
    pub id: InstanceId,
    pub name: InstanceName,
    pub state: InstanceState,
    pub plan: Name,
    pub created_at: Millis,
    /// Set from its deletion until its last row is gone.
    pub erase_at: Option<Millis>,
    pub waiting_runs: i64,
    pub stored_bytes: i64,
}

#[derive(Debug, Clone)]
pub enum AccountChange {
    Plan(Name),
    Suspend,
    Resume,
    Delete {
        erase_at: Millis,
    },
    ResetOwner(TokenHash),
    /// Only for the audit trail.
    SignInLinkMade,
}

pub struct NewAccount<'a> {
    pub name: &'a InstanceName,
    /// A repeat that names none accepts whichever the instance has by now.
    pub plan: Option<&'a Name>,
    pub default_plan: &'a Name,
    pub owner: TokenHash,
    pub founder: Option<Founder>,
}

impl Account {
    pub(super) fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            id: InstanceId(row.get(0)?),
            name: parsed("instances", row, 1)?,
            state: parsed("instances", row, 2)?,
            plan: parsed("instances", row, 3)?,
            created_at: Millis(row.get(4)?),
            erase_at: row.get::<Option<i64>>(5)?.map(Millis),
            waiting_runs: row.get(6)?,
            stored_bytes: row.get(7)?,
        })
    }

    pub(super) fn audit_entry(&self, action: AuditAction, now: Millis) -> AuditEntry {
        AuditEntry { instance: Some(self.name.clone()), ..audit::entry(action, &self.plan, now) }
    }

    /// Says what the change amounts to, which for a repeat is nothing.
    fn apply(&mut self, change: &AccountChange, now: Millis) -> Result<Option<AuditAction>, Problem> {
        use InstanceState::{Active, Deleted, Erased, Suspended};
        let can_return = self.state == Deleted && self.erase_at.is_some_and(|at| now < at);
        Ok(Some(match (change, self.state) {
            (AccountChange::Delete { .. }, Deleted | Erased)
            | (AccountChange::Suspend, Suspended)
            | (AccountChange::Resume, Active) => return Ok(None),
            // Also of a deleted one, which can come back.
            (AccountChange::SignInLinkMade, _) => AuditAction::SignInLinkMade,
            (AccountChange::Resume, state) if state == Suspended || can_return => {
                (self.state, self.erase_at) = (Active, None);
                AuditAction::Resumed
            }
            (AccountChange::Resume, _) | (_, Deleted | Erased) => {
                let outlook = if can_return { "resume it first" } else { "its grace period is over" };
                return Err(conflict(&self.name, format_args!("was deleted; {outlook}")));
            }
            (AccountChange::Suspend, _) => {
                self.state = Suspended;
                AuditAction::Suspended
            }
            (AccountChange::Delete { erase_at }, _) => {
                (self.state, self.erase_at) = (Deleted, Some(*erase_at));
                AuditAction::Deleted
            }
            (AccountChange::Plan(plan), _) if *plan == self.plan => return Ok(None),
            (AccountChange::Plan(plan), _) => {
                self.plan = plan.clone();
                AuditAction::PlanChanged
            }
            (AccountChange::ResetOwner(_), _) => AuditAction::OwnerTokenReset,
        }))
    }
}

impl Store {
    /// Creates an instance, or finds it, and says whether it is new.
    pub async fn open_account(
        &self,
        new: NewAccount<'_>,
        now: Millis,
    ) -> Result<(Account, bool), ProviderError> {
        let NewAccount { name, plan, default_plan, owner, founder } = new;
        let first_plan = plan.unwrap_or(default_plan);
        let mut transaction = self.db.begin().await?;
        let Some(id) = self.insert_instance(&mut transaction, name, first_plan.as_str(), owner, now).await?
        else {
            drop(transaction);
            let found = self.account(name).await?.ok_or(Error::NoInstance)?;
            return match found.state {
                InstanceState::Deleted | InstanceState::Erased => {
                    Err(conflict(name, "was deleted, and a name is never used again").into())
                }
                _ if plan.is_some_and(|plan| *plan != found.plan) => {
                    Err(conflict(name, format_args!("already exists, on the plan `{}`", found.plan)).into())
                }
                _ => Ok((found, false)),
            };
        };
        if let Some(founder) = founder {
            found(&mut transaction, id, founder).await?;
        }
        let account = Account {
            id,
            name: name.clone(),
            state: InstanceState::Active,
            plan: first_plan.clone(),
            created_at: now,
            erase_at: None,
            waiting_runs: 0,
            stored_bytes: 0,
        };
        audit::append(&mut transaction, account.audit_entry(AuditAction::Created, now)).await?;
        plans::require(&mut transaction, first_plan).await?;
        transaction.commit().await?;
        Ok((account, true))
    }

    pub async fn change_account(
        &self,
        name: &InstanceName,
        change: AccountChange,
        now: Millis,
    ) -> Result<Account, ProviderError> {
        let mut transaction = self.db.begin().await?;
        let lock = format!("UPDATE instances SET state = state WHERE name = $1 RETURNING {COLUMNS}");
        let rows = transaction.query(&lock, values![name.as_str()]).await?;
        let before = Account::read(rows.first().ok_or_else(|| Problem::not_found("instance", name))?)?;
        let mut account = before.clone();
        let Some(action) = account.apply(&change, now)? else { return Ok(account) };

        if let AccountChange::ResetOwner(owner) = change {
            self.reset_owner(&mut transaction, account.id, owner).await?;
        }
        let previous_plan = (account.plan != before.plan).then_some(before.plan);
        let review_at = (account.state != before.state).then_some(now);
        let prune_at = previous_plan.is_some().then_some(now);
        let update = "UPDATE instances SET state = $2, plan = $3, erase_at = $4,
            review_at = coalesce($5, review_at), prune_at = coalesce($6, prune_at) WHERE id = $1";
        let (state, plan) = (account.state.to_string(), account.plan.as_str());
        transaction
            .query(update, values![account.id, state, plan, account.erase_at, review_at, prune_at])
            .await?;
        audit::append(&mut transaction, AuditEntry { previous_plan, ..account.audit_entry(action, now) })
            .await?;
        plans::require(&mut transaction, &account.plan).await?;
        transaction.commit().await?;
        Ok(account)
    }

    pub async fn account(&self, name: &InstanceName) -> Result<Option<Account>> {
        let sql = format!("SELECT {COLUMNS} FROM instances WHERE name = $1");
        let rows = self.db.reader().await?.query(&sql, values![name.as_str()]).await?;
        rows.first().map(Account::read).transpose()
    }

    /// By name, after the query's cursor.
    pub async fn accounts(&self, query: &InstanceQuery, limit: usize) -> Result<Vec<Account>> {
        let mut parameters = values![query.cursor.as_ref().map_or("", |name| name.as_str()), limit];
        parameters.extend(query.state.map(|state| state.to_string().into()));
        let page = match query.state {
            Some(_) => "(state, name) > ($3, $1) AND state <= $3 ORDER BY state, name",
            None => "name > $1 ORDER BY name",
        };
        let sql = format!("SELECT {COLUMNS} FROM instances WHERE {page} LIMIT $2");
        self.db.reader().await?.query(&sql, parameters).await?.iter().map(Account::read).collect()
    }
}

fn conflict(name: &InstanceName, why: impl std::fmt::Display) -> Problem {
    Problem::new(Code::Conflict, format_args!("the instance `{name}` {why}"))
}
