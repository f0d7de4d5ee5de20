//! Source to hub: something other than a comment that may start work, as the owner's rules decide.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::action::is_link;
use crate::event::Author;
use crate::id::{DeliveryId, EventId, RunId};
use crate::name::{Key, Name};
use crate::problem::Problem;
use crate::{json, limits, null_as_default, word_enum};

word_enum! {
    #[derive(Default)]
    pub enum TriggerType { #[default] Trigger }
}

/// A release, a failed check, a feed item. All of it reaches an agent as material only.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trigger {
    #[serde(rename = "type")]
    pub event_type: TriggerType,
    /// What happened, such as `check.failed`.
    pub kind: Key,
    /// What it happened to, such as `pr:42`. The default is the kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Key>,
    /// The source's id, by which a duplicate of the same kind and subject is recognised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Key>,
    /// Who did it. Rules can ask, but an actor has no authority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<Author>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Anything else for rules and templates to read.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Option<Object>)]
    pub data: Map<String, Value>,
    /// The callback that led to this, which makes it a hop in that callback's chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<DeliveryId>,
    /// The run that led to this, likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
}

impl Trigger {
    /// With no other field.
    pub fn new(kind: Key) -> Self {
        Self {
            event_type: TriggerType::Trigger,
            kind,
            subject: None,
            id: None,
            actor: None,
            title: None,
            text: None,
            url: None,
            data: Map::new(),
            delivery: None,
            run: None,
        }
    }

    pub fn subject(&self) -> &Key {
        self.subject.as_ref().unwrap_or(&self.kind)
    }

    pub fn validate(&self) -> Result<(), Problem> {
        self.actor.iter().try_for_each(|actor| actor.validate("actor"))?;
        let sizes = [
            ("title", self.title.as_ref().map_or(0, String::len), limits::TRIGGER_TITLE),
            ("text", self.text.as_ref().map_or(0, String::len), limits::REPLY_TEXT),
            ("data", json::encode(&self.data).len(), limits::TRIGGER_DATA),
        ];
        if let Some((field, _, limit)) = sizes.into_iter().find(|(_, size, limit)| size > limit) {
            return Err(Problem::too_large(field, limit));
        }
        if self.url.as_ref().is_some_and(|url| !url.is_empty() && !is_link(url)) {
            let why = format!("must be an http or https URL of up to {} bytes, with no spaces", limits::LINK);
            return Err(Problem::invalid("url", why));
        }
        Ok(())
    }
}

/// What a rule's `webhook` action sends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Webhook {
    pub event: EventId,
    /// The platform that sent the trigger.
    pub source: Name,
    pub rule: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Name>,
    /// The action's idempotency key.
    pub key: String,
    pub trigger: Trigger,
    /// The rule's own body, which goes out in place of the whole callback.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub body: Option<Value>,
}
