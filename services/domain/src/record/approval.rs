use std::sync::Arc;

use agenthub_protocol::id::EventId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Name;
use agenthub_protocol::rule::RuleAction;
use agenthub_protocol::trigger::Webhook;
use agenthub_protocol::{Access, json};
use serde::{Deserialize, Serialize};

use super::{Chain, Input, Place};
use crate::time::Millis;

/// A rule's action that waits for a verdict. It is complete, so what an approver saw is what is done.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pending {
    pub code: Name,
    pub cause: Triggered,
    pub task: Task,
    pub deed: Deed,
    pub asked_in: Option<Place>,
    pub bytes: usize,
    pub created_at: Millis,
    pub closes_at: Millis,
}

impl Pending {
    pub fn typed_code(&self) -> String {
        self.code.as_str().to_ascii_uppercase()
    }
}

/// The trigger that something follows from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Triggered {
    pub event: EventId,
    pub chain: Chain,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Arc<str>>,
}

impl Triggered {
    pub fn link(&self, entry: Decision) -> Decision {
        let is_chained = self.chain.correlation != self.event;
        Decision {
            event: Some(self.event.clone()),
            correlation: is_chained.then(|| self.chain.correlation.clone()),
            hop: is_chained.then_some(self.chain.hop),
            ..entry
        }
    }
}

/// One action of a rule, for one trigger.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Task {
    pub rule: Name,
    pub route: Option<Name>,
    pub action: RuleAction,
    /// Its idempotency key.
    pub key: String,
    /// The key was used before, and stays so whatever becomes of this.
    pub is_repeat: bool,
}

/// An action with its templates filled in.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Deed {
    pub place: Place,
    pub work: Work,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Run { agent_id: i64, access: Access, input: Arc<Input> },
    Post(String),
    Webhook(Box<Webhook>),
}

impl Deed {
    /// The least that its approver must have.
    pub fn access(&self) -> Access {
        if let Work::Run { access, .. } = self.work { access } else { Access::Read }
    }

    pub fn bytes(&self) -> usize {
        match &self.work {
            Work::Run { input, .. } => input.bytes(),
            Work::Post(text) => text.len(),
            Work::Webhook(webhook) => json::encode(webhook).len(),
        }
    }

    /// All of it, for an approver.
    pub fn describe(&self) -> String {
        let Place { platform_name: platform, thread, agent, .. } = &self.place;
        match &self.work {
            Work::Run { access, input, .. } => {
                let material = input.context.iter().filter_map(|it| Some((it.id.as_ref()?, &it.text)));
                let material: String = material.map(|(id, text)| format!("\n{id}: {text}")).collect();
                let prompt = &input.message.text;
                format!("Run {agent} with {access} access in {platform}/{thread}:\n{prompt}\n{material}")
            }
            Work::Post(text) => format!("Post to {platform}/{thread}:\n{text}"),
            Work::Webhook(webhook) => {
                let body = webhook.body.as_ref().map_or_else(|| json::encode(&webhook.trigger), json::encode);
                format!("Call the webhook of {platform} with:\n{body}")
            }
        }
    }
}
