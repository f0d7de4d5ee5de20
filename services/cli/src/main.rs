//! The `agenthub` binary: arguments, config, and the wiring of the roles.

mod agent;
mod commands;
mod config;
mod environment;
mod files;
mod logging;
mod options;
mod output;
mod owner;
mod provider;
mod serve;
mod signals;
mod up;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime;

use crate::output::Format;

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
    Serve(commands::serve::Args),
    /// Run the daemon that drives this machine's agents, or manage a hub's daemons
    #[command(arg_required_else_help = true)]
    Daemon {
        /// Run the daemon with this TOML config file
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        #[command(flatten)]
        target: owner::Target,
        #[command(subcommand)]
        verb: Option<owner::daemon::Verb>,
    },
    #[command(flatten)]
    Owner(owner::Command),
    /// As a provider: manage a cluster's instances and plans, and report usage
    #[command(subcommand)]
    Provider(provider::Command),
    #[command(flatten)]
    Agent(agent::Command),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = up::echo::SUBCOMMAND, hide = true)]
    EchoAgent,
}

fn main() -> ExitCode {
    if let Some(code) = agenthub_daemon::run_helper() {
        return code;
    }
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::remark(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    // Only a hub has work for several cores. The rest start faster and stay smaller on one thread.
    let mut builder = match cli.command {
        Command::Serve(_) | Command::Up(_) => runtime::Builder::new_multi_thread(),
        _ => runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(dispatch(cli.command, if cli.json { Format::Json } else { Format::Text }));
    runtime.shutdown_timeout(EXIT_GRACE);
    result
}

async fn dispatch(command: Command, format: Format) -> Result<()> {
    match command {
        Command::Up(args) => up::run(args, format).await,
        Command::Serve(args) => commands::serve::run(args, format).await,
        Command::Daemon { config: None, verb: Some(verb), target } => {
            owner::manage_daemons(verb, target, format).await
        }
        Command::Daemon { config: Some(file), verb: None, .. } => commands::daemon::run(&file).await,
        Command::Daemon { .. } => {
            bail!("give either `--config FILE` to run the daemon, or a verb such as `list`")
        }
        Command::Owner(command) => owner::run(command, format).await,
        Command::Provider(command) => provider::run(command, format).await,
        Command::Agent(command) => agent::run(command, format).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
            output::print(String::from_utf8(script)?)
        }
        Command::EchoAgent => up::echo::run().await,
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
