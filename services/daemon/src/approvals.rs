//! Decides what an agent's CLI asks permission for: by the owner's config, or else by asking the thread.

use std::path::{Component, Path, PathBuf};

use agenthub_protocol::question::{QuestionState, QuestionStatus};
use agenthub_protocol::{Access, limits};
use tracing::{info, warn};

use crate::error::chain;
use crate::relay::Relay;

/// With any of these, a command is more than a program and its arguments.
const SHELL_SYNTAX: &str = ";&|<>`$(){}\\\n\r";
const GO_ON: &str =
    "Do not try another way to do the same. Go on without it, and say in your answer what you could not do.";

pub enum Request {
    /// A shell command, and the directory it would run in if the CLI names one.
    Command { line: String, dir: Option<PathBuf> },
    /// Changes to files. `change` shows them, such as a diff.
    Edit { paths: Vec<PathBuf>, change: String },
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
                format!("# in {}\n{}", dir.display(), without_shell(&line))
            }
            Request::Command { line, .. } => without_shell(&line),
            Request::Edit { paths, change } => {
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
                dir.as_deref().is_none_or(|dir| self.is_own(dir))
                    && is_listed(&without_shell(line), self.allowed_commands)
            }
            Request::Edit { paths, .. } => !paths.is_empty() && paths.iter().all(|path| self.is_own(path)),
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

/// Some CLIs ask about `/bin/bash -lc 'cargo test'`, where people think of `cargo test`.
fn without_shell(line: &str) -> String {
    let is_shell = |program: &str| {
        matches!(program.strip_prefix("/usr").unwrap_or(program), "/bin/sh" | "/bin/bash" | "/bin/zsh")
    };
    match shlex::split(line).as_deref() {
        // Only where the line is these three words and nothing more, such as a substitution.
        Some([shell, flag, script])
            if is_shell(shell)
                && matches!(&**flag, "-c" | "-lc")
                && is_literal(line, shell, flag, script) =>
        {
            script.clone()
        }
        _ => line.to_owned(),
    }
}

fn is_literal(line: &str, shell: &str, flag: &str, script: &str) -> bool {
    line == format!("{shell} {flag} '{script}'") && !script.contains('\'')
        || !line.contains(|c| SHELL_SYNTAX.contains(c))
}

/// Whether each command of a `&&` chain is a plain one that begins with the words of a listed one.
pub fn is_listed(line: &str, listed: &[String]) -> bool {
    line.trim().split(" && ").all(|command| {
        let command = command.strip_suffix(" 2>&1").unwrap_or(command);
        let words = shlex::split(command).filter(|_| !command.contains(|c| SHELL_SYNTAX.contains(c)));
        let mut beginnings = listed.iter().filter_map(|it| shlex::split(it)).filter(|it| !it.is_empty());
        words.is_some_and(|words| beginnings.any(|beginning| words.starts_with(&beginning)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_command_cannot_carry_another() {
        let listed = ["cargo test".to_owned(), "make".to_owned(), " ".to_owned()];
        for (line, expected) in [
            ("cargo test", true),
            ("cargo  test -p 'my shop' 2>&1", true),
            ("/bin/bash -lc 'make && cargo test'", true),
            ("/usr/bin/bash -lc make", true),
            ("cargo", false),
            ("cargo tester", false),
            ("cargo test; rm -r x", false),
            ("cargo test && rm -r x", false),
            ("cargo test | sh", false),
            ("cargo test $(rm x)", false),
            ("cargo test `rm x`", false),
            ("cargo test >~/.profile", false),
            ("cargo test\nrm x", false),
            ("RUSTC=./evil cargo test", false),
            ("./bash -lc 'cargo test'", false),
            ("/bin/bash -lc 'cargo test' ; rm x", false),
            ("/bin/bash -lc 'make '&&'make'", false),
            ("", false),
        ] {
            assert_eq!(is_listed(&without_shell(line), &listed), expected, "{line}");
        }
    }
}
