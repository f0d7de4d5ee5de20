//! The owner's rules for triggers, and the actions of theirs that wait for approval.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::id::EventId;
use crate::name::{Key, Name};
use crate::owner::NamePattern;
use crate::{Access, is_false, word_enum};

/// Tried in order. The first that matches acts, and is the last unless it says `continue`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub rules: Vec<Rule>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: Name,
    /// The platforms whose triggers it takes, or `*` for all.
    #[schema(value_type = Vec<String>)]
    pub from: BTreeSet<NamePattern>,
    /// A CEL condition. Without one, every trigger of those platforms matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// Whether later rules see a trigger that this one matched.
    #[serde(default, rename = "continue", skip_serializing_if = "is_false")]
    pub continues: bool,
    /// How many triggers it acts on in an hour. The default is 120.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_per_hour: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<RuleAction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub router: Option<Router>,
}

/// A `read` run on the owner's own daemon, which picks one of the routes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Router {
    pub agent: Name,
    /// What else it should know in order to choose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    pub routes: Vec<Route>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub name: Name,
    /// When to choose it.
    pub description: String,
    pub actions: Vec<RuleAction>,
}

/// `thread`, `key`, `prompt`, `text` and the strings of `body` are templates, as in `ci:{{ subject }}`.
/// An action is done once for each trigger or, if it has a `key`, once for each value of that.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum RuleAction {
    Run {
        agent: Name,
        platform: Name,
        /// The default is the trigger's subject.
        #[serde(skip_serializing_if = "Option::is_none")]
        thread: Option<String>,
        prompt: String,
        /// The default is `read`.
        #[serde(skip_serializing_if = "Option::is_none")]
        access: Option<Access>,
        #[serde(skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        approval: Option<ApprovalSpec>,
    },
    Post {
        platform: Name,
        #[serde(skip_serializing_if = "Option::is_none")]
        thread: Option<String>,
        text: String,
        /// Whom the platform shows as its author. The default is `agenthub`.
        #[serde(skip_serializing_if = "Option::is_none")]
        agent: Option<Name>,
        #[serde(skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        approval: Option<ApprovalSpec>,
    },
    Webhook {
        /// One that declared `webhook`. Its callback URL is called, with its signature.
        platform: Name,
        /// Sent in place of the usual callback.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<Object>)]
        body: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        approval: Option<ApprovalSpec>,
    },
    /// Only records the trigger.
    Archive {},
}

word_enum! {
    pub enum RuleActionType { Run, Post, Webhook, Archive }
}

impl RuleAction {
    pub fn kind(&self) -> RuleActionType {
        match self {
            Self::Run { .. } => RuleActionType::Run,
            Self::Post { .. } => RuleActionType::Post,
            Self::Webhook { .. } => RuleActionType::Webhook,
            Self::Archive {} => RuleActionType::Archive,
        }
    }
}

/// The owner can always give the verdict. With `ask`, so can the approvers in a thread.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApprovalSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ask: Option<Ask>,
    /// Silence for this long denies. The default is a day, and the most 7 days.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_secs: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Ask {
    pub platform: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// Whom approvers address their `/approve` to.
    pub agent: Name,
}

/// An action that waits for a verdict.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    /// What an approver types, in any letter case.
    pub code: Name,
    pub event: EventId,
    pub rule: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Name>,
    pub action: RuleActionType,
    pub platform: Name,
    pub thread: Key,
    /// All that would be done. A list has only its start.
    pub text: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}
