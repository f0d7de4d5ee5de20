//! The ledger: who, what kind and why, and never the text.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::event::Author;
use crate::id::{DeliveryId, EventId, RunId};
use crate::name::{Key, Name};
use crate::owner::Run;
use crate::rule::RuleActionType;
use crate::{Access, word_enum};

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
    /// The platform's id of the comment or trigger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Author>,
    /// Who made the change in the console. The owner token has no name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<Box<Author>>,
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
    /// Of what no person's comment started directly: the event that its chain began with, and its hop in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation: Option<EventId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hop: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Name>,
    /// A trigger's kind. Its subject is in `thread`, and its actor in `author`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<RuleActionType>,
    /// The action's idempotency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The code under which it waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Name>,
    /// A hash of the comment or reply under the instance's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text_hash: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhyQuery {
    /// A comment's or a trigger's id on its platform, or an event's or a run's id.
    pub id: Key,
    /// Where several platforms have such an id.
    pub platform: Option<Name>,
    /// Where several threads have.
    pub thread: Option<Key>,
}

/// All that led to one comment or trigger, and all that followed from it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Story {
    /// Oldest first.
    pub steps: Vec<Step>,
    /// As they are now, with their evidence.
    pub runs: Vec<Run>,
    /// False where only its first 1,000 steps are given.
    pub complete: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Step {
    #[serde(flatten)]
    pub entry: LedgerEntry,
    /// The entry in words, for people.
    pub says: String,
}

/// The latest 20 stories with that id, newest first.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Stories {
    pub stories: Vec<Story>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct VerifyQuery {
    /// The `next` of the stretch before.
    pub cursor: Option<Key>,
    /// The `head` of an earlier verification, which must still be in the chain.
    pub expect: Option<Key>,
}

/// One stretch of the chain, of up to 200,000 entries.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Verification {
    pub checked: i64,
    /// How many entries the plan's retention has removed from the start.
    pub pruned: i64,
    /// The first 100 of this stretch.
    pub faults: Vec<Fault>,
    /// The last entry that was checked, as `SEQ:HASH`.
    pub head: String,
    /// The `cursor` of the next stretch, or null after the last.
    pub next: Option<String>,
}

/// Entries from `seq` to `to`, both included.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = LedgerFault)]
pub struct Fault {
    pub kind: FaultKind,
    pub seq: i64,
    pub to: i64,
}

word_enum! {
    pub enum FaultKind {
        Changed,
        Missing,
        /// Past the end of the chain.
        Added,
        /// Sound in itself, but not the entry that `expect` names.
        Rewritten,
    }
}
