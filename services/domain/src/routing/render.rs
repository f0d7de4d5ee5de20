//! Fills a rule's actions in with one trigger.

use std::borrow::Cow;
use std::sync::Arc;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::event::{Author, Comment};
use agenthub_protocol::id::EventId;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::rule::{ApprovalSpec, Ask, Router, RuleAction};
use agenthub_protocol::trigger::Webhook;
use agenthub_protocol::{Access, json, limits};
use serde_json::Value;
use strum::VariantArray;

use super::facts::{Facts, Field};
use super::template::{Slot, TOO_LARGE, as_link, as_markdown, render};
use crate::catalog::Catalog;
use crate::keys::Keys;
use crate::policy;
use crate::record::{Deed, Input, Place, Task, Work};

pub(crate) const EMPTY_TEXT: &str = "empty_text";
/// What a router answers where no route fits.
pub(super) const NO_ROUTE: &str = "none";
/// The `agent` of a callback that no agent is behind.
const THE_HUB: &str = "agenthub";

/// A refusal is a word for the ledger.
type Rendered<T> = Result<T, &'static str>;

pub(crate) fn approval_of(action: &RuleAction) -> Option<&ApprovalSpec> {
    match action {
        RuleAction::Run { approval, .. }
        | RuleAction::Post { approval, .. }
        | RuleAction::Webhook { approval, .. } => approval.as_ref(),
        RuleAction::Archive {} => None,
    }
}

pub(super) fn key_of(action: &RuleAction) -> Option<&String> {
    match action {
        RuleAction::Run { key, .. } | RuleAction::Post { key, .. } | RuleAction::Webhook { key, .. } => {
            key.as_ref()
        }
        RuleAction::Archive {} => None,
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Rendering<'a> {
    pub catalog: &'a Catalog,
    pub keys: &'a Keys,
    pub event: &'a EventId,
    pub facts: Facts<'a>,
}

impl Rendering<'_> {
    pub(crate) fn task(&self, rule: &Name, route: Option<&Name>, action: &RuleAction) -> Rendered<Task> {
        let once_for =
            key_of(action).map(|key| render(key, 2 * limits::REPLY_TEXT, |slot| self.identifier(slot)));
        let once_for = once_for.transpose()?;
        // Keyed, since the ledger keeps it and it may be made of text.
        let hash = self.keys.hash_verbatim(&json::encode(&(rule, route, action, &once_for))).0;
        // With the event first, new keys are stored side by side.
        let key = if once_for.is_some() { hash } else { format!("{}_{hash:.16}", self.event) };
        Ok(Task { rule: rule.clone(), route: route.cloned(), action: action.clone(), key, is_repeat: false })
    }

    /// `None` for an action that does nothing.
    pub(crate) fn deed(&self, task: &Task) -> Rendered<Option<Deed>> {
        let (place, work) = match &task.action {
            RuleAction::Run { agent, platform, thread, prompt, access, .. } => {
                let place = self.place(platform, None, thread.as_deref(), Some(agent))?;
                let allowed = self.catalog.access(place.platform, agent, &policy::the_owner());
                let access = allowed.min(access.unwrap_or(Access::Read));
                let agent = self.catalog.agents().get(agent).filter(|_| access != Access::None);
                let input = Arc::new(self.input(self.prompt(prompt)?));
                (place, Work::Run { agent_id: agent.ok_or("not_allowed")?.id, access, input })
            }
            RuleAction::Post { platform, thread, text, agent, .. } => {
                let place =
                    self.place(platform, Some(ActionType::Reply), thread.as_deref(), agent.as_ref())?;
                let text = render(text, limits::REPLY_TEXT, |slot| {
                    let value = slot.value(self.facts).unwrap_or_default();
                    Some(if slot.field == Field::Url { as_link(&value) } else { as_markdown(&value) }.into())
                })?;
                (place, Work::Post(Some(text).filter(|text| !text.trim().is_empty()).ok_or(EMPTY_TEXT)?))
            }
            RuleAction::Webhook { platform, body, .. } => {
                let mut room = 2 * limits::REPLY_TEXT;
                let webhook = Webhook {
                    event: self.event.clone(),
                    source: self.facts.source.clone(),
                    rule: task.rule.clone(),
                    route: task.route.clone(),
                    key: task.key.clone(),
                    trigger: self.facts.trigger.clone(),
                    body: body.as_ref().map(|body| self.body(body, &mut room)).transpose()?,
                };
                (
                    self.place(platform, Some(ActionType::Webhook), None, None)?,
                    Work::Webhook(Box::new(webhook)),
                )
            }
            RuleAction::Archive {} => return Ok(None),
        };
        Ok(Some(Deed { place, work }))
    }

    pub(crate) fn place_to_ask(&self, Ask { platform, thread, agent }: &Ask) -> Rendered<Place> {
        self.place(platform, Some(ActionType::Reply), thread.as_deref(), Some(agent))
    }

    pub(crate) fn question_for(&self, router: &Router) -> Rendered<Input> {
        let routes: String =
            router.routes.iter().map(|it| format!("\n- {}: {}", it.name, it.description.trim())).collect();
        let advice = self.prompt(router.prompt.as_deref().unwrap_or_default())?;
        let text = format!(
            "Choose a route for the trigger that the material describes. The routes are:\n{routes}\n\n{advice}\n\n\
             Answer with the name of one route and nothing else, or with `{NO_ROUTE}` if none fits."
        );
        Ok(self.input(text))
    }

    fn place(
        &self,
        platform: &Name,
        needs: Option<ActionType>,
        thread: Option<&str>,
        agent: Option<&Name>,
    ) -> Rendered<Place> {
        let platform = self.catalog.platforms().get(platform);
        let platform = platform.filter(|it| needs.is_none_or(|kind| it.takes(kind))).ok_or("undeclared")?;
        let thread = match thread {
            Some(thread) => {
                render(thread, limits::KEY, |slot| self.identifier(slot))?.parse().map_err(|_| TOO_LARGE)?
            }
            None => self.facts.trigger.subject().clone(),
        };
        let agent = agent.cloned().unwrap_or_else(|| THE_HUB.parse().expect("this is a valid name"));
        Ok(Place { platform: platform.id, platform_name: platform.name.clone(), thread, agent })
    }

    /// An empty part would send unrelated triggers to one thread, or take them for one another.
    fn identifier(&self, slot: &Slot) -> Option<Cow<'_, str>> {
        slot.value(self.facts).filter(|value| !value.is_empty())
    }

    /// An agent obeys its prompt, so a slot becomes a pointer into the material, and never the words themselves.
    fn prompt(&self, template: &str) -> Rendered<String> {
        render(template, limits::REPLY_TEXT, |slot| match slot.field {
            Field::Source => slot.value(self.facts),
            _ => Some(format!("[material trigger.{}]", slot.path).into()),
        })
    }

    fn input(&self, prompt: String) -> Input {
        let key = |text: String| text.parse::<Key>().expect("names are far shorter than a key may be");
        let source = self.facts.source;
        let author = Author {
            id: key(format!("source:{source}")),
            name: Some(source.to_string()),
            role: None,
            bot: true,
        };
        let is_given = |field: &&Field| match field {
            Field::Actor => self.facts.trigger.actor.is_some(),
            Field::Data => !self.facts.trigger.data.is_empty(),
            _ => **field != Field::Source,
        };
        let material = Field::VARIANTS.iter().filter(is_given).filter_map(|&field| {
            let text = self.facts.text(field, &[]).filter(|text| !text.is_empty())?.into_owned();
            Some(Comment {
                id: Some(key(format!("trigger.{field}"))),
                author: author.clone(),
                text,
                attachments: Vec::new(),
            })
        });
        Input { context: material.collect(), ..Input::saying(policy::the_owner(), prompt) }
    }

    fn body(&self, template: &Value, room: &mut usize) -> Rendered<Value> {
        Ok(match template {
            Value::String(text) => {
                let text = render(text, *room, |slot| Some(slot.value(self.facts).unwrap_or_default()))?;
                *room -= text.len();
                text.into()
            }
            Value::Array(items) => items.iter().map(|item| self.body(item, room)).collect::<Rendered<_>>()?,
            Value::Object(fields) => {
                let fields = fields.iter().map(|(name, item)| Ok((name.clone(), self.body(item, room)?)));
                Value::Object(fields.collect::<Rendered<_>>()?)
            }
            other => other.clone(),
        })
    }
}
