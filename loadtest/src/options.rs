//! The command line.

use std::path::PathBuf;

use agenthub_protocol::limits;
use clap::{Parser, ValueEnum, value_parser};
use serde::Serialize;

/// Starts a hub and drives whole cycles through it: signed event, `run` frame, `finish`, signed
/// callback. Fails unless every cycle arrived exactly once.
#[derive(Debug, Parser, Serialize)]
pub struct Options {
    /// The `agenthub` binary [default: the one beside this program]
    #[arg(long, env = "AGENTHUB_BIN", value_name = "PATH")]
    #[serde(skip)]
    pub bin: Option<PathBuf>,
    /// Run the hub on a private Postgres instead of SQLite
    #[arg(long)]
    pub postgres: bool,
    /// A variable for the hub, which inherits none, such as AGENTHUB__COURIER__PER_DESTINATION=128
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    #[serde(skip)]
    pub hub_env: Vec<(String, String)>,
    /// The modes to run, in this order
    #[arg(long, value_delimiter = ',', default_value = "idle,closed,fixed")]
    pub modes: Vec<Mode>,
    /// Seconds that each mode sends for
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=600))]
    pub duration: u64,
    /// Cycles in flight in the closed loop, and the most connections in any mode
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..=10_000))]
    pub concurrency: u32,
    /// Events a second at the fixed rate
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=100_000))]
    pub rate: u32,
    /// Daemons, each with an agent of its own
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(1..=10_000))]
    pub daemons: u32,
    /// Runs that each daemon takes at once
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..=limits::SLOTS.into()))]
    pub slots: u32,
    /// Platforms, each with a callback server of its own
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..=1000))]
    pub platforms: u32,
    /// Bytes of prose in each comment and reply
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(..=200_000))]
    pub text_bytes: u32,
    /// Earlier comments sent with each event
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u32).range(..=1000))]
    pub context: u32,
    /// Reuse this many threads, so that sessions resume and mentions can merge [default: a new thread each]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub threads: Option<u32>,
    /// Skip the pgbench baseline
    #[arg(long)]
    pub no_baseline: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    #[serde(skip)]
    pub json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    /// One cycle at a time, with a pause after each
    Idle,
    /// A new cycle as soon as one ends
    Closed,
    /// Events on a schedule, whether or not the hub keeps up
    Fixed,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
