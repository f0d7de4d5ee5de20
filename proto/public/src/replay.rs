//! What past events would do under other rules or another policy.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::EventId;
use crate::ledger::Decision;
use crate::name::{Key, Name};
use crate::owner::{AgentSpec, PlatformSpec};
use crate::rule::Rule;

/// Chooses past comments and triggers, newest first, and what to try them against. It changes nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    /// A comment's, a trigger's or an event's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Key>,
    /// A thread, or a trigger's subject.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    /// In place of today's rules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<Rule>>,
    /// In place of today's platforms of these names.
    #[schema(value_type = HashMap<String, PlatformSpec>)]
    pub platforms: BTreeMap<Name, PlatformSpec>,
    /// In place of today's agents of these names.
    #[schema(value_type = HashMap<String, AgentSpec>)]
    pub agents: BTreeMap<Name, AgentSpec>,
    /// The `next` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Key>,
    /// 1 to 1,000; the default is 100. A page may be shorter and still have a `next`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Replayed {
    /// The event's first ledger entry.
    pub event: Decision,
    /// What was decided when it arrived.
    pub was: Vec<String>,
    /// What would be decided now, on a quiet instance. Absent where that needs text that was not kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would: Option<Vec<String>>,
    pub changed: bool,
    /// Whether the hub still has its text, without which it cannot be run again.
    pub text_kept: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rerun {
    /// Also repeats the actions whose idempotency keys are used up.
    pub again: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Reran {
    pub event: EventId,
    /// What was decided this time.
    pub steps: Vec<String>,
}
