//! The ledger: who, what kind and why, and never the text.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Access;
use crate::event::Author;
use crate::id::{DeliveryId, EventId, RunId};
use crate::name::{Key, Name};

/// A decision with its place in the instance's hash chain.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LedgerEntry {
    /// Counts from 1, without gaps.
    pub seq: i64,
    #[serde(flatten)]
    pub decision: Decision,
    /// Covers this entry and every one before it.
    pub hash: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Decision {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// Such as `wake.queued` or `delivery.dead`.
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
    /// The platform's id of the comment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Author>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<Access>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// Of the run, or of the delivery in `delivery.*` entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daemon: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<DeliveryId>,
    /// Where the platform says that a callback can be seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Of a run that no person's comment started: the event that its chain began with, and its hop in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation: Option<EventId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hop: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Name>,
    /// A hash of the comment or reply under the instance's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text_hash: Option<String>,
}
