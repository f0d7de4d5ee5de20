//! A trigger's fields, as conditions and templates name them.

use std::borrow::Cow;

use agenthub_protocol::json;
use agenthub_protocol::name::{Key, Name, fold};
use agenthub_protocol::trigger::Trigger;
use serde_json::{Map, Value, json};
use strum::{EnumCount, VariantArray};

const ACTOR_FIELDS: [&str; 4] = ["id", "name", "role", "bot"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumCount, VariantArray, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Field {
    Source,
    Kind,
    Id,
    Subject,
    Actor,
    Title,
    Url,
    Data,
    Text,
}

impl Field {
    pub(super) fn named(name: &str) -> Result<Self, String> {
        name.parse().map_err(|_| {
            let known: Vec<_> = Self::VARIANTS.iter().map(Self::to_string).collect();
            format!("a trigger has no `{name}`, only {}", known.join(", "))
        })
    }

    pub(super) fn check_member(self, name: &str) -> Result<(), String> {
        match self {
            Self::Data => Ok(()),
            Self::Actor if ACTOR_FIELDS.contains(&name) => Ok(()),
            Self::Actor => Err(format!("`actor` has no `{name}`, only {}", ACTOR_FIELDS.join(", "))),
            _ => Err(format!("`{self}` is a string, and has no `{name}`")),
        }
    }

    /// Whether the ledger leaves it out.
    pub(super) fn is_content(self) -> bool {
        matches!(self, Self::Title | Self::Url | Self::Data | Self::Text)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub source: &'a Name,
    pub trigger: &'a Trigger,
}

pub(super) enum Fact<'a> {
    Text(&'a str),
    Object(Cow<'a, Map<String, Value>>),
}

impl<'a> Facts<'a> {
    /// What the trigger left out is empty, so that a condition need not ask first.
    pub(super) fn get(self, field: Field) -> Fact<'a> {
        let Trigger { kind, id, actor, title, text, url, data, .. } = self.trigger;
        Fact::Text(match field {
            Field::Source => self.source.as_str(),
            Field::Kind => kind.as_str(),
            Field::Id => id.as_ref().map_or("", Key::as_str),
            Field::Subject => self.trigger.subject().as_str(),
            Field::Title => title.as_deref().unwrap_or_default(),
            Field::Url => url.as_deref().unwrap_or_default(),
            Field::Text => text.as_deref().unwrap_or_default(),
            Field::Data => return Fact::Object(Cow::Borrowed(data)),
            Field::Actor => {
                let actor = actor.as_ref();
                let values = [
                    json!(actor.map_or("", |it| it.id.as_str())),
                    json!(actor.and_then(|it| it.name.as_deref()).unwrap_or_default()),
                    json!(fold(actor.and_then(|it| it.role.as_deref()).unwrap_or_default())),
                    json!(actor.is_some_and(|it| it.bot)),
                ];
                return Fact::Object(Cow::Owned(
                    ACTOR_FIELDS.map(str::to_owned).into_iter().zip(values).collect(),
                ));
            }
        })
    }

    /// A field or a part of one, in JSON unless it is a string.
    pub(super) fn text(self, field: Field, members: &[&str]) -> Option<Cow<'a, str>> {
        let object = match self.get(field) {
            Fact::Text(text) => return Some(text.into()),
            Fact::Object(object) => object,
        };
        let Some((first, rest)) = members.split_first() else { return Some(json::encode(&object).into()) };
        match rest.iter().try_fold(object.get(*first)?, |value, name| member_of(value, name))? {
            Value::Null => None,
            Value::String(text) => Some(text.clone().into()),
            other => Some(other.to_string().into()),
        }
    }
}

fn member_of<'v>(value: &'v Value, name: &str) -> Option<&'v Value> {
    match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    }
}
