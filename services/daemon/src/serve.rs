//! Starts the daemon, and serves each of its instances until a shutdown.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use agenthub_protocol::name::Name;
use agenthub_protocol::{Access, limits};
use futures_util::future::join_all;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, error, info_span, warn};

use crate::agent::Agent;
use crate::config::{AgentConfig, Config};
use crate::control::within_grace;
use crate::environment::Environment;
use crate::error::{Error, chain};
use crate::instance::Instance;
use crate::journal::Journal;
use crate::link::{Link, Timing};
use crate::redact::Redactor;
use crate::resting::shed_program_pages;
use crate::runner::Runner;
use crate::runs::Runs;
use crate::sandbox::Sandbox;
use crate::state::State;
use crate::status::{Board, LinkState};
use crate::workspace::{Cleanup, Workspace};
use crate::{agent, commands, drivers, redact, workspace};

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

pub(crate) async fn run_with(
    config: Config,
    timing: Timing,
    shutdown: CancellationToken,
) -> Result<(), Error> {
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
        tokio::join!(serve, recover_sessions(runner, stop), stop.run_until_cancelled(background)).0
    }
}

/// Commits what a killed daemon left in its worktrees. A run that was cancelled or expired
/// meanwhile never comes back to do so.
async fn recover_sessions(runner: &Runner, stop: &CancellationToken) {
    let sessions = runner.state.sessions().unwrap_or_else(|error| {
        warn!(%error, "cannot look for interrupted sessions");
        Vec::new()
    });
    let interrupted = sessions.into_iter().filter(|place| workspace::is_checked_out(&place.dir));
    let recoveries = interrupted.map(|place| async move {
        // A session that stays locked is in use, and whoever uses it commits its work.
        if let Some(Ok(session)) =
            stop.run_until_cancelled(runner.state.lock_session(&place.id, Access::Write)).await
            && drivers::put_back(&session).is_ok()
        {
            let _ = within_grace(stop, Workspace::new(&session, &runner.environment).recover()).await;
        }
    });
    join_all(recoveries).await;
}
