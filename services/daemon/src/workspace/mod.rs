//! The files that a run works on. `docs/working-copy.md` is the manual.
//!
//! ```text
//! origin          the owner's repository or folder, and the baseline taken from it
//! prepare         a `write` run's worktree; `extras` adds submodules, `copy` and `setup`
//! save, push      its work, on a branch in her repository and on her remote
//! defuse, detour  what a run left that would block git, or undo the baseline
//! export          a `read` run's files
//! keeper          the daemon's own git directory for those files
//! run_repository  the one that the run sees
//! cleanup         removing what is old or too much
//! ```
//!
//! The owner's repository gains objects and one branch a session, and changes in no other way. Nothing
//! that may hold work is deleted: it is moved aside.

mod branch;
mod changes;
mod cleanup;
mod defuse;
mod detour;
mod error;
mod export;
mod extras;
mod files;
mod git;
mod history;
mod instructions;
mod keeper;
mod origin;
mod prepare;
mod push;
mod record;
mod run_repository;
mod save;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use agenthub_protocol::Access;
use agenthub_protocol::callback::Evidence;
use agenthub_protocol::frame::{Assignment, Cause};
use tracing::{info, warn};

pub use self::cleanup::{Cleanup, erase};
use self::error::Error;
use self::git::GitError;
use self::instructions::Instructions;
use self::prepare::Prepared;
pub use self::record::is_checked_out;
use self::record::{IN_USE, RECORD, Record, Worker};
pub use self::settings::{WorkspaceFault, check_settings, check_workspaces, default_read_ref};
use crate::AgentConfig;
use crate::control::{Control, within_grace};
use crate::environment::Environment;
use crate::error::Halt;
use crate::redact::Redactor;
use crate::state::Session;

const SHORT_ID: usize = 12;

pub struct Workspace<'a> {
    session: &'a Session,
    environment: &'a Environment,
}

/// Where a run works.
pub struct Checkout {
    /// The worktree or export, or the directory in it that the owner named as the workspace.
    pub dir: PathBuf,
    pub content: Content,
    pub instructions: Vec<Instructions>,
    /// Those of the files that `copy` brought.
    pub secrets: Vec<String>,
    object_dirs: Vec<PathBuf>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Content {
    Branch {
        name: String,
        /// The session had a branch before, which is gone.
        restarted: bool,
    },
    Export,
    /// A `read` run's workspace has no committed files.
    Nothing,
}

/// Where a run's commits go besides their branch.
pub struct Push<'a> {
    pub remote: &'a str,
    pub redactor: &'a Redactor,
    pub control: &'a Control,
}

impl Checkout {
    /// What a confined run must be able to read, outside its worktree, in order to use git.
    pub fn git_dirs(&self) -> Vec<PathBuf> {
        self.object_dirs.clone()
    }
}

impl<'a> Workspace<'a> {
    pub fn new(session: &'a Session, environment: &'a Environment) -> Self {
        Self { session, environment }
    }

    /// Readies the session's worktree, or its export if the session was locked for a `read` run.
    pub async fn check_out(
        &self,
        config: &AgentConfig,
        assignment: &Assignment,
        control: &Control,
    ) -> Result<Checkout, Halt> {
        let root = &self.session.worktree;
        if self.session.access != Access::Write {
            // Each router run has a session of its own, and needs no files to choose a route.
            let has_files = if matches!(assignment.cause, Some(Cause::Router { .. })) {
                self.export_nothing()?
            } else {
                control.unless_stopped(self.export(config)).await??
            };
            return Ok(Checkout {
                dir: root.clone(),
                content: if has_files { Content::Export } else { Content::Nothing },
                // A committed link may lead to any file on this machine.
                instructions: instructions::find(root, Path::new(""), |file| file.starts_with(root)),
                secrets: Vec::new(),
                object_dirs: Vec::new(),
            });
        }
        let worker = Worker::from(assignment);
        within_grace(&control.shutdown, self.recover_for(Some(&worker))).await?;
        let Prepared { record, worktree, branch_was_deleted } =
            self.prepare(config, &worker, control).await?;
        let origin = &worktree.origin;
        let dir = files::make_dirs(root, &origin.prefix).map_err(Error::from)?;
        self.mark_in_use(&worker).map_err(Error::from)?;
        Ok(Checkout {
            dir,
            content: Content::Branch { name: record.branch, restarted: branch_was_deleted },
            // Not from the worktree, where a run could write the next one's instructions.
            instructions: instructions::find(&origin.root, &origin.prefix, |_| true),
            secrets: record.secrets,
            object_dirs: origin.object_dirs(),
        })
    }

    /// Commits what the run left. Returns what the thread is told, unless the run changed nothing.
    pub async fn check_in(
        &self,
        assignment: &Assignment,
        push: Option<Push<'_>>,
    ) -> Result<Option<Evidence>, GitError> {
        if self.session.access != Access::Write {
            return Ok(None);
        }
        let missing = || std::io::Error::other("the record of the session's worktree is gone");
        let mut record = self.read::<Record>(RECORD).ok_or_else(missing)?;
        let worktree = record.worktree.clone().ok_or_else(missing)?;
        let mut told = Vec::new();
        if let Some(left) = self.save(&mut record, &worktree, &assignment.into()).await? {
            warn!(worktree = ?self.session.worktree, "kept there, and not committed: {left}");
            told.push(("uncommitted", left.to_string()));
        }
        let mut is_news = record.last_changed_by.as_ref() == Some(&assignment.run) && record.branch_exists;
        // A push that failed or was refused is tried again, and is news only if it then succeeds.
        let is_due = record.branch_exists && record.pushed.as_ref().is_none_or(|it| it.tip != record.tip);
        if let Some(Push { remote, redactor, control }) = push.filter(|_| is_due || is_news) {
            match control.unless_stopped(self.push(&mut record, &worktree.origin, remote, redactor)).await {
                Ok(Ok(())) => {
                    is_news = true;
                    told.push(("pushed", format!("{remote}/{}", record.branch)));
                }
                Ok(Err(refusal)) if is_news => told.push(("not_pushed", refusal.to_string())),
                Ok(Err(_)) | Err(_) => {}
            }
        }
        if is_news {
            let Record { base, tip, branch, .. } = record;
            let stat = ["diff-tree", "-r", "--find-renames", "--shortstat", &base, &tip];
            let stat = self.owners_git(&worktree.origin).run(&stat).await?;
            let diffstat = if stat.is_empty() { "no files changed" } else { stat.trim() };
            let commits = format!("{base:.SHORT_ID$}..{tip:.SHORT_ID$}");
            told.extend([("branch", branch), ("commits", commits), ("diffstat", diffstat.to_owned())]);
        }
        let evidence: Evidence =
            told.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect();
        Ok(Some(evidence).filter(|evidence| !evidence.is_empty()))
    }

    /// Commits what an interrupted run left.
    pub async fn recover(&self) {
        self.recover_for(None).await;
    }

    /// The work is reported by `successor`, or else by the interrupted run if it comes back.
    async fn recover_for(&self, successor: Option<&Worker>) {
        if !is_checked_out(&self.session.dir) {
            return;
        }
        let Some(mut record) = self.read::<Record>(RECORD) else { return };
        let Some(worktree) = record.worktree.clone() else { return };
        let worker =
            successor.cloned().or_else(|| self.read(IN_USE)).unwrap_or_else(|| record.worker.clone());
        let before = record.tip.clone();
        match self.save(&mut record, &worktree, &worker).await {
            Ok(_) if record.tip == before => {}
            Ok(_) => info!(branch = record.branch, "committed the work of an interrupted run"),
            Err(error) => warn!(%error, worktree = ?self.session.worktree, "cannot commit interrupted work"),
        }
    }
}
