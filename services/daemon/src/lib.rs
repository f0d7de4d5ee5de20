//! The daemon: it dials the hub, runs agents in git worktrees, and hands back what they answer.
//!
//! ```text
//! link       the connection: hello, pings, reconnecting
//! runs       which runs are held, and which results are due
//! journal    results on disk until the hub acknowledges them
//! runner     one attempt, from assignment to result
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
mod config;
mod control;
mod drivers;
mod environment;
mod error;
mod helper;
mod journal;
mod link;
mod process;
mod prompt;
mod redact;
mod relay;
mod runner;
mod runs;
mod sandbox;
mod state;
#[cfg(test)]
mod testing;
mod text;
mod watchdog;
mod workspace;

use std::sync::Arc;

use agenthub_protocol::credential::{Token, TokenKind};
use agenthub_protocol::limits;
use agenthub_sdk::Hub;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use crate::config::{AgentConfig, Config, Driver};
use crate::environment::Environment;
pub use crate::error::Error;
pub use crate::helper::run_helper;
use crate::journal::Journal;
use crate::link::{Link, Timing};
use crate::redact::Redactor;
use crate::runner::Runner;
use crate::runs::Runs;
use crate::sandbox::Sandbox;
pub use crate::sandbox::{ModelApi, SandboxCheck, SandboxConfig, check_sandbox};
use crate::state::State;

/// Serves runs until `shutdown`, or until the hub turns this daemon away for good.
///
/// Either way, working agents are stopped and their work is committed before this returns. The hub
/// offers their runs again when the daemon is back.
pub async fn run(config: Config, shutdown: CancellationToken) -> Result<(), Error> {
    run_with(config, Timing::default(), shutdown).await
}

async fn run_with(config: Config, timing: Timing, shutdown: CancellationToken) -> Result<(), Error> {
    let hub = Hub::new(&config.url).map_err(Error::Url)?;
    let token = Token::new(config.token.expose());
    if !token.is(TokenKind::Daemon) {
        return Err(Error::NotADaemonToken);
    }
    if !(1..=limits::SLOTS).contains(&config.slots) {
        return Err(Error::Slots);
    }
    let agents = agent::check_all(config.agents)?;
    which::which("git").map_err(|_| Error::NoGit)?;
    let state = State::open(config.state_dir, &token).await?;
    let bin = state.link_own_binary()?;
    let environment = Environment::inherit(std::env::vars_os(), &token, &bin)?;
    let private = config.file.into_iter().collect();
    let sandbox = Sandbox::new(&agents, private, &state, &environment, &bin)?;
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    let redactor =
        Redactor::new(&config.redact).map_err(Error::Redact)?.and_secrets(redact::secrets_among(variables));
    let journal = Journal::new(&state);
    let results = journal.load()?;

    let link = Link {
        hub: hub.clone(),
        token,
        agents: agents.keys().cloned().collect(),
        slots: config.slots,
        timing,
    };
    let slots = Semaphore::new(config.slots as usize);
    let runner = Arc::new(Runner { hub, agents, state, environment, sandbox, redactor, journal, slots });
    let stop = shutdown.child_token();
    let mut runs = Runs::new(runner.clone(), results, stop.clone());
    let serve = async {
        let turned_away = stop.run_until_cancelled(link.serve(&mut runs)).await;
        stop.cancel();
        runs.wait_for_tasks().await;
        turned_away.map_or(Ok(()), Err)
    };
    tokio::join!(serve, runner.recover_sessions(&stop), stop.run_until_cancelled(runner.sandbox.holds())).0
}
