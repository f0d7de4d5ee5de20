//! How each kind of agent is given a prompt, and how its answer is read.

mod claude;
mod command;

use agenthub_protocol::action::{ActionType, ActivityKind};
use agenthub_protocol::frame::{Activity, Assignment};
use agenthub_protocol::limits;

use crate::error::Halt;
use crate::process::Launcher;
use crate::prompt::{self, Prompt};
use crate::{Driver, text};

/// One prompt for one agent.
pub struct Turn<'a> {
    pub assignment: &'a Assignment,
    pub prompt: Prompt<'a>,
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
    /// Shows progress, if the platform wants it and the link has room for it.
    fn report(&self, kind: ActivityKind, text: &str) {
        if !prompt::declares(self.assignment, ActionType::Activity) {
            return;
        }
        let worktree = format!("{}/", self.launcher.session.worktree.display());
        if let Some(text) = text::fit(&text.replace(&worktree, ""), limits::ACTIVITY_TEXT) {
            let (run, attempt) = (self.assignment.run.clone(), self.assignment.attempt);
            let _ = self.launcher.control.activities.try_send(Activity { run, attempt, kind, text });
        }
    }
}
