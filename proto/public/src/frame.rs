//! Daemon and hub: the frames of the WebSocket at `GET /v1/daemon`.

use std::collections::BTreeMap;
use std::ops::Add;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::action::{ActionType, ActivityKind, CustomAction};
use crate::callback::Evidence;
use crate::credential::Token;
use crate::event::Comment;
use crate::id::{DeliveryId, EventId, RunId, SessionId};
use crate::name::{Key, Name};
use crate::{Access, is_false, null_as_default};

/// WebSocket close codes of our own. From 4000 up, the daemon must not reconnect.
pub mod close {
    /// The standard "try again later".
    pub const TRY_AGAIN: u16 = 1013;
    pub const UNSUPPORTED_PROTOCOL: u16 = 4000;
    pub const REPLACED: u16 = 4001;
    pub const REVOKED: u16 = 4003;

    pub fn is_final(code: u16) -> bool {
        code >= UNSUPPORTED_PROTOCOL
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum DaemonFrame {
    Hello(Hello),
    Activity(Activity),
    Finish(Finish),
    /// A frame from a later version of the protocol, to be ignored.
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum HubFrame {
    Welcome {
        /// The agents of the `hello` that this daemon's token may serve.
        #[serde(default)]
        agents: Vec<Name>,
        /// The runs of the `hello` that were given to this daemon. It gets a `cancel` for each other.
        #[serde(default)]
        running: Vec<Attempt>,
    },
    Run(Box<Assignment>),
    Finished {
        run: RunId,
        attempt: u32,
        accepted: bool,
    },
    Cancel(Attempt),
    Token {
        run: RunId,
        attempt: u32,
        token: Token,
    },
    /// A frame from a later version of the protocol, to be ignored.
    #[serde(other)]
    Unknown,
}

/// One attempt of one run.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub run: RunId,
    pub attempt: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Hello {
    pub protocol: u32,
    pub agents: Vec<Name>,
    /// How many unfinished runs the daemon takes at once. More than 1,024 counts as 1,024.
    pub slots: u32,
    /// Every run that the daemon holds, unacknowledged results included.
    #[serde(default, deserialize_with = "null_as_default")]
    pub running: Vec<Attempt>,
    /// By agent.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = HashMap<String, Abilities>)]
    pub abilities: BTreeMap<Name, Abilities>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Abilities {
    /// The most that the daemon lets a run do. Whatever such a run starts gets no more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_access: Option<Access>,
    /// Which of `history`, `search`, `model`, `dir` and `delete` the daemon answers, outside its slots.
    pub commands: Vec<Name>,
    /// The commands that the agent's own program has, up to 32.
    pub agent_commands: Vec<Name>,
}

/// What started a run, where it was not a mention. The run's first message comes from it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cause {
    Handoff {
        from: Name,
    },
    Reminder,
    Schedule,
    /// One of the owner's rules. The trigger is in the material.
    Trigger {
        rule: Name,
        event: EventId,
    },
    /// A rule wants one of its routes chosen. The result's text is that route's name, and is not posted.
    Router {
        rule: Name,
        event: EventId,
    },
    /// On one of the agent's suggestions.
    Verdict {
        suggestion: DeliveryId,
        accepted: bool,
    },
    /// For the daemon to answer, without the agent. The message is the command's arguments.
    Command {
        name: Name,
    },
    /// For the agent's own program. The message is the command's arguments.
    AgentCommand {
        name: Name,
    },
    /// From a later version of the protocol.
    #[serde(other)]
    Unknown,
}

/// A run as a daemon gets it, in a `run` frame or from `GET /v1/run`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Assignment {
    pub run: RunId,
    pub attempt: u32,
    pub token: Token,
    pub agent: Name,
    pub platform: Name,
    pub thread: Key,
    pub access: Access,
    /// The actions that the platform declared.
    pub actions: Vec<String>,
    /// The platform's own actions, by name. Absent where `more` is set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = HashMap<String, CustomAction>)]
    pub custom_actions: BTreeMap<Name, CustomAction>,
    /// The agents that take handoffs from this run. Absent where `more` is set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handoff_to: Vec<Name>,
    pub session: SessionRef,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The title of the thread. Anyone may have written it, so it is material.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The comments that woke the agent. Absent where `more` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<Vec<Comment>>,
    /// Everyone else's words. Absent where `more` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub material: Option<Vec<Comment>>,
    /// The thread has more new comments than `material` holds, or its platform did not give them.
    #[serde(default, skip_serializing_if = "is_false")]
    pub material_incomplete: bool,
    /// The W3C trace context of the event, where the hub traces it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// The text did not fit in the frame: fetch the whole run with `GET /v1/run`.
    #[serde(default, skip_serializing_if = "is_false")]
    pub more: bool,
}

impl Assignment {
    /// Whether the run's platform takes this kind of action.
    pub fn declares(&self, action: ActionType) -> bool {
        self.actions.contains(&action.to_string())
    }

    /// Leaves out all that can be large, for `GET /v1/run` to give.
    pub fn shrink(&mut self) {
        (self.title, self.url, self.messages, self.material) = (None, None, None, None);
        (self.custom_actions, self.handoff_to, self.more) = (BTreeMap::new(), Vec::new(), true);
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SessionRef {
    pub id: SessionId,
    /// The handle from the session's last `finish`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Activity {
    pub run: RunId,
    pub attempt: u32,
    pub kind: ActivityKind,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finish {
    pub run: RunId,
    pub attempt: u32,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub evidence: Option<Evidence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<RunError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<TokenUsage>,
}

/// The model tokens that an attempt used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct TokenUsage {
    /// Cached tokens included.
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
}

impl Add for TokenUsage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_add(other.cached_input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
        }
    }
}

impl Finish {
    pub fn new(run: RunId, attempt: u32, outcome: Outcome) -> Self {
        Self { run, attempt, outcome, text: None, resume: None, evidence: None, error: None, usage: None }
    }

    /// What a hub takes in place of an invalid result. Refusing it would have it repeated for ever.
    pub fn invalid(run: RunId, attempt: u32, message: String) -> Self {
        let error = Some(RunError { code: "invalid_result".to_owned(), message, retry_after_secs: None });
        Self { error, ..Self::new(run, attempt, Outcome::Failed) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Failed,
    Cancelled,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunError {
    /// A short word for programs. The ledger keeps it.
    #[serde(default)]
    pub code: String,
    /// What went wrong and what to do. It is posted in the thread.
    #[serde(default)]
    pub message: String,
    /// The cause will pass, as a rate limit does: the hub parks the run for this long, up to a day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_secs: Option<u32>,
}
