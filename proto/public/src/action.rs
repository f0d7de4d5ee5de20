//! Agent to hub: `POST /v1/run/actions`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::content::Content;
use crate::id::DeliveryId;
use crate::problem::Problem;
use crate::{check_text, limits, word_enum};

pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";

word_enum! {
    /// The kinds of callback that a platform can declare, and so the actions that an agent may take.
    #[derive(PartialOrd, Ord)]
    pub enum ActionType { Reply, Status, Activity, Attachment }
}

word_enum! {
    pub enum ActivityKind { Thought, Action, Elicitation, Response, Error }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Action {
    Reply { text: String },
    Status { value: String },
    Activity { kind: ActivityKind, text: String },
    Attachment(File),
}

/// A file for the thread.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct File {
    /// A file name, without a folder.
    pub name: String,
    pub media_type: String,
    /// Up to 750 KiB.
    pub data: Content,
}

impl File {
    /// Platforms put the name in a path and the type in a header, so neither may be more than it seems.
    fn validate(&self) -> Result<(), Problem> {
        check_text("name", &self.name, 255)?;
        check_text("media_type", &self.media_type, 255)?;
        let is_token = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
        };
        if self.name.contains(|c: char| c.is_control() || "/\\".contains(c))
            || matches!(&*self.name, "." | "..")
        {
            Err(Problem::invalid("name", "must be a file name, without a folder"))
        } else if !self.media_type.split_once('/').is_some_and(|(kind, sub)| is_token(kind) && is_token(sub))
        {
            Err(Problem::invalid("media_type", "must look like `image/png`"))
        } else if self.data.0.len() > limits::ATTACHMENT {
            Err(Problem::too_large("data", limits::ATTACHMENT))
        } else {
            Ok(())
        }
    }
}

impl Action {
    pub fn action_type(&self) -> ActionType {
        match self {
            Self::Reply { .. } => ActionType::Reply,
            Self::Status { .. } => ActionType::Status,
            Self::Activity { .. } => ActionType::Activity,
            Self::Attachment(_) => ActionType::Attachment,
        }
    }

    pub fn validate(&self) -> Result<(), Problem> {
        match self {
            Self::Reply { text } => check_text("text", text, limits::REPLY_TEXT),
            Self::Status { value } => check_text("value", value, limits::KEY),
            Self::Activity { text, .. } => check_text("text", text, limits::ACTIVITY_TEXT),
            Self::Attachment(file) => file.validate(),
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
