//! Callbacks for a platform that the hub cannot call, such as one on a developer's own machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::DeliveryId;
use crate::name::Key;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pull {
    /// How long to wait for a callback, if there is none. The most is 20.
    pub wait_secs: u32,
    /// Only the next ordered callback of this thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<Key>,
}

/// At most one of each thread, apart from activities and requests for history.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Pulled {
    pub items: Vec<PulledCallback>,
}

/// The request that the hub would have sent. Without a report in 30 seconds, it can be pulled again.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PulledCallback {
    pub id: DeliveryId,
    pub attempt: u32,
    pub headers: BTreeMap<String, String>,
    /// The exact text that is signed.
    pub body: String,
}

/// What the platform answered.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PullReport {
    pub attempt: u32,
    /// Absent if it could not be reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub body: String,
}
