//! What an instance's owner has set up. It changes rarely, so it is cached whole under a version.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use agenthub_protocol::Access;
use agenthub_protocol::action::{ActionType, CustomAction};
use agenthub_protocol::event::Author;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{AgentSpec, DaemonSpec, PlatformSpec, Scope, Settings};
use agenthub_protocol::problem::Problem;
use agenthub_protocol::signature::Secret;
use serde::{Deserialize, Serialize};

use crate::credential::{Rotating, TokenHash};
use crate::keys::{KeyMaterial, Keys};
use crate::mention::Mentions;
use crate::routing::RuleBook;
use crate::time::Millis;
use crate::{policy, schema};

/// Rows refer to a platform by id, so that a new one inherits nothing from a deleted namesake.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PlatformId(pub i64);

impl PlatformId {
    /// For receipts that hold across platforms.
    pub const NONE: Self = Self(0);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DaemonId(pub i64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Platform {
    pub id: PlatformId,
    pub name: Name,
    pub spec: PlatformSpec,
    pub secrets: Rotating<Secret>,
    /// Compiled on first use.
    #[serde(skip)]
    validators: OnceLock<Arc<BTreeMap<Name, schema::Checker>>>,
}

impl Platform {
    pub fn new(id: PlatformId, name: Name, spec: PlatformSpec, secrets: Rotating<Secret>) -> Self {
        Self { id, name, spec, secrets, validators: OnceLock::new() }
    }

    /// Whether it receives this kind of callback.
    pub fn takes(&self, kind: ActionType) -> bool {
        kind == ActionType::Custom || self.spec.actions.contains(&kind)
    }

    /// Whether an agent's action of this kind is wanted, by the platform or by a watcher.
    pub fn offers(&self, kind: ActionType) -> bool {
        self.takes(kind) || (kind == ActionType::Activity && self.spec.watch)
    }

    pub fn validator(&self, action: &Name) -> Option<&schema::Checker> {
        let compile = |(name, action): (&Name, &CustomAction)| {
            Some((name.clone(), schema::compile(&action.schema).ok()?))
        };
        self.validators
            .get_or_init(|| Arc::new(self.spec.custom_actions.iter().filter_map(compile).collect()))
            .get(action)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Daemon {
    pub id: DaemonId,
    pub name: Name,
    pub spec: DaemonSpec,
    pub tokens: Rotating<TokenHash>,
    /// A code that can be traded for a token, and until when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pairing: Option<(TokenHash, Millis)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Agent {
    /// Part of its sessions' keys, so that a later namesake starts with no history.
    pub id: i64,
    pub name: Name,
    pub spec: AgentSpec,
}

impl Agent {
    pub fn scope_on(&self, platform: &Name) -> Scope {
        self.spec.scopes.get(platform).copied().unwrap_or(self.spec.scope)
    }
}

/// One stored piece of a catalog.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Owner(Rotating<TokenHash>),
    Settings(Settings),
    /// Those of an instance that has come from another hub.
    Keys(KeyMaterial),
    Rules(Arc<RuleBook>),
    Platform(Arc<Platform>),
    Daemon(Arc<Daemon>),
    Agent(Arc<Agent>),
}

impl Entry {
    /// Whether it travels among a copy's rows. The others take effect at its start or its end.
    pub fn is_copied(key: &str) -> bool {
        !["owner", "settings", "keys"].contains(&key)
    }

    pub fn key(&self) -> String {
        match self {
            Self::Owner(_) => "owner".to_owned(),
            Self::Settings(_) => "settings".to_owned(),
            Self::Keys(_) => "keys".to_owned(),
            Self::Rules(_) => "rules".to_owned(),
            Self::Platform(platform) => format!("platform/{}", platform.name),
            Self::Daemon(daemon) => format!("daemon/{}", daemon.name),
            Self::Agent(agent) => format!("agent/{}", agent.name),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Catalog {
    owner: Option<Rotating<TokenHash>>,
    settings: Settings,
    keys: Option<Arc<Keys>>,
    rules: Arc<RuleBook>,
    platforms: BTreeMap<Name, Arc<Platform>>,
    daemons: BTreeMap<Name, Arc<Daemon>>,
    agents: BTreeMap<Name, Arc<Agent>>,
    /// Built on first use after a change.
    index: OnceLock<Arc<Index>>,
}

#[derive(Debug, Default)]
struct Index {
    platform_by_id: HashMap<PlatformId, Arc<Platform>>,
    platform_by_key: HashMap<String, Arc<Platform>>,
    daemon_by_id: HashMap<DaemonId, Arc<Daemon>>,
    daemon_by_token: HashMap<TokenHash, Arc<Daemon>>,
    daemon_by_code: HashMap<TokenHash, (Arc<Daemon>, Millis)>,
    daemons_by_agent: HashMap<Name, Vec<DaemonId>>,
    takers_by_agent: HashMap<Name, Vec<Arc<Agent>>>,
}

impl Catalog {
    pub fn put(&mut self, entry: Entry) {
        self.index.take();
        match entry {
            Entry::Owner(tokens) => self.owner = Some(tokens),
            Entry::Settings(settings) => self.settings = settings,
            Entry::Keys(material) => self.keys = Some(Arc::new(Keys::of(material))),
            Entry::Rules(rules) => self.rules = rules,
            Entry::Platform(platform) => drop(self.platforms.insert(platform.name.clone(), platform)),
            Entry::Daemon(daemon) => drop(self.daemons.insert(daemon.name.clone(), daemon)),
            Entry::Agent(agent) => drop(self.agents.insert(agent.name.clone(), agent)),
        }
    }

    /// Puts an entry, or removes the one with this key.
    pub fn set(&mut self, key: &str, entry: Option<Entry>) {
        self.index.take();
        match (entry, key.split_once('/')) {
            (Some(entry), _) => self.put(entry),
            (None, Some(("platform", name))) => drop(self.platforms.remove(name)),
            (None, Some(("daemon", name))) => drop(self.daemons.remove(name)),
            (None, Some(("agent", name))) => drop(self.agents.remove(name)),
            (None, _) if key == "rules" => self.rules = Arc::default(),
            (None, _) => {}
        }
    }

    /// Whether the owner has set nothing up.
    pub fn is_empty(&self) -> bool {
        self.platforms.is_empty()
            && self.daemons.is_empty()
            && self.agents.is_empty()
            && self.rules.rules().is_empty()
    }

    pub fn keys(&self) -> Option<&Arc<Keys>> {
        self.keys.as_ref()
    }

    pub fn owner_tokens(&self) -> Option<&Rotating<TokenHash>> {
        self.owner.as_ref()
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn rules(&self) -> &Arc<RuleBook> {
        &self.rules
    }

    pub fn platforms(&self) -> &BTreeMap<Name, Arc<Platform>> {
        &self.platforms
    }

    pub fn daemons(&self) -> &BTreeMap<Name, Arc<Daemon>> {
        &self.daemons
    }

    pub fn agents(&self) -> &BTreeMap<Name, Arc<Agent>> {
        &self.agents
    }

    /// The owner's tokens, if `hash` is one of them.
    pub fn owner(&self, hash: &TokenHash, now: Millis) -> Option<&Rotating<TokenHash>> {
        self.owner.as_ref().filter(|tokens| tokens.accepts(hash, now))
    }

    pub fn platform(&self, id: PlatformId) -> Option<&Arc<Platform>> {
        self.index().platform_by_id.get(&id)
    }

    /// The platform and the live secret that an `agenthub-key` stands for.
    pub fn platform_by_key(&self, key_id: &str, now: Millis) -> Option<(&Arc<Platform>, &Secret)> {
        let platform = self.index().platform_by_key.get(key_id)?;
        let (secret, _) = platform.secrets.live(now).find(|(secret, _)| secret.key_id() == key_id)?;
        Some((platform, secret))
    }

    pub fn daemon(&self, id: DaemonId) -> Option<&Arc<Daemon>> {
        self.index().daemon_by_id.get(&id)
    }

    pub fn daemon_by_token(&self, hash: &TokenHash, now: Millis) -> Option<&Arc<Daemon>> {
        self.index().daemon_by_token.get(hash).filter(|daemon| daemon.tokens.accepts(hash, now))
    }

    pub fn daemon_by_code(&self, code: &TokenHash, now: Millis) -> Result<&Arc<Daemon>, Problem> {
        let live = self.index().daemon_by_code.get(code).filter(|(_, until)| now < *until);
        live.map(|(daemon, _)| daemon).ok_or_else(|| Problem::unauthorized("pairing code"))
    }

    /// What an author's words may have an agent do on a platform.
    pub fn access(&self, platform: PlatformId, agent: &Name, author: &Author) -> Access {
        match (self.platform(platform), self.agents.get(agent)) {
            (Some(platform), Some(agent)) if policy::reaches(&platform.spec, &agent.name) => {
                policy::access(&platform.spec, &agent.spec, author)
            }
            _ => Access::None,
        }
    }

    /// The daemons that may serve an agent, connected or not.
    pub fn daemons_for(&self, agent: &Name) -> &[DaemonId] {
        self.index().daemons_by_agent.get(agent).map_or(&[], Vec::as_slice)
    }

    /// The other agents that take handoffs from this one.
    pub fn takers_of(&self, agent: &Name) -> &[Arc<Agent>] {
        self.index().takers_by_agent.get(agent).map_or(&[], Vec::as_slice)
    }

    /// All of the instance's names count here, so that a mention of an agent that a platform cannot
    /// reach is not read as a shorter name that it can.
    pub fn agents_in(&self, mentions: &Mentions) -> Vec<Name> {
        mentions.agents(|name| self.agent_named(name))
    }

    pub fn agent_named(&self, name: &str) -> Option<Name> {
        Some(self.agents.get(name)?.name.clone())
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for platform in self.platforms.values() {
                index.platform_by_id.insert(platform.id, platform.clone());
                let keys =
                    platform.secrets.all().map(|secret| (secret.key_id().to_owned(), platform.clone()));
                index.platform_by_key.extend(keys);
            }
            for daemon in self.daemons.values() {
                index.daemon_by_id.insert(daemon.id, daemon.clone());
                index.daemon_by_token.extend(daemon.tokens.all().map(|hash| (hash.clone(), daemon.clone())));
                index
                    .daemon_by_code
                    .extend(daemon.pairing.clone().map(|(code, until)| (code, (daemon.clone(), until))));
                for agent in &daemon.spec.agents {
                    index.daemons_by_agent.entry(agent.clone()).or_default().push(daemon.id);
                }
            }
            for agent in self.agents.values() {
                for from in agent.spec.handoff_from.iter().filter(|from| **from != agent.name) {
                    index.takers_by_agent.entry(from.clone()).or_default().push(agent.clone());
                }
            }
            Arc::new(index)
        })
    }
}
