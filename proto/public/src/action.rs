//! Agent to hub: `POST /v1/run/actions`.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;
use utoipa::ToSchema;

use crate::content::Content;
use crate::id::{DeliveryId, RunId};
use crate::name::Name;
use crate::problem::Problem;
use crate::{check_text, json, limits, word_enum};

pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";
const LONGEST_REMINDER_SECS: u32 = 366 * 86_400;

word_enum! {
    /// The kinds of callback. A platform gets those that it declares, and `custom` by declaring an action.
    #[derive(PartialOrd, Ord)]
    pub enum ActionType { Reply, Status, Activity, Attachment, Suggestion, History, Custom, Webhook, State }
}

word_enum! {
    pub enum ActivityKind { Thought, Action, Elicitation, Response, Error }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Action {
    Reply {
        text: String,
    },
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
    /// Starts a run of another agent in this thread, which is told the summary and nothing else.
    Handoff {
        to: Name,
        summary: String,
    },
    /// Resumes this session later, with this text.
    Reminder {
        in_secs: u32,
        text: String,
    },
    /// Adds an http or https URL to the run's evidence.
    Link {
        url: String,
    },
}

/// A proposal, for the platform to show with Accept and Reject, and to answer with a `verdict` event.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Suggestion {
    pub text: String,
    /// Anything that the platform needs in order to apply it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

/// One of the actions that the platform declared for itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Custom {
    pub name: Name,
    /// It fits the action's schema.
    #[schema(value_type = Object)]
    pub input: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CustomAction {
    /// What it does, for the agent to read.
    pub description: String,
    /// A JSON Schema of an object, without references.
    #[schema(value_type = Object)]
    pub schema: Value,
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
    pub fn validate(&self) -> Result<(), Problem> {
        match self {
            Self::Reply { text } => check_text("text", text, limits::REPLY_TEXT),
            Self::Status { value } => check_text("value", value, limits::KEY),
            Self::Activity { text, .. } => check_text("text", text, limits::ACTIVITY_TEXT),
            Self::Attachment(file) => file.validate(),
            Self::Suggestion(Suggestion { text, data }) => {
                check_text("data", &json::encode(data), limits::ACTION_INPUT)?;
                check_text("text", text, limits::REPLY_TEXT)
            }
            Self::Custom(custom) => check_text("input", &json::encode(&custom.input), limits::ACTION_INPUT),
            Self::Handoff { summary, .. } => check_text("summary", summary, limits::REPLY_TEXT),
            Self::Reminder { in_secs: 1..=LONGEST_REMINDER_SECS, text } => {
                check_text("text", text, limits::SCHEDULE_TEXT)
            }
            Self::Reminder { .. } => Err(Problem::invalid("in_secs", "must be from a second to 366 days")),
            Self::Link { url } if is_link(url) => Ok(()),
            Self::Link { .. } => Err(Problem::invalid(
                "url",
                format_args!("must be an http or https URL of up to {} bytes", limits::LINK),
            )),
        }
    }
}

/// Whether a URL is safe to show as a link.
pub fn is_link(url: &str) -> bool {
    url.len() <= limits::LINK
        && !url.contains(|c: char| c.is_whitespace() || c.is_control() || "<>`".contains(c))
        && Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

/// The answer to an action, sent after the commit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ActionAccepted {
    /// The id of the callback that carries the action, or that tells the thread of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<DeliveryId>,
    /// The run that a handoff made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// The name of a reminder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Name>,
    pub duplicate: bool,
}
