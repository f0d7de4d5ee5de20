//! Hub to platform: the signed callbacks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::action::{ActionType, ActivityKind, Custom, File, Suggestion};
use crate::credential::Token;
use crate::event::Comment;
use crate::id::{DeliveryId, RunId};
use crate::json;
use crate::name::{Key, Name};
use crate::owner::RunState;
use crate::trigger::Webhook;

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
    /// Absent where no run is behind it, as on a rule's post.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// The placeholder that this callback's text is to be edited into.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Post>,
    /// A token for `/v1/run/watch`, if the platform asked for those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Token>,
}

impl Callback {
    /// The body of its request.
    pub fn payload(&self) -> String {
        match &self.body {
            CallbackBody::Webhook(webhook) if webhook.body.is_some() => json::encode(&webhook.body),
            _ => json::encode(self),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum CallbackBody {
    Reply(Reply),
    Status {
        value: String,
    },
    Activity {
        kind: ActivityKind,
        text: String,
    },
    Attachment(File),
    Suggestion(Suggestion),
    Custom(Custom),
    Webhook(Box<Webhook>),
    /// The run has changed its state, or another comment has joined it.
    State {
        state: RunState,
        /// The last comment that woke the run.
        #[serde(skip_serializing_if = "Option::is_none")]
        in_reply_to: Option<Key>,
    },
    /// Asks for the thread's latest comments, oldest first, as `comments` in the answer.
    History {
        /// The session has seen everything up to this comment.
        #[serde(skip_serializing_if = "Option::is_none")]
        after: Option<Key>,
        /// No more than this much is used, newest first.
        max_bytes: u32,
    },
}

impl CallbackBody {
    pub fn action_type(&self) -> ActionType {
        match self {
            Self::Reply(_) => ActionType::Reply,
            Self::Status { .. } => ActionType::Status,
            Self::Activity { .. } => ActionType::Activity,
            Self::Attachment(_) => ActionType::Attachment,
            Self::Suggestion(_) => ActionType::Suggestion,
            Self::Custom(_) => ActionType::Custom,
            Self::Webhook(_) => ActionType::Webhook,
            Self::History { .. } => ActionType::History,
            Self::State { .. } => ActionType::State,
        }
    }

    /// The bytes that people or agents wrote.
    pub fn content_bytes(&self) -> usize {
        match self {
            Self::Reply(Reply { text, .. }) | Self::Status { value: text } | Self::Activity { text, .. } => {
                text.len()
            }
            Self::Attachment(file) => file.data.0.len(),
            Self::Suggestion(_) | Self::Custom(_) | Self::Webhook(_) => json::encode(self).len(),
            Self::History { .. } | Self::State { .. } => 0,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Reply {
    /// The last comment that woke the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_reply_to: Option<Key>,
    pub text: String,
    /// Set when the hub speaks rather than the agent, such as `offline` or `failed`. More may be added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub evidence: Option<Evidence>,
}

/// A callback, and the comment that the platform made of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Post {
    pub delivery: DeliveryId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// Whether a platform that answers a callback with this status would say no again.
pub fn is_rejection(status: u16) -> bool {
    (400..500).contains(&status) && status != 408 && status != 429
}

/// What a platform may answer a callback with. Any other body is ignored.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct CallbackAnswer {
    /// The id of the comment that it made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// For `history`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comments: Option<Vec<Comment>>,
}
