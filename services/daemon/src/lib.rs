//! The daemon: it dials the hub, runs agents in git worktrees, and hands back what they answer.
//!
//! ```text
//! serve      starting up, and serving every instance until a shutdown
//! config     the owner's settings; `agent` checks each agent's
//! instance   the hubs that the daemon serves, each with all of the following to itself
//! link       the connection: hello, pings, reconnecting
//! runs       which runs are held, and which results are due
//! journal    results on disk until the hub acknowledges them
//! status     the link and the runs, for `agenthub daemon status`
//! runner     one attempt, from assignment to result
//! control    how a working attempt and its link reach each other
//! state      the folder of sessions, and its locks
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
mod serve;
mod state;
mod status;
#[cfg(test)]
mod testing;
mod text;
mod watchdog;
mod workspace;

pub use crate::commands::WorkspaceConfig;
pub use crate::config::{AgentConfig, Config, Driver};
pub use crate::drivers::{AgentCheck, Preset, check_agent};
pub use crate::error::Error;
pub use crate::helper::run_helper;
pub use crate::instance::{Instance, InstanceConfig};
pub use crate::resting::shed_program_pages;
pub use crate::sandbox::{ModelApi, SandboxCheck, SandboxConfig, check_sandbox};
pub use crate::serve::{check_config, run};
pub use crate::status::{LinkState, RunStatus, Status};
pub use crate::workspace::{Cleanup, WorkspaceFault, check_workspaces};
