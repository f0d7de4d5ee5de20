//! The daemon's own git calls.
//!
//! A run can edit its worktree's `.git` pointer, so calls name the git directory. The owner's hooks
//! and file monitor expect her checkout and may ask questions, so both are off.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;

use crate::environment::Environment;
use crate::state::Lock;

const TIMEOUT: Duration = Duration::from_secs(600);
const SETTINGS: [&str; 5] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "submodule.recurse=false",
    // The reply will name the branch, so its commit must outlast a power cut.
    "core.fsync=loose-object,reference",
    "core.fsyncMethod=batch",
];

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("`git {verb}` failed ({status}): {stderr:?}")]
    Failed { verb: String, status: ExitStatus, stderr: String },
}

impl GitError {
    /// Git answers "no", or "only in part", with status 1, and dies with others.
    pub fn is_mild(&self) -> bool {
        matches!(self, Self::Failed { status, .. } if status.code() == Some(1))
    }
}

#[derive(Clone)]
pub struct Git<'a> {
    environment: &'a Environment,
    lock: &'a Lock,
    /// The arguments that say which repository and which files are meant.
    place: Vec<OsString>,
}

impl<'a> Git<'a> {
    /// Lets git find the repository around one of the owner's own directories.
    pub fn around(dir: &Path, environment: &'a Environment, lock: &'a Lock) -> Self {
        Self { environment, lock, place: vec!["-C".into(), dir.into()] }
    }

    pub fn naming(mut self, git_dir: &Path) -> Self {
        self.place.extend(["--git-dir".into(), git_dir.into(), "--work-tree=.".into()]);
        self
    }

    /// Returns what the command printed, without its last newline.
    pub async fn run(&self, args: &[&str]) -> Result<String, GitError> {
        self.output(self.command(), args).await
    }

    /// Runs a command that asks a question, to which `None` is no.
    pub async fn ask(&self, args: &[&str]) -> Result<Option<String>, GitError> {
        match self.run(args).await {
            Err(error) if error.is_mild() => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub async fn resolve(&self, revision: &str) -> Result<Option<String>, GitError> {
        self.ask(&["rev-parse", "--quiet", "--verify", revision]).await
    }

    pub async fn tip(&self, branch: &str) -> Result<Option<String>, GitError> {
        self.resolve(&format!("refs/heads/{branch}")).await
    }

    /// Commits as the agent, unsigned: the owner's identity and key vouch for her own work.
    pub async fn commit_tree(
        &self,
        tree: &str,
        parents: &[&str],
        author: &str,
        message: &str,
    ) -> Result<String, GitError> {
        let mut command = self.command();
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), author)
                .env(format!("GIT_{role}_EMAIL"), "agent@agenthub.invalid");
        }
        let mut args = vec!["commit-tree", "--no-gpg-sign", "-m", message, tree];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        self.output(command, &args).await
    }

    fn command(&self) -> Command {
        let mut command = self.environment.command("git");
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(&self.place);
        command.env("GIT_TERMINAL_PROMPT", "0").kill_on_drop(true);
        command
    }

    async fn output(&self, mut command: Command, args: &[&str]) -> Result<String, GitError> {
        let output = command.args(args).stdin(self.lock.share()?).output();
        let output = timeout(TIMEOUT, output).await.map_err(io::Error::from)??;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            return Err(GitError::Failed { verb: args[0].to_owned(), status: output.status, stderr });
        }
        let stdout = String::from_utf8_lossy(&output.stdout);
        Ok(stdout.strip_suffix('\n').unwrap_or(&stdout).to_owned())
    }
}
