//! Confines a run from outside: its own files, one port, and no credentials.
//!
//! ```text
//! confinement  one attempt's sandbox, with the port that serves the relay and the proxy
//! proxy        the way to the model, which adds the key that `model` finds
//! view         which files are seen, with what `install` finds that the program needs
//! cell         a view, a home and an environment, enforced by `bubblewrap` and `kernel`, or `seatbelt`
//! probe        whether a cell holds on this machine
//! ```
//!
//! `docs/sandbox.md` is the manual.

mod bubblewrap;
mod cell;
mod config;
mod confinement;
mod install;
#[cfg(target_os = "linux")]
pub mod kernel;
mod model;
pub mod probe;
mod proxy;
mod seatbelt;
mod view;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use agenthub_protocol::Access;
use agenthub_protocol::name::Name;
use axum::Router;
use tokio::sync::OnceCell;
use tracing::warn;

use self::cell::Cell;
pub use self::config::SandboxConfig;
pub use self::confinement::Confinement;
use self::install::Install;
use self::model::Upstream;
pub use self::model::{ModelApi, ModelRoute};
use self::proxy::Proxy;
use self::view::{Entry, View};
use crate::agent::Agent;
use crate::environment::{self, Environment};
use crate::error::Halt;
use crate::process::own_binary;
use crate::state::{Session, State};
use crate::{AgentConfig, Error};

/// These move the owner's logins and settings out of her home.
const HOME_PARTS: [&str; 6] =
    ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"];

pub struct Sandbox {
    /// Hidden even where they lie in a folder that is shown.
    private: Vec<PathBuf>,
    search_path: OsString,
    /// The `agenthub` that agents find on `PATH`.
    binary: PathBuf,
    /// Only success is kept, so that installing bubblewrap needs no restart.
    holds: OnceCell<()>,
}

/// Leave to run one attempt confined.
pub struct Permit<'a> {
    sandbox: &'a Sandbox,
    agent: &'a Agent,
    access: Access,
    upstream: Option<Upstream>,
}

/// Each error says what is wrong and what to do.
pub struct SandboxCheck {
    pub holds: Result<(), String>,
    /// Whether each agent has the API key that its confined runs need, if they need one.
    pub keys: BTreeMap<Name, Result<(), String>>,
}

pub async fn check_sandbox(agents: &BTreeMap<Name, AgentConfig>) -> SandboxCheck {
    let key = |(name, agent): (&Name, _)| (name.clone(), Upstream::of(agent).map(drop));
    let holds = probe::check(&own_binary::installed().unwrap_or_default()).await;
    SandboxCheck { holds, keys: agents.iter().map(key).collect() }
}

/// For the redactor. An unconfined run can read any agent's key.
pub fn api_keys<'a>(agents: impl Iterator<Item = &'a Agent>) -> impl Iterator<Item = String> {
    agents.filter_map(|agent| Some(Upstream::of(&agent.config).ok()??.key.expose().to_owned()))
}

impl Sandbox {
    /// `bin` is the folder that holds `agenthub`. `private` is hidden, besides the owner's home and checkouts.
    pub fn new(
        agents: &BTreeMap<Name, Agent>,
        private: Vec<PathBuf>,
        state: &State,
        environment: &Environment,
        bin: &Path,
    ) -> Result<Self, Error> {
        if let Err(error) = environment::hide_own_process() {
            warn!(%error, "cannot hide the daemon's environment from its runs");
        }
        own_binary::keep_in(state.own_dir()).map_err(Error::state(state.own_dir()))?;
        let state_dir = state.daemons_dir().parent().map(Path::to_owned);
        let homes =
            HOME_PARTS.iter().filter_map(std::env::var_os).map(PathBuf::from).chain(std::env::home_dir());
        let private: Vec<_> = homes
            .chain(private)
            .chain(state_dir.clone())
            .chain(agents.values().flat_map(|agent| private_paths(&agent.config)))
            .map(|path| path.canonicalize().unwrap_or(path))
            .collect();
        for (name, agent) in agents {
            let checked = agent.config.sandbox.check(&private, state_dir.as_deref());
            checked.map_err(|problem| Error::Agent { agent: name.clone(), problem })?;
        }
        let (search_path, binary) = (environment.search_path().to_owned(), bin.join("agenthub"));
        Ok(Self { private, search_path, binary, holds: OnceCell::new() })
    }

    /// Probes the sandbox unless it is known to hold. The log says why it does not.
    pub async fn holds(&self) -> bool {
        // Unit tests link to a binary that has no probe in it.
        let binary = if cfg!(test) { own_binary::path() } else { self.binary.clone() };
        let probed = self.holds.get_or_try_init(|| probe::check(&binary)).await;
        probed.inspect_err(|problem| warn!("`read` runs and confined runs are refused: {problem}")).is_ok()
    }

    /// `None` for a run that is not confined. Refuses one that must be and cannot be.
    pub async fn admit<'a>(&'a self, agent: &'a Agent, access: Access) -> Result<Option<Permit<'a>>, Halt> {
        if access == Access::Write && !agent.config.confine {
            return Ok(None);
        }
        let refuse = |code, lack: &str| {
            let why = match agent.config.max_access {
                _ if access == Access::Write => "The agent's `confine` setting is on",
                Access::Read => "The agent's `max_access` is `read`",
                _ => "This request has `read` access",
            };
            let message = format!(
                "{why}, so it must run in a sandbox, and the daemon {lack}. Nothing was run. The agent's owner \
                 can find the cause with `agenthub doctor`."
            );
            Halt::failed(code, message)
        };
        if !self.holds().await {
            return Err(refuse("no_sandbox", "has none that works"));
        }
        let upstream = Upstream::of(&agent.config).map_err(|problem| {
            warn!("the agent cannot run in the sandbox: {problem}");
            refuse("no_api_key", "has no API key for the model, since a login is never used there")
        })?;
        Ok(Some(Permit { sandbox: self, agent, access, upstream }))
    }
}

impl Permit<'_> {
    /// `git_dirs` are what git must read in a `write` run's worktree. `relay` is served on `port`.
    pub fn confine(
        self,
        session: &Session,
        git_dirs: &[PathBuf],
        relay: Router,
        port: u16,
    ) -> Result<Confinement, Halt> {
        let Self { sandbox, agent, access, upstream } = self;
        let settings = &agent.config.sandbox;
        let mut view = View::of_system(&sandbox.private);
        Install::show(&mut view, &sandbox.search_path, &agent.program, &agent.args);
        for path in settings.read_paths.iter().chain([&sandbox.binary]) {
            view.show(path);
        }
        if access == Access::Write {
            view.set(&session.worktree, Entry::Writable);
            // It tells git which settings to obey, and settings can start programs.
            view.show(&session.worktree.join(".git"));
            for dir in git_dirs {
                view.show(dir);
            }
        } else {
            view.set(&session.worktree, Entry::ReadOnly);
        }
        // A driver may put files for its CLI here, later on.
        let drivers_files = session.dir.join("driver");
        view.set(&drivers_files, Entry::ReadOnly);
        let mut cell = std::fs::create_dir_all(drivers_files)
            .and_then(|()| Cell::new(view, session.dir.join("sandbox"), &sandbox.search_path, port))
            .map_err(|error| Halt::local("no_sandbox", "prepare the sandbox's home", &error))?;
        for (name, value) in &settings.env {
            cell.environment.set(name, value);
        }
        let proxy = upstream.map(|upstream| Proxy::new(upstream, settings.max_requests.map(Into::into)));
        Ok(Confinement::new(cell, relay, proxy))
    }
}

/// The agent's workspace, the checkout around it, and its key.
fn private_paths(agent: &AgentConfig) -> impl Iterator<Item = PathBuf> {
    let workspace = agent.workspace.canonicalize().unwrap_or_else(|_| agent.workspace.clone());
    let checkout = workspace.ancestors().find(|dir| dir.join(".git").exists()).map(Path::to_owned);
    [Some(workspace), checkout, agent.sandbox.api_key_file.clone()].into_iter().flatten()
}
