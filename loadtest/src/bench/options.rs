//! The benchmark's command line.

use std::time::Duration;

use agenthub_protocol::limits;
use anyhow::{Result, bail};
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;

use super::server::Layout;
use crate::programs::Programs;

const CLUSTER_INSTANCES: u32 = 16;
/// Leaves room in a body for the rest of the event.
const LONGEST_TEXT: i64 = limits::BODY as i64 - 1024;
const WARM_UP: Duration = Duration::from_secs(1);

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
    /// The modes to run [default: those up to sockets that the server has]
    #[arg(long, value_delimiter = ',')]
    pub modes: Vec<Mode>,
    /// Seconds that each mode sends for
    #[arg(long, default_value_t = 10.0, value_parser = seconds)]
    duration: f64,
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
    /// Bytes of prose in each comment, and in each reply as far as its limit allows
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(..=LONGEST_TEXT))]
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
    /// Daemons that the sockets and reconnect modes connect, ten to an instance
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u32).range(1..=25_000))]
    pub sockets: u32,
    /// Runs that the backlog mode queues
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(10..=10_000_000))]
    pub backlog: u32,
    /// Runs that the long-thread mode makes
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(2..=1_000_000))]
    pub past_runs: u32,
    /// Instances around the hot one in the crowd mode
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=100_000))]
    pub quiet_instances: u32,
    /// Seconds that the start mode lets the hub rest after its load
    #[arg(long, default_value_t = 15.0, value_parser = seconds)]
    rest: f64,
    /// Serve AgentHub's public ports with TLS; a cluster's proxy stays plain, and speaks TLS to the roles
    #[arg(long)]
    pub tls: bool,
    /// Trace every event, and export the traces to a collector in this program
    #[arg(long)]
    pub tracing: bool,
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
        if self.cluster && self.modes.contains(&Mode::Start) {
            bail!("the start mode cannot have --cluster");
        }
        if self.modes.is_empty() {
            self.modes = Mode::USUAL.into_iter().filter(is_possible).collect();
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
        Duration::from_secs_f64(self.duration)
    }

    pub fn warm_up(&self) -> Duration {
        WARM_UP.min(self.duration())
    }

    pub fn rest(&self) -> Duration {
        Duration::from_secs_f64(self.rest)
    }
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|secs| (0.1..=86_400.0).contains(secs)).ok_or("expected 0.1 to 86400 seconds")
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
    /// Latency at five shares of the peak rate
    Curve,
    /// Many runs are queued before any daemon connects
    Backlog,
    /// Many runs in one thread, one after another
    LongThread,
    /// How soon the hub is ready, and its memory at rest
    Start,
    /// Many daemons lose their gateway, and go to the other
    Reconnect,
    /// A hot instance among many quiet ones
    Crowd,
}

impl Mode {
    /// The others run only when they are named.
    const USUAL: [Self; 7] = [
        Self::Idle,
        Self::Closed,
        Self::Fixed,
        Self::Provisioning,
        Self::Neighbour,
        Self::IdleInstances,
        Self::Sockets,
    ];

    pub fn needs_cluster(self) -> bool {
        matches!(
            self,
            Self::Provisioning
                | Self::Neighbour
                | Self::IdleInstances
                | Self::Sockets
                | Self::Reconnect
                | Self::Crowd
        )
    }
}
