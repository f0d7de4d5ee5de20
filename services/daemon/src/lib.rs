//! The daemon: it dials the hub, runs agents in git worktrees, and hands back what they answer.
//!
//! ```text
//! instance   the hubs that the daemon serves, each with all of the following to itself
//! link       the connection: hello, pings, reconnecting
//! runs       which runs are held, and which results are due
//! journal    results on disk until the hub acknowledges them
//! status     the link and the runs, for `agenthub daemon status`
//! runner     one attempt, from assignment to result
//! commands   `/history`, `/search`, `/model`, `/dir` and `/delete`
//! workspace  the session's worktree and branch
//! prompt     what the agent is told
//! drivers    how each kind of agent is spoken to
//! approvals  what an agent may do without asking, and asking for the rest
//! relay      a run's way to its thread, through `redact`
//! watchdog   a run's time limits
//! sandbox    what confines a run, and its way to the model
//! process    an agent's processes, which end with its run or with the daemon
//! ```
//!
//! `docs/daemon.md` is the manual.

mod agent;
mod approvals;
mod commands;
mod config;
mod control;
mod drivers;
mod environment;
mod error;
mod helper;
mod instance;
mod journal;
mod link;
mod process;
mod prompt;
mod redact;
mod relay;
mod resting;
mod runner;
mod runs;
mod sandbox;
mod state;
mod status;
#[cfg(test)]
mod testing;
mod text;
mod watchdog;
mod workspace;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use agenthub_protocol::limits;
use agenthub_protocol::name::Name;
use futures_util::future::join_all;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error, info_span, warn};

use crate::agent::Agent;
pub use crate::commands::WorkspaceConfig;
pub use crate::config::{AgentConfig, Config, Driver};
pub use crate::drivers::{AgentCheck, Preset, check_agent};
use crate::environment::Environment;
pub use crate::error::Error;
use crate::error::chain;
pub use crate::helper::run_helper;
pub use crate::instance::{Instance, InstanceConfig};
use crate::journal::Journal;
use crate::link::{Link, Timing};
use crate::redact::Redactor;
pub use crate::resting::shed_program_pages;
use crate::runner::Runner;
use crate::runs::Runs;
use crate::sandbox::Sandbox;
pub use crate::sandbox::{ModelApi, SandboxCheck, SandboxConfig, check_sandbox};
use crate::state::State;
use crate::status::Board;
pub use crate::status::{LinkState, RunStatus, Status};
pub use crate::workspace::{Cleanup, WorkspaceFault, check_workspaces};

/// Serves runs until `shutdown`, or until every hub has turned this daemon away for good.
///
/// Either way, working agents are stopped and their work is committed before this returns. The hub
/// offers their runs again when the daemon is back.
pub async fn run(config: Config, shutdown: CancellationToken) -> Result<(), Error> {
    run_with(config, Timing::default(), shutdown).await
}

/// Finds the mistakes in a config that would stop [`run`] at its start.
pub fn check_config(config: &Config) -> Result<(), Error> {
    checked_instances(config).map(drop)
}

type Agents = BTreeMap<Name, Agent>;

fn checked_instances(config: &Config) -> Result<Vec<(Instance, Agents)>, Error> {
    if !(1..=limits::SLOTS).contains(&config.slots) {
        return Err(Error::Slots);
    }
    Redactor::new(&config.redact).map_err(Error::Redact)?;
    let mut checked = Vec::new();
    for instance in config.instances()? {
        if instance.agents.is_empty() {
            warn!(instance = instance.name, "not connecting, since the config gives it no agent");
            continue;
        }
        let agents =
            agent::check_all(instance.agents.clone()).map_err(|it| it.of_instance(&instance.name))?;
        checked.push((instance, agents));
    }
    if checked.is_empty() { Err(Error::NoAgents) } else { Ok(checked) }
}

async fn run_with(config: Config, timing: Timing, shutdown: CancellationToken) -> Result<(), Error> {
    let instances = checked_instances(&config)?;
    which::which("git").map_err(|_| Error::NoGit)?;
    let all = config.instances()?;
    let inherited = inherited_variables(&all);
    // A sandbox hides what belongs to the other instances too.
    let workspaces = all.iter().flat_map(|it| it.agents.values()).flat_map(AgentConfig::all_workspaces);
    let private: Vec<_> = workspaces.chain(config.file.clone()).chain([config.state_root()?]).collect();
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    let redactor =
        Redactor::new(&config.redact).map_err(Error::Redact)?.and_secrets(redact::secrets_among(variables));
    let slots = Arc::new(Semaphore::new(config.slots as usize));
    let any_run_ended = Arc::new(Notify::new());

    // Nothing connects until every instance is ready. Their locks are held until all have ended.
    let (mut served, is_alone) = (Vec::new(), instances.len() == 1);
    for (Instance { name, hub, token, state_dir, .. }, agents) in instances {
        let state = State::open(state_dir, &token).await?;
        let bin = state.link_own_binary()?;
        let environment = Environment::inherit(inherited.clone(), &token, &bin)?;
        let sandbox = Sandbox::new(&agents, private.clone(), &state, &environment, &bin)?;
        let journal = Journal::new(&state);
        let results = journal.load()?;
        let board = Board::new(state.own_dir());
        let link = Link {
            hub: hub.clone(),
            token,
            agents: agents
                .iter()
                .map(|(name, agent)| (name.clone(), commands::abilities(&agent.config)))
                .collect(),
            slots: config.slots,
            timing,
            board: board.clone(),
            is_alone,
        };
        let (redactor, slots, any_run_ended) = (redactor.clone(), slots.clone(), any_run_ended.clone());
        let runner = Arc::new(Runner {
            hub,
            agents,
            state,
            environment,
            sandbox,
            redactor,
            journal,
            slots,
            any_run_ended,
        });
        let stop = shutdown.child_token();
        let runs = Runs::new(runner.clone(), board, results, stop.clone());
        served.push(Served { name, link, runner, runs, stop });
    }
    let endings = served.iter_mut().map(|it| {
        let span = if is_alone { tracing::Span::none() } else { info_span!("instance", name = it.name) };
        it.serve(config.cleanup).instrument(span)
    });
    let endings = tokio::select! {
        endings = join_all(endings) => endings,
        never = shed_program_pages(&any_run_ended, || slots.available_permits() == config.slots as usize) => match never {},
    };
    let errors: Option<Vec<_>> = endings.into_iter().collect();
    // Where they differ, the error that a restart may cure decides.
    errors.into_iter().flatten().min_by_key(Error::needs_the_owner).map_or(Ok(()), Err)
}

/// What runs may see of the daemon's environment: no instance's token, and not the settings of the
/// daemon's allocator, which would slow an agent that has the same one.
fn inherited_variables(instances: &[Instance]) -> Vec<(OsString, OsString)> {
    let is_private = |(name, value): &(OsString, OsString)| {
        name.to_string_lossy().starts_with("MIMALLOC_")
            || instances.iter().any(|it| value.to_string_lossy().contains(it.token.expose()))
    };
    std::env::vars_os().filter(|variable| !is_private(variable)).collect()
}

struct Served {
    name: String,
    link: Link,
    runner: Arc<Runner>,
    runs: Runs,
    stop: CancellationToken,
}

impl Served {
    /// Returns why the hub turned the daemon away, or nothing after a shutdown.
    async fn serve(&mut self, cleanup: Cleanup) -> Option<Error> {
        let Self { name, link, runner, runs, stop } = self;
        let serve = async {
            let turned_away = stop.run_until_cancelled(link.serve(runs)).await;
            if let Some(reason) = turned_away.as_ref().map(|error| chain(error)) {
                if !link.is_alone {
                    error!(reason, "no longer serving this instance");
                }
                link.board.set_link(LinkState::Refused { reason });
            }
            stop.cancel();
            runs.wait_for_tasks().await;
            turned_away.map(|error| error.of_instance(name))
        };
        let background =
            async { tokio::join!(runner.sandbox.holds(), cleanup.serve(&runner.state, &runner.environment)) };
        tokio::join!(serve, runner.recover_sessions(stop), stop.run_until_cancelled(background)).0
    }
}
