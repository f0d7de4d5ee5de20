//! A load generator that speaks only the public protocol. `docs/load-generator.md` has the method.

mod bench;
mod clock;
mod cluster;
mod daemon;
mod endpoint;
mod faults;
mod parties;
mod platform;
mod programs;
mod wait;

use std::fmt::Display;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::parties::Parties;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Starts a hub and drives whole cycles through it: signed event, `run` frame, `finish`, signed
/// callback. Fails unless every cycle arrived exactly once.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    bench: bench::Options,
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Keeps traffic flowing through a cluster while its parts fail, then checks the whole history
    Faults(faults::Options),
    /// Measures the daemon: its memory, and how fast it starts and ends an agent
    Daemon(daemon::Options),
    /// Measures what a flood of activities adds to reply latency, and to memory behind a slow platform
    Progress(bench::progress::Options),
    /// Measures what rules cost a trigger, and `why`, `verify`, export and replay on a large ledger
    Triggers(bench::triggers::Options),
    /// Measures moving a large instance to another hub and back, under traffic
    Migration(bench::migration::Options),
    /// Measures how fast each connector takes mentions in, and what an idle socket costs
    Connectors(bench::connectors::Options),
    /// Measures the time and the size of each page of the console
    Console(bench::console::Options),
    /// Keeps a cluster under steady load while weeks pass on its clock, and shows what grows
    Soak(bench::soak::Options),
}

// One thread, so that the generator takes as little from the hub as it can.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let (parties, mut failures) = Parties::new();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Leaving by any arm drops the work, which stops its servers and removes their data.
    tokio::select! {
        biased;
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
        Some(failure) = failures.recv() => Err(failure),
        passed = run(arguments, &parties) => Ok(if passed? { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}

/// Prints the report, and says whether its check passed.
async fn run(arguments: Arguments, parties: &Parties) -> Result<bool> {
    let json = arguments.json;
    match arguments.command {
        Some(Command::Daemon(options)) => print(&daemon::run(&options).await?, json)?,
        Some(Command::Progress(options)) => print(&bench::progress::run(&options, parties).await?, json)?,
        Some(Command::Triggers(options)) => print(&bench::triggers::run(&options, parties).await?, json)?,
        Some(Command::Migration(options)) => print(&bench::migration::run(&options, parties).await?, json)?,
        Some(Command::Connectors(options)) => print(&bench::connectors::run(&options, parties).await?, json)?,
        Some(Command::Console(options)) => print(&bench::console::run(&options, parties).await?, json)?,
        Some(Command::Soak(options)) => {
            let report = bench::soak::run(&options, parties).await?;
            return print(&report, json).map(|()| report.check.faults.is_empty());
        }
        Some(Command::Faults(options)) => {
            let report = faults::run(&options, parties).await?;
            return print(&report, json).map(|()| report.violations.is_empty());
        }
        None => {
            let options = arguments.bench.with_defaults()?;
            let report = bench::measure(&options, parties).await?;
            return print(&report, json).map(|()| report.check.faults.is_empty());
        }
    }
    Ok(true)
}

fn print(report: &(impl Serialize + Display), json: bool) -> Result<()> {
    println!("{}", if json { serde_json::to_string_pretty(report)? } else { report.to_string() });
    Ok(())
}
