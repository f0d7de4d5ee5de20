//! Agent to hub: `POST /v1/run/actions`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::DeliveryId;
use crate::limits;
use crate::problem::Problem;

pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";

/// The kinds of callback that a platform can declare, and so the actions that an agent may take.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ActionType {
    Reply,
    Status,
    Activity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ActivityKind {
    Thought,
    Action,
    Elicitation,
    Response,
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Action {
    Reply { text: String },
    Status { value: String },
    Activity { kind: ActivityKind, text: String },
}

impl Action {
    pub fn action_type(&self) -> ActionType {
        match self {
            Self::Reply { .. } => ActionType::Reply,
            Self::Status { .. } => ActionType::Status,
            Self::Activity { .. } => ActionType::Activity,
        }
    }

    pub fn validate(&self) -> Result<(), Problem> {
        let (field, content, limit) = match self {
            Self::Reply { text } => ("text", text, limits::REPLY_TEXT),
            Self::Status { value } => ("value", value, limits::KEY),
            Self::Activity { text, .. } => ("text", text, limits::ACTIVITY_TEXT),
        };
        if content.len() > limit {
            Err(Problem::too_large(field, limit))
        } else if content.trim().is_empty() {
            Err(Problem::invalid(field, "is empty"))
        } else {
            Ok(())
        }
    }
}

/// The answer to an action, sent after the commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ActionAccepted {
    /// The id of the callback that carries the action.
    pub delivery: DeliveryId,
    pub duplicate: bool,
}
