//! How each kind of agent is given a prompt, and how its answer is read.
//!
//! ```text
//! conversation  resuming, starting fresh, and what becomes of each ending
//! record        the session's conversation, on disk
//! transcript    what one process has said and done: progress, usage, retries
//! trouble       why there is no answer, and the notice for it
//! wire          lines to and from the process
//! claude, codex, acp    only translate
//! ```

mod acp;
mod check;
mod claude;
mod codex;
mod command;
mod conversation;
mod record;
mod transcript;
mod trouble;
mod wire;

use agenthub_protocol::action::ActivityKind;
use agenthub_protocol::frame::{Assignment, Cause, Finish};
use serde_json::{Value, json};

pub use self::acp::{Preset, put_back};
pub use self::check::{AgentCheck, check_agent, check_settings, default_program};
use crate::approvals::Approvals;
use crate::error::Halt;
use crate::process::Launcher;
use crate::prompt::Prompt;
use crate::{AgentConfig, Driver, commands};

/// The name of the MCP server with the thread's tools, and of its program, which is first on `PATH`.
const TOOL_SERVER: &str = "agenthub";
/// What that server needs. A command line names them and never holds them, since other users can read it.
const TOOL_SERVER_VARIABLES: [&str; 3] = ["AGENTHUB_URL", "AGENTHUB_RUN_TOKEN", "AGENTHUB_WORKTREE"];

/// One prompt for one agent.
pub struct Turn<'a> {
    pub assignment: &'a Assignment,
    pub prompt: Prompt<'a>,
    pub approvals: Approvals<'a>,
    pub launcher: Launcher<'a>,
}

/// Returns the agent's answer. `resume` and `usage` go into `finish` however it ends.
pub async fn drive(turn: &Turn<'_>, finish: &mut Finish) -> Result<String, Halt> {
    match turn.config().driver {
        Driver::Claude | Driver::Codex | Driver::Acp => conversation::hold(turn, finish).await,
        Driver::Command => command::drive(turn).await,
    }
}

/// The hub has the owner's list of the program's own commands, but she has the last word.
pub fn check_command(config: &AgentConfig, run: &Assignment) -> Result<(), Halt> {
    match &run.cause {
        Some(Cause::AgentCommand { name }) if !config.commands.contains(name) => {
            Err(Halt::failed("unknown_command", "The daemon's config does not list that command."))
        }
        // It would put the file that follows into the model's request, unasked.
        Some(Cause::AgentCommand { .. })
            if config.driver == Driver::Claude && commands::arguments(run).contains('@') =>
        {
            Err(Halt::failed("unknown_command", "A command for Claude Code may not contain `@`."))
        }
        _ => Ok(()),
    }
}

/// The server in the settings of Claude Code and Gemini CLI, which both expand `${NAME}`.
fn tool_server() -> Value {
    let variables = TOOL_SERVER_VARIABLES.map(|name| (name, format!("${{{name}}}")));
    json!({"command": TOOL_SERVER, "args": ["mcp"], "env": Value::from_iter(variables)})
}

impl Turn<'_> {
    /// Whether the prompt is one of the program's own commands, and nothing else.
    fn is_command(&self) -> bool {
        matches!(self.assignment.cause, Some(Cause::AgentCommand { .. }))
    }

    fn config(&self) -> &AgentConfig {
        &self.launcher.agent.config
    }

    fn report(&self, kind: ActivityKind, text: &str) {
        let worktree = format!("{}/", self.launcher.session.worktree.display());
        self.launcher.relay.report(kind, &text.replace(&worktree, ""));
    }

    /// Long enough for `ask`, which waits for a person.
    fn tool_timeout_secs(&self) -> u64 {
        u64::from(self.config().approval_secs) + 60
    }
}
