//! Decides what an agent's CLI asks permission for: by the owner's config, or else by asking the thread.

mod commands;

use std::path::{Component, Path, PathBuf};

use agenthub_protocol::question::{QuestionState, QuestionStatus};
use agenthub_protocol::{Access, limits};
use tracing::{info, warn};

pub use self::commands::first_words;
use crate::error::chain;
use crate::relay::Relay;

const GO_ON: &str =
    "Do not try another way to do the same. Go on without it, and say in your answer what you could not do.";

pub enum Request {
    /// A shell command, and the directory it would run in if the CLI names one.
    Command { line: String, dir: Option<PathBuf> },
    /// Changes to files. `change` shows them, and `quotes_them` if the CLI has read them to make it.
    Edit { paths: Vec<PathBuf>, change: String, quotes_them: bool, always_asks: bool },
    /// Anything else, described in full.
    Other(String),
}

pub struct Approvals<'a> {
    pub access: Access,
    pub allowed_commands: &'a [String],
    pub worktree: &'a Path,
    /// Where the agent works, from which relative paths start.
    pub dir: &'a Path,
    pub relay: &'a Relay,
}

impl Approvals<'_> {
    /// May wait for minutes. A denial comes with words for the agent.
    pub async fn decide(&self, request: Request) -> Result<(), String> {
        // A `read` run is in the sandbox, where no approval could let it do more.
        if self.access == Access::Read || self.needs_none(&request) {
            return Ok(());
        }
        let text = match request {
            Request::Command { line, dir: Some(dir) } if dir != self.dir => {
                format!("# in {}\n{}", dir.display(), line)
            }
            Request::Command { line, .. } => line,
            Request::Edit { paths, quotes_them: true, .. }
                if paths.iter().any(|path| self.may_be_private(path)) =>
            {
                // Showing the change would post the file, before anybody had approved reading it.
                return Err("A file outside the worktree can be changed only by a shell command.".to_owned());
            }
            Request::Edit { paths, change, .. } => {
                paths
                    .iter()
                    .map(|path| format!("Edit {}\n", self.resolve(path).unwrap_or(path.clone()).display()))
                    .collect::<String>()
                    + &change
            }
            Request::Other(description) => description,
        };
        // Nobody may be asked to approve more than they are shown.
        if text.len() > limits::QUESTION_TEXT {
            return Err("This needs an approval, and is too long to show in the thread. Take smaller steps."
                .to_owned());
        }
        if text.contains('\0') || self.relay.redactor.finds_any(text.as_bytes()) {
            return Err(format!(
                "This needs an approval, and holds a secret that may not be shown in the thread. {GO_ON}"
            ));
        }
        let status = self.relay.ask_approval(text).await.map_err(|error| {
            warn!(error = chain(&error), "cannot ask for an approval");
            format!("This needs an approval, and the thread cannot be asked for one. {GO_ON}")
        })?;
        info!(verdict = %status.state, "asked for an approval");
        verdict(&status)
    }

    fn needs_none(&self, request: &Request) -> bool {
        match request {
            Request::Command { line, dir } => {
                let dir = self.dir.join(dir.clone().unwrap_or_default());
                commands::need_no_approval(line, self.allowed_commands, &dir, self.worktree)
            }
            Request::Edit { paths, always_asks, .. } => {
                !always_asks && !paths.is_empty() && paths.iter().all(|path| self.is_own(path))
            }
            Request::Other(_) => false,
        }
    }

    /// Whether a path is in the worktree, and not git's: its settings there can start programs.
    fn is_own(&self, path: &Path) -> bool {
        let is_gits = |part: Component| part.as_os_str().eq_ignore_ascii_case(".git");
        let resolved = self.resolve(path);
        resolved
            .as_deref()
            .and_then(|path| path.strip_prefix(self.worktree).ok())
            .is_some_and(|inside| !inside.components().any(is_gits))
    }

    /// Whether a path may lead to a file that exists outside the worktree. Some CLIs expand `~`.
    fn may_be_private(&self, path: &Path) -> bool {
        path.to_string_lossy().starts_with('~')
            || self.resolve(path).is_none_or(|path| !path.starts_with(self.worktree) && path.exists())
    }

    /// Where writing to a path would end up. `None` where that cannot be told.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let path = self.dir.join(path);
        let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
        let new = path.strip_prefix(existing).ok()?;
        let resolved = existing.canonicalize().ok()?.components().chain(new.components()).collect();
        new.components().all(|part| matches!(part, Component::Normal(_))).then_some(resolved)
    }
}

fn verdict(status: &QuestionStatus) -> Result<(), String> {
    match (status.state, status.messages.first()) {
        (QuestionState::Approved, _) => Ok(()),
        (QuestionState::Denied, Some(comment)) => {
            Err(format!("An approver denied this, and wrote: {}", comment.text))
        }
        (QuestionState::Denied, None) => Err(format!("An approver denied this. {GO_ON}")),
        _ => Err(format!("This needs an approval, and nobody gave one in time. {GO_ON}")),
    }
}
