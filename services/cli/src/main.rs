//! The `agenthub` binary: arguments, config, and the wiring of the roles.

mod agent;
mod config;
mod conformance;
mod environment;
mod files;
mod logging;
mod machine;
mod options;
mod output;
mod owner;
mod provider;
mod serve;
mod signals;
mod transfer;
mod trigger;
mod up;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

use crate::machine::ConfigFile;
use crate::output::{Format, Reported};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long a write to disk may go on after its command has ended.
const EXIT_GRACE: Duration = Duration::from_secs(5);

#[derive(Parser)]
#[command(version, about, after_help = "New here? Run `agenthub up` in a git repository.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Start a hub, a daemon and a comment page for this git repository
    Up(up::Args),
    /// Run a hub
    Serve(serve::command::Args),
    #[command(flatten)]
    Other(OtherCommand),
}

#[derive(Subcommand)]
enum OtherCommand {
    /// Put a hub's database under a new master key
    RotateMasterKey(serve::rotate::Args),
    /// Run the daemon that drives this machine's agents, or manage a hub's daemons
    Daemon {
        #[command(flatten)]
        file: ConfigFile,
        #[command(flatten)]
        args: machine::run::Args,
        #[command(flatten)]
        target: owner::Target,
        #[command(subcommand)]
        verb: Option<DaemonVerb>,
    },
    /// Pair this machine with a hub, and write the daemon's config
    Connect(machine::connect::Args),
    /// Check this machine's config, links, clock, agent CLIs, logins, API keys, git and sandbox
    Doctor(ConfigFile),
    #[command(flatten)]
    Owner(owner::Command),
    /// Move a live instance to another hub
    Migrate(transfer::migrate::Args),
    /// As a platform: send a trigger, with AGENTHUB_URL and AGENTHUB_SECRET
    Trigger(Box<trigger::Args>),
    /// As a provider: manage a cluster's instances and plans, and report usage
    #[command(subcommand)]
    Provider(provider::Command),
    #[command(flatten)]
    Agent(agent::Command),
    /// Test any hub against the protocol, from outside
    Conformance(Box<conformance::Args>),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = up::echo::SUBCOMMAND, hide = true)]
    EchoAgent,
}

#[derive(Subcommand)]
enum DaemonVerb {
    #[command(flatten)]
    Here(machine::Verb),
    #[command(flatten)]
    OnTheHub(owner::daemon::Verb),
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|verb| verb == "serve") {
        // Before even the arguments have taken any. A cluster's roles allow them again.
        serve::footprint::allow_huge_pages(false);
    }
    if let Some(code) = agenthub_daemon::run_helper() {
        return code;
    }
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(&Reported(status)) = error.downcast_ref() {
                return status.into();
            }
            output::remark(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let format = if cli.json { Format::Json } else { Format::Text };
    // Only a hub has work for several cores. The rest start faster and stay smaller on one thread.
    match cli.command {
        Command::Serve(args) => {
            let (config, mut builder) = (args.into_config()?, Builder::new_multi_thread());
            if let Some(threads) = serve::command::worker_threads(&config) {
                builder.worker_threads(threads);
            }
            block_on(builder, serve::command::run(config, format))
        }
        Command::Up(args) => block_on(Builder::new_multi_thread(), up::run(args, format)),
        Command::Other(command) => block_on(Builder::new_current_thread(), dispatch(command, format)),
    }
}

fn block_on(mut builder: Builder, work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(EXIT_GRACE);
    result
}

async fn dispatch(command: OtherCommand, format: Format) -> Result<()> {
    match command {
        OtherCommand::RotateMasterKey(args) => serve::rotate::run(args, format).await,
        OtherCommand::Daemon { file, args, target, verb } => match verb {
            Some(DaemonVerb::OnTheHub(_)) if file.is_given() => {
                bail!("this verb manages a hub, and `--config` is for the daemon on this machine")
            }
            Some(DaemonVerb::OnTheHub(verb)) => owner::manage_daemons(verb, target, format).await,
            _ if target.is_given() => bail!("`--data` is for the verbs that manage a hub, such as `list`"),
            Some(DaemonVerb::Here(verb)) => machine::run(verb, &file, format).await,
            None => machine::run::run(args, &file).await,
        },
        OtherCommand::Connect(args) => machine::connect::run(args, format).await,
        OtherCommand::Doctor(file) => machine::doctor::run(&file, format).await,
        OtherCommand::Owner(command) => owner::run(command, format).await,
        OtherCommand::Migrate(args) => transfer::migrate::run(args, format).await,
        OtherCommand::Trigger(args) => trigger::run(*args, format).await,
        OtherCommand::Provider(command) => provider::run(command, format).await,
        OtherCommand::Agent(command) => agent::run(command, format).await,
        OtherCommand::Conformance(args) => conformance::run(*args, format).await,
        OtherCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
            output::print(String::from_utf8(script)?)
        }
        OtherCommand::EchoAgent => up::echo::run().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
