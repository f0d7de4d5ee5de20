//! The provider API: instances, plans, usage and the audit trail. Nothing here can hold a tenant's
//! text, and the only secret is an owner token at the moment it is made.

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::credential::Token;
use crate::name::{Key, Name};
use crate::owner::{Order, list_query};
use crate::tenancy::{InstanceName, InstanceState, Plan};

/// The most days that one usage report covers.
pub const USAGE_DAYS: i64 = 366;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInstance {
    pub name: InstanceName,
    /// The cluster's default plan, if left out.
    pub plan: Option<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InstancePatch {
    pub plan: Name,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Instance {
    pub name: InstanceName,
    pub url: String,
    pub state: InstanceState,
    pub plan: Name,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// When a deleted instance can no longer be resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub erase_at: Option<Timestamp>,
    /// What counts against the plan's `waiting_runs`.
    pub waiting_runs: i64,
    /// What counts against the plan's `storage_bytes`.
    pub stored_bytes: i64,
    /// Only in the answer that created or reset it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_token: Option<Token>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NamedPlan {
    pub name: Name,
    #[serde(flatten)]
    pub limits: Plan,
}

/// What one instance used on one UTC day.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    #[schema(value_type = String, format = Date)]
    pub day: Date,
    pub instance: InstanceName,
    pub events: i64,
    pub runs: i64,
    pub deliveries: i64,
    /// The connected time of all its daemons, rounded down.
    pub daemon_seconds: i64,
}

impl Usage {
    pub const CSV_HEADER: &str = "day,instance,events,runs,deliveries,daemon_seconds\n";

    /// No field needs quoting, and an instance's name cannot begin a formula.
    pub fn csv_line(&self) -> String {
        let Self { day, instance, events, runs, deliveries, daemon_seconds } = self;
        format!("{day},{instance},{events},{runs},{deliveries},{daemon_seconds}\n")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
pub enum AuditAction {
    #[serde(rename = "instance.created")]
    #[strum(serialize = "instance.created")]
    Created,
    #[serde(rename = "instance.suspended")]
    #[strum(serialize = "instance.suspended")]
    Suspended,
    #[serde(rename = "instance.resumed")]
    #[strum(serialize = "instance.resumed")]
    Resumed,
    #[serde(rename = "instance.plan_changed")]
    #[strum(serialize = "instance.plan_changed")]
    PlanChanged,
    #[serde(rename = "instance.deleted")]
    #[strum(serialize = "instance.deleted")]
    Deleted,
    #[serde(rename = "instance.erased")]
    #[strum(serialize = "instance.erased")]
    Erased,
    #[serde(rename = "instance.owner_token_reset")]
    #[strum(serialize = "instance.owner_token_reset")]
    OwnerTokenReset,
    /// For one of its members.
    #[serde(rename = "instance.sign_in_link_made")]
    #[strum(serialize = "instance.sign_in_link_made")]
    SignInLinkMade,
    #[serde(rename = "plan.saved")]
    #[strum(serialize = "plan.saved")]
    PlanSaved,
    #[serde(rename = "plan.deleted")]
    #[strum(serialize = "plan.deleted")]
    PlanDeleted,
}

impl AuditAction {
    /// Whether the billing webhook announces it.
    pub fn concerns_billing(self) -> bool {
        matches!(self, Self::Created | Self::Suspended | Self::Resumed | Self::PlanChanged | Self::Deleted)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// Counts from 1, without gaps, in the order of the commits.
    pub seq: i64,
    /// `aud_…`, which is also the `webhook-id` of its announcement.
    pub id: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub action: AuditAction,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceName>,
    /// The instance's plan after the action, or the plan that was acted on.
    pub plan: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_plan: Option<Name>,
    /// What a plan was saved with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Plan>,
}

/// What the provider's billing URL receives, as a Standard Webhook.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BillingEvent {
    #[serde(rename = "type")]
    pub kind: AuditAction,
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Timestamp,
    pub data: AuditEntry,
}

impl From<AuditEntry> for BillingEvent {
    fn from(entry: AuditEntry) -> Self {
        Self { kind: entry.action, timestamp: entry.at, data: entry }
    }
}

list_query!(
    /// Instances are listed by name.
    InstanceQuery { state: InstanceState }
);
list_query!(
    /// Usage is listed by day. An instance has no row for a day on which it used nothing.
    UsageQuery {
        /// The first UTC day; the default is the first of the month of `to`.
        #[param(value_type = Option<String>, format = Date)]
        from: Date,
        /// The last UTC day; the default is today.
        #[param(value_type = Option<String>, format = Date)]
        to: Date,
        instance: InstanceName
    }
);
list_query!(AuditQuery {
    instance: InstanceName,
    /// By `seq`; the default is `asc`.
    #[param(inline)]
    order: Order
});
