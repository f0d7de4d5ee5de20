//! The owner's commands. They use only the SDK, so they manage any hub, local or hosted.

mod agent;
mod approvals;
mod connection;
mod connector;
pub mod console;
pub mod daemon;
mod deliveries;
mod ledger;
mod listen;
pub mod listing;
mod login;
mod platform;
mod replay;
mod rules;
mod runs;
mod schedule;
mod settings;
mod token;
mod why;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};

pub use self::connection::{Connection, Credentials, advise, follow_move, refuse_inside_a_run};
use crate::output::Format;
use crate::transfer::archive;

#[derive(Args)]
pub struct Target {
    /// Manage the hub that runs on this machine with this data folder
    #[arg(long, global = true, value_name = "DIR", display_order = 99)]
    data: Option<PathBuf>,
}

impl Target {
    pub fn is_given(&self) -> bool {
        self.data.is_some()
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Manage the platforms that send comments and receive replies
    Platform(Verbs<platform::Verb>),
    /// Manage agents: who may wake them, and which comments share a history
    Agent(Verbs<agent::Verb>),
    /// Manage what agents are asked by the clock
    Schedule(Verbs<schedule::Verb>),
    /// Show, check or replace the rules that act on triggers
    Rules(Options<rules::Args>),
    /// List, approve and deny the actions that rules are waiting to do
    Approvals(Options<approvals::Args>),
    /// Tell all that came of a comment or a trigger, and the reason for each step
    Why(Options<why::Args>),
    /// List, inspect, cancel and retry runs
    Runs(Options<runs::Args>),
    /// List, resend and erase callbacks that have not arrived
    Deliveries(Options<deliveries::Args>),
    /// Pass a platform's callbacks on to a URL that the hub cannot call, such as one on this machine
    Listen(Options<listen::Args>),
    /// List, export, verify and replay the hub's decisions
    Ledger(Options<ledger::Args>),
    /// Show or change the instance's settings
    Settings(Options<settings::Args>),
    /// Back the whole instance up to an encrypted file
    Export(Options<archive::ExportArgs>),
    /// Restore such a file into an empty instance, which starts paused
    Import(Options<archive::ImportArgs>),
    /// Start an instance that was restored
    Resume(Target),
    /// Print a one-time link to the web console
    Console(Target),
    /// Manage the owner token
    Token(Verbs<token::Verb>),
    /// Check an owner token and save it for the other commands
    Login(login::Args),
    /// Forget the saved login
    Logout,
}

#[derive(Args)]
pub struct Verbs<V: Subcommand> {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    verb: V,
}

#[derive(Args)]
pub struct Options<A: Args> {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    args: A,
}

pub async fn run(command: Command, format: Format) -> Result<()> {
    match command {
        Command::Platform(Verbs { target, verb }) => connected(target, format, verb, platform::run).await,
        Command::Agent(Verbs { target, verb }) => connected(target, format, verb, agent::run).await,
        Command::Schedule(Verbs { target, verb }) => connected(target, format, verb, schedule::run).await,
        Command::Token(Verbs { target, verb }) => connected(target, format, verb, token::run).await,
        Command::Runs(Options { target, args }) => connected(target, format, args, runs::run).await,
        Command::Deliveries(Options { target, args }) => {
            connected(target, format, args, deliveries::run).await
        }
        Command::Ledger(Options { target, args }) => connected(target, format, args, ledger::run).await,
        Command::Rules(Options { target, args }) => connected(target, format, args, rules::run).await,
        Command::Approvals(Options { target, args }) => connected(target, format, args, approvals::run).await,
        Command::Listen(Options { target, args }) => connected(target, format, args, listen::run).await,
        Command::Why(Options { target, args }) => connected(target, format, args, why::run).await,
        Command::Settings(Options { target, args }) => connected(target, format, args, settings::run).await,
        Command::Export(Options { target, args }) => connected(target, format, args, archive::export).await,
        Command::Import(Options { target, args }) => connected(target, format, args, archive::import).await,
        Command::Resume(target) => connected(target, format, (), archive::resume).await,
        Command::Console(target) => connected(target, format, (), console::run).await,
        Command::Login(args) => login::login(args, format).await,
        Command::Logout => login::logout(format),
    }
}

pub async fn manage_daemons(verb: daemon::Verb, target: Target, format: Format) -> Result<()> {
    connected(target, format, verb, daemon::run).await
}

async fn connected<A>(
    target: Target,
    format: Format,
    args: A,
    command: impl AsyncFnOnce(A, &Connection, Format) -> Result<()>,
) -> Result<()> {
    let hub = Connection::find(target.data)?;
    command(args, &hub, format).await.map_err(|error| hub.advise(error))
}
