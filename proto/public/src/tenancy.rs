//! What a provider decides about an instance: its name, its state and its plan.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text_type::text_type;

text_type!(
    /// An instance's name, which is also its subdomain: 1 to 63 of `a-z`, `0-9` and inner `-`.
    InstanceName
);

#[derive(Debug, thiserror::Error)]
#[error("an instance's name is 1 to 63 lower-case letters, digits or inner hyphens")]
pub struct InvalidInstanceName;

impl FromStr for InstanceName {
    type Err = InvalidInstanceName;

    fn from_str(text: &str) -> Result<Self, InvalidInstanceName> {
        let is_label = (1..=63).contains(&text.len())
            && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !text.starts_with('-')
            && !text.ends_with('-');
        if is_label { Ok(Self(text.into())) } else { Err(InvalidInstanceName) }
    }
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum InstanceState {
    #[default]
    Active,
    /// Refuses every call, and sends nothing. Its runs and callbacks wait.
    Suspended,
    /// As if it did not exist, though the provider can still bring it back.
    Deleted,
    /// Only its name and its usage are left.
    Erased,
}

/// An instance's limits. One that is absent does not apply.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    pub events_per_second: Option<u32>,
    pub waiting_runs: Option<u32>,
    pub daemons: Option<u32>,
    pub platforms: Option<u32>,
    pub agents: Option<u32>,
    /// Text that the hub holds, and the ledger.
    pub storage_bytes: Option<u64>,
    /// How long finished runs, the ledger and dedupe keys are kept. Dedupe keys stay 7 days at least.
    pub retention_days: Option<u32>,
}
