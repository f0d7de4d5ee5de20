//! Platform to hub: `POST /v1/events`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::content::Content;
use crate::credential::Token;
use crate::id::{DeliveryId, EventId, RunId};
use crate::name::{Key, Name};
use crate::problem::Problem;
use crate::trigger::Trigger;
use crate::{is_false, json, limits, null_as_default};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EventType {
    Comment,
    /// Never wakes. A run that still waits gets the new text.
    CommentEdited,
    /// Takes the comment out of any run that still waits.
    CommentDeleted,
    /// Somebody accepted or rejected a suggestion.
    Verdict,
}

/// Something that happened on a platform.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: EventType,
    /// The comment's id on the platform, by which a duplicate is recognised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Key>,
    pub thread: Key,
    pub author: Author,
    /// Required for a comment and an edit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Earlier comments. The agent gets them as material.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub context: Vec<Comment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The agent that this direct message is for. It needs no mention.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct: Option<String>,
    /// Agents' names, used instead of parsing the text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mentions: Option<Vec<String>>,
    /// Other names that agents go by in this text, such as their accounts', each with its agent's name.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub aliases: BTreeMap<String, String>,
    /// Only some can read the thread, so it shares no history with its author's other threads.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "is_false")]
    pub private: bool,
    /// The id of the callback that made this comment, which marks it as an echo.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<String>,
    /// For a verdict: the id of the `suggestion` callback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<DeliveryId>,
    /// For a verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<bool>,
}

impl Event {
    pub fn comment(thread: Key, author: Author, text: impl Into<String>) -> Self {
        Self {
            kind: EventType::Comment,
            id: None,
            thread,
            author,
            text: Some(text.into()),
            context: Vec::new(),
            channel: None,
            title: None,
            url: None,
            attachments: Vec::new(),
            direct: None,
            mentions: None,
            aliases: BTreeMap::new(),
            private: false,
            delivery: None,
            suggestion: None,
            accepted: None,
        }
    }

    /// Checks what its type requires, and bounds the fields that the ledger keeps.
    pub fn validate(&self) -> Result<(), Problem> {
        let required = match self.kind {
            EventType::Comment => &[("text", self.text.is_some())][..],
            EventType::CommentEdited => &[("id", self.id.is_some()), ("text", self.text.is_some())],
            EventType::CommentDeleted => &[("id", self.id.is_some())],
            EventType::Verdict => {
                &[("suggestion", self.suggestion.is_some()), ("accepted", self.accepted.is_some())]
            }
        };
        if let Some((field, _)) = required.iter().find(|(_, is_there)| !is_there) {
            return Err(Problem::invalid(field, format_args!("missing field `{field}`")));
        }
        self.author.validate("author")
    }
}

/// The body of `POST /v1/events`.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[serde(untagged)]
pub enum AnyEvent {
    InThread(Event),
    Trigger(Trigger),
}

impl AnyEvent {
    pub fn parse(body: &[u8]) -> Result<Self, Problem> {
        let value = json::parse_object(body)?;
        if value["type"] == "trigger" {
            let trigger: Trigger = json::typed(value)?;
            trigger.validate().map(|()| Self::Trigger(trigger))
        } else {
            let event: Event = json::typed(value)?;
            event.validate().map(|()| Self::InThread(event))
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Author {
    pub id: Key,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The author's role on the platform, which decides their access.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "is_false")]
    pub bot: bool,
}

impl Author {
    pub(crate) fn validate(&self, path: &str) -> Result<(), Problem> {
        for (field, value) in [("name", &self.name), ("role", &self.role)] {
            if value.as_ref().is_some_and(|value| value.len() > limits::KEY) {
                let why = format!("is longer than {} bytes", limits::KEY);
                return Err(Problem::invalid(format_args!("{path}.{field}"), why));
            }
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Comment {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Key>,
    pub author: Author,
    pub text: String,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
}

impl Comment {
    /// What to tell an agent of a comment, besides its text. A file's size stands in for its content.
    pub fn heading(&self) -> Value {
        let file = |it: &Attachment| {
            let mut file = serde_json::json!(Attachment { data: None, ..it.clone() });
            if let Some(data) = &it.data {
                file["bytes"] = data.0.len().into();
            }
            file
        };
        let mut heading = serde_json::json!({"id": self.id, "author": self.author});
        if !self.attachments.is_empty() {
            heading["attachments"] = self.attachments.iter().map(file).collect();
        }
        heading
    }
}

/// A file on a comment. The agent can open it if it comes with `data`; nobody fetches its `url`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Attachment {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Content>,
}

/// The answer to an event, sent after the commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    pub event: EventId,
    pub duplicate: bool,
    pub wakes: Vec<Wake>,
    /// The rules that a trigger matched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Name>,
    /// The instance has moved. The event is kept for its new hub, which will decide what it wakes.
    #[serde(default, skip_serializing_if = "is_false")]
    pub spooled: bool,
}

impl Accepted {
    /// Of an event that did nothing.
    pub fn new(event: EventId) -> Self {
        Self { event, duplicate: false, wakes: Vec::new(), rules: Vec::new(), spooled: false }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Wake {
    pub agent: Name,
    pub outcome: WakeOutcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// Why it was refused, such as `not_allowed` or `wake_budget`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// A token for `/v1/run/watch`, if the platform asked for those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Token>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WakeOutcome {
    Queued,
    Merged,
    Command,
    Refused,
}
