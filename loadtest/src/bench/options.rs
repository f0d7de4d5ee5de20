//! The benchmark's command line.

use std::time::Duration;

use agenthub_protocol::limits;
use anyhow::{Result, bail};
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;

use super::server::Layout;
use crate::programs::Programs;

const CLUSTER_INSTANCES: u32 = 16;

#[derive(Debug, Args, Serialize)]
pub struct Options {
    #[command(flatten)]
    #[serde(skip)]
    pub programs: Programs,
    /// Run the hub on a private Postgres instead of SQLite
    #[arg(long, conflicts_with = "cluster")]
    pub postgres: bool,
    /// Run a cluster, with every role in processes of its own
    #[arg(long)]
    pub cluster: bool,
    /// Connect to the cluster's ingress and gateway replicas, and not to its proxy
    #[arg(long, requires = "cluster")]
    pub direct: bool,
    /// Instances that share the traffic, the daemons and the platforms [default: 16 in a cluster]
    #[arg(long, requires = "cluster", value_parser = value_parser!(u32).range(1..=2000))]
    instances: Option<u32>,
    /// The modes to run [default: all that the server has]
    #[arg(long, value_delimiter = ',')]
    pub modes: Vec<Mode>,
    /// Seconds that each mode sends for
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=600))]
    duration: u64,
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
    /// Events a second that the flooding neighbour's plan allows
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=10_000))]
    pub neighbour_limit: u32,
    /// Instances that the idle-instances mode creates
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub idle_instances: u32,
    /// Daemons that the sockets mode connects, ten to an instance
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u32).range(1..=25_000))]
    pub sockets: u32,
    /// Skip the pgbench baseline
    #[arg(long)]
    pub no_baseline: bool,
}

impl Options {
    /// Fills in the defaults that depend on the kind of server.
    pub fn with_defaults(mut self) -> Result<Self> {
        let is_possible = |mode: &Mode| self.cluster || !mode.needs_cluster();
        if let Some(mode) = self.modes.iter().find(|mode| !is_possible(mode)) {
            bail!("the {mode} mode needs --cluster");
        }
        if self.modes.is_empty() {
            self.modes = Mode::value_variants().iter().copied().filter(is_possible).collect();
        }
        self.instances = Some(self.instances());
        Ok(self)
    }

    pub fn instances(&self) -> u32 {
        self.instances.unwrap_or(if self.cluster { CLUSTER_INSTANCES } else { 1 })
    }

    pub(super) fn layout(&self) -> Layout {
        if self.cluster {
            Layout::Cluster { direct: self.direct }
        } else {
            Layout::Embedded { postgres: self.postgres }
        }
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.duration)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    /// One cycle at a time, with a pause after each
    Idle,
    /// A new cycle as soon as one ends
    Closed,
    /// Events on a schedule, whether or not the hub keeps up
    Fixed,
    /// How long creating an instance takes
    Provisioning,
    /// A quiet instance, alone and beside one that floods at ten times its limit
    Neighbour,
    /// The closed loop and rest, without and with many idle instances
    IdleInstances,
    /// Memory for each idle daemon
    Sockets,
}

impl Mode {
    pub fn needs_cluster(self) -> bool {
        !matches!(self, Self::Idle | Self::Closed | Self::Fixed)
    }
}
