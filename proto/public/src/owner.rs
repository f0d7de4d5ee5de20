//! The owner API. Request bodies refuse unknown fields, since a misspelt policy must not pass.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::{IntoParams, ToSchema};

use crate::action::{ActionType, CustomAction};
use crate::callback::{Evidence, Post};
use crate::connector::{Connector, Health};
use crate::credential::Token;
use crate::frame::{Cause, TokenUsage};
use crate::id::{DeliveryId, EventId, RunId, SessionId};
use crate::name::{InvalidName, Key, Name};
use crate::signature::Secret;
use crate::{Access, word_enum};

word_enum! {
    /// Whether strangers can comment on a platform, which sets its default policy.
    pub enum Visibility { Private, Public }
}

word_enum! {
    /// Which comments share one history.
    #[derive(Default)]
    pub enum Scope { #[default] Thread, Channel, User }
}

word_enum! {
    /// How a platform is shown that a run is under way.
    #[derive(Default)]
    pub enum Progress {
        /// Not at all.
        Final,
        /// One comment, which is edited as the run goes on, and last into its answer.
        Placeholder,
        /// Every activity, if the platform declared `activity`.
        #[default]
        Activities,
    }
}

word_enum! {
    /// What a session is doing, going by its run's last activity.
    pub enum SessionState { Pending, Active, AwaitingInput, Complete, Error, Stale }
}

word_enum! {
    pub enum RunState { Queued, Running, Waiting, Completed, Failed, Cancelled, Expired }
}

word_enum! {
    /// A delivery that arrived is erased, and only the ledger remembers it.
    pub enum DeliveryState { Pending, Dead }
}

word_enum! {
    #[derive(Default)]
    pub enum Order { #[default] Asc, Desc }
}

/// A name, or `*` for every one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum NamePattern {
    All,
    One(Name),
}

impl NamePattern {
    pub fn any_matches(patterns: &BTreeSet<Self>, name: &Name) -> bool {
        patterns.contains(&Self::All) || patterns.contains(&Self::One(name.clone()))
    }
}

impl FromStr for NamePattern {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        if text == "*" { Ok(Self::All) } else { text.parse().map(Self::One) }
    }
}

impl TryFrom<String> for NamePattern {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl From<NamePattern> for String {
    fn from(pattern: NamePattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("*"),
            Self::One(name) => name.fmt(f),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PlatformSpec {
    /// Required unless the platform takes no callbacks, as a source of triggers may, or they are pulled.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = "uri")]
    pub callback: Option<Url>,
    pub visibility: Visibility,
    /// The agents that the platform can reach, created if new. `*` is allowed only when private.
    #[schema(value_type = Vec<String>)]
    pub agents: BTreeSet<NamePattern>,
    /// The callbacks that the platform receives. The default is `["reply"]`.
    #[serde(default = "reply_only")]
    pub actions: BTreeSet<ActionType>,
    /// Access by role, over the defaults of the visibility. Role names ignore case.
    #[serde(default)]
    pub roles: BTreeMap<String, Access>,
    /// Access by author id, over `roles`.
    #[serde(default)]
    pub users: BTreeMap<String, Access>,
    #[serde(default)]
    pub approvers: Approvers,
    /// The platform's own actions, by name.
    #[serde(default)]
    #[schema(value_type = HashMap<String, CustomAction>)]
    pub custom_actions: BTreeMap<Name, CustomAction>,
    #[serde(default)]
    pub progress: Progress,
    /// Whether wakes and callbacks carry a token with which their run can be watched.
    #[serde(default)]
    pub watch: bool,
    /// Whether its callbacks wait to be pulled, instead of being sent.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub pull: bool,
    /// In place of `callback`, for a platform that the hub speaks to in its own API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connector: Option<Connector>,
}

impl PlatformSpec {
    /// With every other field at its default.
    pub fn new(
        callback: Option<Url>,
        visibility: Visibility,
        agents: impl IntoIterator<Item = NamePattern>,
    ) -> Self {
        Self {
            callback,
            visibility,
            agents: agents.into_iter().collect(),
            actions: reply_only(),
            roles: BTreeMap::new(),
            users: BTreeMap::new(),
            approvers: Approvers::default(),
            custom_actions: BTreeMap::new(),
            progress: Progress::default(),
            watch: false,
            pull: false,
            connector: None,
        }
    }
}

/// Who may answer a run's request for approval, if their access is at least the run's. Bots never may.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Approvers {
    /// Role names ignore case. Without `approvers`, they are `owner` and `admin`.
    #[serde(default)]
    pub roles: BTreeSet<String>,
    /// Author ids.
    #[serde(default)]
    pub users: BTreeSet<Key>,
}

impl Default for Approvers {
    fn default() -> Self {
        Self { roles: ["owner", "admin"].map(str::to_owned).into(), users: BTreeSet::new() }
    }
}

fn reply_only() -> BTreeSet<ActionType> {
    [ActionType::Reply].into()
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Platform {
    pub name: Name,
    #[serde(flatten)]
    pub spec: PlatformSpec,
    /// The `agenthub-key` of the current secret.
    pub key: String,
    /// Shown once, on creation and rotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub secret: Option<Secret>,
    /// Where a connector's platform sends its webhooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook_url: Option<String>,
    /// Of a connector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DaemonSpec {
    /// The agents that the daemon may serve, created if new.
    pub agents: BTreeSet<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Daemon {
    pub name: Name,
    #[serde(flatten)]
    pub spec: DaemonSpec,
    pub online: bool,
    /// When it last connected or disconnected.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    pub slots: u32,
    pub running: u32,
    /// Shown once, on creation and rotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
}

/// A one-time code that `POST /v1/pair` trades for a daemon's token.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PairingCode {
    /// Letter case and hyphens do not matter.
    pub code: Token,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// An agent can only narrow the access that a platform grants.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSpec {
    pub scope: Scope,
    /// By platform, over `scope`.
    #[schema(value_type = HashMap<String, Scope>)]
    pub scopes: BTreeMap<Name, Scope>,
    /// The agents that may hand work to this one.
    pub handoff_from: BTreeSet<Name>,
    /// Whether a handoff to it waits for one of the platform's approvers.
    pub handoff_approval: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_access: Option<Access>,
    pub roles: BTreeMap<String, Access>,
    pub users: BTreeMap<String, Access>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Agent {
    pub name: Name,
    #[serde(flatten)]
    pub spec: AgentSpec,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Settings {
    /// How many times in a row agents and bots may wake one another.
    pub hop_limit: u32,
    /// How many such wakes may follow from one comment in all.
    pub handoff_limit: u32,
    /// How much of a thread's history one run gets.
    pub history_bytes: u32,
    pub thread_wakes_per_hour: u32,
    /// How long a run may wait and work before it expires.
    pub run_expiry_secs: u32,
    /// How long a daemon may be away before the thread is told.
    pub offline_notice_secs: u32,
    /// How long the text of comments and triggers is kept for replays.
    pub retain_text_days: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            hop_limit: 3,
            handoff_limit: 10,
            history_bytes: 64 << 10,
            thread_wakes_per_hour: 120,
            run_expiry_secs: 7 * 86_400,
            offline_notice_secs: 30,
            retain_text_days: 0,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SettingsPatch {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hop_limit: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handoff_limit: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_bytes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread_wakes_per_hour: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_expiry_secs: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offline_notice_secs: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retain_text_days: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rotation {
    /// How long the old credential keeps working: a day by default, 30 at most. 0 revokes it now.
    pub overlap_secs: u32,
}

impl Default for Rotation {
    fn default() -> Self {
        Self { overlap_secs: 86_400 }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct OwnerToken {
    pub token: Token,
}

/// A one-time link to the web console.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ConsoleLink {
    pub url: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct WatchToken {
    pub token: Token,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: RunId,
    pub state: RunState,
    pub agent: Name,
    pub platform: Name,
    pub thread: Key,
    pub access: Access,
    pub session: SessionId,
    pub session_state: SessionState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The event that its chain of handoffs and reminders began with.
    pub correlation: EventId,
    pub hop: u32,
    /// 0 until it is first offered to a daemon.
    pub attempt: u32,
    /// How many comments woke it.
    pub messages: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub daemon: Option<Name>,
    /// Why it failed, expired or was cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub evidence: Option<Evidence>,
    /// The comments that the platform said it made of the run's callbacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub posts: Vec<Post>,
    /// Summed over its attempts, as far as the daemon reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<TokenUsage>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

/// A callback that has not arrived yet.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub id: DeliveryId,
    pub state: DeliveryState,
    #[serde(rename = "type")]
    pub kind: ActionType,
    pub platform: Name,
    pub thread: Key,
    pub agent: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<RunId>,
    /// Failed tries so far.
    pub attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// Absent when it is dead or waits behind another callback of its thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
}

/// Declares the query of a list: its own filters, then paging.
macro_rules! list_query {
    ($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty),* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
        #[serde(deny_unknown_fields)]
        #[into_params(parameter_in = Query)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: Option<$type>,)*
            /// The `next` of the page before.
            pub cursor: Option<Key>,
            /// 1 to 1,000; the default is 100.
            pub limit: Option<u32>,
        }
    };
}

pub(crate) use list_query;

list_query!(
    /// Platforms, daemons, agents, schedules and approvals are listed by name.
    NameQuery {}
);
list_query!(
    /// Runs are listed newest first.
    RunQuery { state: RunState, agent: Name, thread: Key }
);
list_query!(
    /// Deliveries are listed oldest first.
    DeliveryQuery { state: DeliveryState }
);
list_query!(LedgerQuery {
    thread: Key,
    run: RunId,
    /// A comment's or a trigger's id on its platform.
    comment: Key,
    /// An event's id: all that followed from it.
    correlation: EventId,
    /// By `seq`; the default is `asc`.
    #[param(inline)]
    order: Order
});
