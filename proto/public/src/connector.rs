//! A platform that the hub speaks to in that platform's own API. `docs/connectors` says what each kind needs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;
use utoipa::ToSchema;

use crate::action::{ActionType, CustomAction};
use crate::credential::Token;
use crate::name::Name;
use crate::owner::{PlatformSpec, Progress, Visibility};
use crate::problem::Problem;
use crate::{is_false, json, limits, word_enum};

/// The custom action of Gitea and GitHub. Its callback waits for the end of the run, which pushes the branch.
pub const PULL_REQUEST: &str = "pull_request";
const MOST_ACCOUNTS: usize = 32;
const MOST_CHANNELS: usize = 200;

word_enum! {
    /// `gitea` also serves Forgejo, and `feishu` Lark.
    pub enum ConnectorKind { Mattermost, Gitea, Github, Slack, Linear, Discourse, Zulip, Feishu, Feed }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Connector {
    pub kind: ConnectorKind,
    /// The server, or a feed's URL. GitHub, Slack, Linear and Feishu have a default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = "uri")]
    pub api_url: Option<Url>,
    /// What the platform signs its webhooks with. Never shown, and kept if left out. An empty one removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_secret: Option<Token>,
    /// By agent. The first also speaks for rules, and for agents that have none.
    #[serde(default)]
    #[schema(value_type = HashMap<String, Account>)]
    pub accounts: BTreeMap<Name, Account>,
    /// The only channels, repositories, teams or categories that it listens to. Empty is all.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub channels: BTreeSet<String>,
    /// The only people who can wake an agent, by id or user name. Empty leaves it to the policy.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub users: BTreeSet<String>,
    /// Nobody can wake an agent from a repository that is public.
    #[serde(default, skip_serializing_if = "is_false")]
    pub private_only: bool,
    /// How often it polls, or pings its socket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll_secs: Option<u32>,
}

/// Its secrets are never shown, and are kept if left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Account {
    /// What goes with the token, where something does: an app's id, a bot's email address or a user name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// A token, an API key, an app's secret or its private key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    /// Where each account is an app that signs its own webhooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_secret: Option<Token>,
    /// For Slack's Socket Mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub socket_token: Option<Token>,
}

word_enum! {
    pub enum HealthState { Starting, Healthy, Unhealthy }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub state: HealthState,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Fault {
    /// Such as `account claude`.
    pub part: String,
    pub cause: String,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CheckRequest {
    /// Also create the platform's webhooks, where its API allows that.
    pub set_up: bool,
    /// Tried in place of the saved one, and not saved. A secret that it leaves out is the saved one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connector: Option<Connector>,
}

/// What the platform said just now.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Checkup {
    /// By agent, the user name of each account that works.
    #[schema(value_type = HashMap<String, String>)]
    pub accounts: BTreeMap<Name, String>,
    /// Why it cannot work.
    pub faults: Vec<String>,
    /// What was set up, and what is left for the owner to do.
    pub notes: Vec<String>,
    /// The owner still has to give the platform `hook_url`.
    pub needs_webhook: bool,
    /// One of its repositories is.
    pub is_public: bool,
}

impl ConnectorKind {
    pub fn is_forge(self) -> bool {
        matches!(self, Self::Gitea | Self::Github)
    }

    pub fn has_webhooks(self) -> bool {
        !matches!(self, Self::Mattermost | Self::Zulip | Self::Feed)
    }

    /// Each account is an app, which signs its own webhooks.
    pub fn signs_by_account(self) -> bool {
        matches!(self, Self::Slack | Self::Linear | Self::Feishu)
    }

    /// The owner makes up one secret for all of its webhooks.
    pub fn shares_a_webhook_secret(self) -> bool {
        self.has_webhooks() && !self.signs_by_account()
    }

    pub fn default_url(self) -> Option<&'static str> {
        match self {
            Self::Github => Some("https://api.github.com"),
            Self::Slack => Some("https://slack.com"),
            Self::Linear => Some("https://api.linear.app"),
            Self::Feishu => Some("https://open.feishu.cn"),
            _ => None,
        }
    }

    /// What an account's `id` is, where it must have one.
    pub fn required_id(self) -> Option<&'static str> {
        match self {
            Self::Discourse => Some("user name"),
            Self::Zulip => Some("email address"),
            Self::Feishu => Some("app id"),
            _ => None,
        }
    }

    fn actions(self) -> &'static [ActionType] {
        use ActionType::*;
        match self {
            Self::Mattermost | Self::Slack | Self::Zulip | Self::Feishu => {
                &[Reply, Activity, Attachment, History, State]
            }
            Self::Gitea => &[Reply, Activity, Attachment, History, State, Status],
            Self::Github => &[Reply, Activity, History, State, Status],
            Self::Discourse => &[Reply, Activity, Attachment, History],
            Self::Linear => &[Reply, Activity],
            Self::Feed => &[],
        }
    }
}

impl Connector {
    pub fn new(kind: ConnectorKind) -> Self {
        Self {
            kind,
            api_url: None,
            webhook_secret: None,
            accounts: BTreeMap::new(),
            channels: BTreeSet::new(),
            users: BTreeSet::new(),
            private_only: false,
            poll_secs: None,
        }
    }

    pub fn without_secrets(&self) -> Self {
        let accounts = self
            .accounts
            .iter()
            .map(|(agent, it)| (agent.clone(), Account { id: it.id.clone(), ..Account::default() }));
        Self { webhook_secret: None, accounts: accounts.collect(), ..self.clone() }
    }

    pub fn is_same_site(&self, other: &Self) -> bool {
        (self.kind, &self.api_url) == (other.kind, &other.api_url)
    }

    /// Fills in the secrets that were left out, unless they would go to another server.
    pub fn keep_secrets(&mut self, before: Option<&Self>) {
        let before = before.filter(|it| it.is_same_site(self));
        let keep = |new: &mut Option<Token>, old: Option<&Token>| {
            *new = new.take().or_else(|| old.cloned()).filter(|it| !it.expose().trim().is_empty());
            // A pasted one often ends in a line break.
            *new = new.as_ref().map(|it| Token::new(it.expose()));
        };
        keep(&mut self.webhook_secret, before.and_then(|it| it.webhook_secret.as_ref()));
        for (agent, new) in &mut self.accounts {
            let old = before.and_then(|it| it.accounts.get(agent)).cloned().unwrap_or_default();
            keep(&mut new.token, old.token.as_ref());
            keep(&mut new.webhook_secret, old.webhook_secret.as_ref());
            keep(&mut new.socket_token, old.socket_token.as_ref());
        }
    }

    /// What an account's webhooks are signed with.
    pub fn secret_of<'a>(&'a self, account: &'a Account) -> Option<&'a Token> {
        let secret = account.webhook_secret.as_ref().or(self.webhook_secret.as_ref());
        secret.filter(|it| !it.expose().is_empty())
    }

    pub fn validate(&self, spec: &PlatformSpec) -> Result<(), Problem> {
        let kind = self.kind;
        let invalid = |field: &str, why: &str| Err(Problem::invalid(format_args!("connector.{field}"), why));
        match &self.api_url {
            None if kind.default_url().is_none() => return invalid("api_url", "is required"),
            Some(url)
                if !matches!(url.scheme(), "http" | "https") || url.as_str().len() > limits::CALLBACK_URL =>
            {
                return invalid("api_url", "must be an http or https URL, of up to 4 KiB");
            }
            _ => {}
        }
        let is_repository = |name: &String| name.split('/').map(str::is_empty).eq([false, false]);
        if spec.callback.is_some() || spec.pull {
            return Err(Problem::invalid("connector", "takes the place of `callback` and `pull`"));
        } else if self.accounts.is_empty() != (kind == ConnectorKind::Feed)
            || self.accounts.len() > MOST_ACCOUNTS
        {
            return invalid("accounts", "a feed has none, and any other kind 1 to 32");
        } else if self.channels.len() > MOST_CHANNELS {
            return invalid("channels", "may list 200");
        } else if kind.is_forge() && !self.channels.iter().all(is_repository) {
            return invalid("channels", "a repository is written as OWNER/NAME");
        } else if kind.is_forge() && self.channels.is_empty() && self.webhook_secret.is_none() {
            return invalid(
                "channels",
                "must list the repositories to poll, since there is no `webhook_secret`",
            );
        } else if self.poll_secs.is_some_and(|secs| !(1..=86_400).contains(&secs)) {
            return invalid("poll_secs", "must be 1 to 86400");
        } else if let Some(action) = spec.actions.iter().find(|it| !kind.actions().contains(it)) {
            return Err(Problem::invalid("actions", format_args!("the {kind} connector has no `{action}`")));
        } else if spec.custom_actions.keys().any(|name| !kind.is_forge() || name.as_str() != PULL_REQUEST) {
            return Err(Problem::invalid(
                "custom_actions",
                "a connector has none, apart from a repository's `pull_request`",
            ));
        }
        self.accounts.iter().try_for_each(|(agent, account)| self.validate_account(agent, account))
    }

    fn validate_account(&self, agent: &Name, account: &Account) -> Result<(), Problem> {
        let invalid = |field: &str, why: &str| {
            Err(Problem::invalid(format_args!("connector.accounts.{agent}.{field}"), why))
        };
        let others = || self.accounts.iter().filter(|(other, _)| *other != agent).map(|(_, it)| it);
        let secret = self.secret_of(account);
        if account.token.is_none() {
            invalid("token", "is required")
        } else if let Some(id) = self.kind.required_id().filter(|_| account.id.is_none()) {
            invalid("id", &format!("is required: the account's {id}"))
        } else if others().any(|it| (&it.token, &it.id) == (&account.token, &account.id)) {
            invalid("token", "is another agent's too, and each needs an account of its own")
        } else if self.kind == ConnectorKind::Github && account.id.is_some() && self.channels.is_empty() {
            Err(Problem::invalid(
                "connector.channels",
                "must list an App's repositories, since others may install it on theirs",
            ))
        } else if !self.kind.signs_by_account() || account.socket_token.is_some() {
            Ok(())
        } else if secret.is_none() || others().any(|it| self.secret_of(it) == secret) {
            invalid("webhook_secret", "is required, and is that app's own")
        } else {
            Ok(())
        }
    }
}

impl PlatformSpec {
    /// A connector with no `actions` gets all that it can do.
    pub fn parse(body: &[u8]) -> Result<Self, Problem> {
        let value = json::parse_object(body)?;
        let lists_actions = value.get("actions").is_some();
        let mut spec: Self = json::typed(value)?;
        if !lists_actions {
            spec.offer_all_of_its_connector();
        }
        // Linear's activities must keep their order, and the first is due at once.
        if spec.connector.as_ref().is_some_and(|it| it.kind == ConnectorKind::Linear) {
            spec.progress = Progress::Placeholder;
        }
        Ok(spec)
    }

    /// A connector with no accounts or agents yet. `None` where its kind needs to be told the visibility.
    pub fn of_connector(kind: ConnectorKind, visibility: Option<Visibility>) -> Option<Self> {
        let connector =
            Connector { private_only: kind.is_forge() && visibility.is_none(), ..Connector::new(kind) };
        let (implied, progress) = match kind {
            ConnectorKind::Feed => (Some(Visibility::Public), Progress::Final),
            _ => (kind.is_forge().then_some(Visibility::Private), Progress::Placeholder),
        };
        let mut spec =
            Self { connector: Some(connector), progress, ..Self::new(None, visibility.or(implied)?, []) };
        spec.offer_all_of_its_connector();
        Some(spec)
    }

    /// The owner's word, which then holds for public repositories too. A connector's actions follow it.
    pub fn choose_visibility(&mut self, visibility: Visibility) {
        let was = std::mem::replace(&mut self.visibility, visibility);
        let Some(connector) = &mut self.connector else { return };
        connector.private_only = false;
        if visibility != was {
            self.custom_actions.clear();
            self.offer_all_of_its_connector();
        }
    }

    /// Where strangers' words reach an agent, it only gets to speak.
    fn offer_all_of_its_connector(&mut self) {
        let Some(kind) = self.connector.as_ref().map(|it| it.kind) else { return };
        let is_private = self.visibility == Visibility::Private;
        self.actions =
            kind.actions().iter().copied().filter(|it| is_private || *it != ActionType::Status).collect();
        if kind.is_forge() && is_private {
            let description = "Open a pull request from this run's branch, once the run has ended and the branch is pushed.";
            let (text, title) =
                (json!({"type": "string"}), json!({"type": "string", "minLength": 1, "maxLength": 250}));
            let schema = json!({
                "type": "object", "required": ["title"], "additionalProperties": false,
                "properties": {"title": title, "body": text, "base": text},
            });
            let action = CustomAction { description: description.to_owned(), schema };
            self.custom_actions.extend(PULL_REQUEST.parse().map(|name| (name, action)));
        }
    }
}
