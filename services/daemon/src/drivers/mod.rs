//! How each kind of agent is given a prompt, and how its answer is read.

mod claude;
mod command;

use agenthub_protocol::action::ActivityKind;
use agenthub_protocol::frame::Assignment;

use crate::Driver;
use crate::approvals::Approvals;
use crate::error::Halt;
use crate::process::Launcher;
use crate::prompt::Prompt;

/// One prompt for one agent.
pub struct Turn<'a> {
    pub assignment: &'a Assignment,
    pub prompt: Prompt<'a>,
    pub approvals: Approvals<'a>,
    pub launcher: Launcher<'a>,
}

/// Returns the agent's answer. A driver that keeps a history sets `resume` even when it fails.
pub async fn drive(turn: &Turn<'_>, resume: &mut Option<String>) -> Result<String, Halt> {
    match turn.launcher.agent.config.driver {
        Driver::Claude => claude::drive(turn, resume).await,
        Driver::Command => command::drive(turn).await,
    }
}

impl Turn<'_> {
    fn report(&self, kind: ActivityKind, text: &str) {
        let worktree = format!("{}/", self.launcher.session.worktree.display());
        self.launcher.relay.report(kind, &text.replace(&worktree, ""));
    }
}
