//! Hub to platform: the signed callbacks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::action::{ActionType, ActivityKind, File};
use crate::id::{DeliveryId, RunId};
use crate::name::{Key, Name};

/// What a run leaves behind, such as `{"branch": "agenthub/claude/mul-42"}`.
pub type Evidence = BTreeMap<String, serde_json::Value>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Callback {
    #[serde(flatten)]
    pub body: CallbackBody,
    /// Equals `webhook-id`, and stays the same on every retry.
    pub id: DeliveryId,
    pub thread: Key,
    pub agent: Name,
    /// Absent only on a notice about a mention that made no run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum CallbackBody {
    Reply(Reply),
    Status { value: String },
    Activity { kind: ActivityKind, text: String },
    Attachment(File),
}

impl CallbackBody {
    pub fn action_type(&self) -> ActionType {
        match self {
            Self::Reply(_) => ActionType::Reply,
            Self::Status { .. } => ActionType::Status,
            Self::Activity { .. } => ActionType::Activity,
            Self::Attachment(_) => ActionType::Attachment,
        }
    }

    /// The bytes that people or agents wrote.
    pub fn content_bytes(&self) -> usize {
        match self {
            Self::Reply(Reply { text, .. }) | Self::Status { value: text } | Self::Activity { text, .. } => {
                text.len()
            }
            Self::Attachment(file) => file.data.0.len(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Reply {
    /// The last comment that woke the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_reply_to: Option<Key>,
    pub text: String,
    /// Set when the hub speaks rather than the agent: `offline`, `failed`, `expired`, `cancelled`,
    /// `completed`, `evidence`, `wake_budget`, `parked`, `approval`, `question` or `command`.
    /// More may be added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub evidence: Option<Evidence>,
}
