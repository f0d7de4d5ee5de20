//! Runs that start by the clock: the owner's cron schedules, and agents' reminders.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Access;
use crate::name::{Key, Name};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleSpec {
    pub platform: Name,
    pub thread: Key,
    /// For an agent whose scope is `channel`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Key>,
    pub agent: Name,
    /// Five fields, such as `0 9 * * MON-FRI`.
    pub cron: String,
    /// An IANA name such as `Europe/Berlin`. The default is `UTC`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// What the agent is asked each time.
    pub text: String,
    /// Narrows the access of the platform's role `owner`, which its runs have otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_access: Option<Access>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    pub name: Name,
    pub platform: Name,
    pub thread: Key,
    pub agent: Name,
    pub access: Access,
    /// Absent on a reminder, which fires once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    pub text: String,
    #[schema(value_type = String, format = DateTime)]
    pub next_at: Timestamp,
}
