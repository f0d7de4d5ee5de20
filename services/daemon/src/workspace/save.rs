//! Commits what a run left to its branch in the owner's repository.

use std::io;
use std::path::PathBuf;

use tracing::{info, warn};

use super::changes::{self, Changes, Whose};
use super::detour::Rejoined;
use super::git::{Git, GitError};
use super::history::{Commit, Difference, GITLINK, Signature};
use super::record::{IN_USE, RECORD, Record, Worker, Worktree};
use super::{Workspace, branch};
use crate::state;

const MOST_OWN_COMMITS: usize = 200;

/// Work that is on no branch, for which the worktree is kept. The thread is told in these words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Uncommitted {
    #[error("files that are too large or unreadable")]
    Files,
    #[error("changes inside a submodule")]
    Submodule,
    #[error("a stash or another branch")]
    Commits,
    #[error("changes to what `copy` or `setup` brought")]
    Brought,
    #[error("changes made on another branch that conflict with this one")]
    Conflict,
}

impl Workspace<'_> {
    /// Moves the record on to the new commit, if there is one.
    pub(super) async fn save(
        &self,
        record: &mut Record,
        worktree: &Worktree,
        worker: &Worker,
    ) -> Result<Option<Uncommitted>, GitError> {
        let (origin, keeper) = (&worktree.origin, self.keeper(&worktree.origin));
        self.aim(record, worktree).await?;
        let (email, mut tip) = (self.agent_email(), record.tip.clone());
        let mut tree = keeper.tree_of(&tip).await?;
        let by = Signature { name: worker.agent.as_str(), email: &email, time: None };

        // The run's own commits keep their messages. Made anew, they cannot bear anybody else's name.
        for commit in self.fit_commits(record, worktree).await {
            if commit.tree != tree {
                tip = keeper.commit_tree(&commit.tree, Some(&tip), &by, &commit.message).await?;
                tree = commit.tree;
            }
        }
        // Unchanged entries keep their stamps, so unchanged files are not read.
        keeper.run(&["read-tree", "--reset", &tree]).await?;
        let (on_disk, left_out) = self.stage_work(&keeper, worktree, &record.tip).await?;
        let Rejoined { tree: staged, has_conflicts } = self.rejoin(record, origin, &tree, &on_disk).await?;
        if staged != tree {
            let message = format!("Work of {} on {}\n", worker.agent, worker.thread.as_str().escape_debug());
            tip = keeper.commit_tree(&staged, Some(&tip), &by, &message).await?;
        }
        if tip != record.tip {
            record.branch = self.move_branch(&self.owners_git(origin), record, worker, &tip).await?;
            (record.branch_exists, record.tip, record.last_changed_by) =
                (true, tip, Some(worker.run.clone()));
        }
        record.worktree = Some(worktree.clone());
        if record.last_changed_by.as_ref() == Some(&worker.run) {
            self.write(RECORD, record).await?;
        }
        if has_conflicts {
            let aside = self.session.shared.keep(&self.session.worktree)?;
            warn!(?aside, "the run's changes conflict with its branch, so its worktree was moved aside");
            state::remove_if_present(&self.session.dir.join(IN_USE))?;
            return Ok(Some(Uncommitted::Conflict));
        }
        if staged != on_disk {
            self.fill(origin, &staged).await?;
        }
        self.reset_run_repository(origin, &record.branch, &record.tip).await?;
        state::remove_if_present(&self.session.dir.join(IN_USE))?;
        Ok(if left_out { Some(Uncommitted::Files) } else { self.work_beside_files(worktree).await? })
    }

    /// Whether removing the worktree would lose anything that is not ignored.
    pub(super) async fn holds_work(&self, record: &Record, worktree: &Worktree) -> Result<bool, GitError> {
        if super::is_checked_out(&self.session.dir) {
            return Ok(true);
        }
        let keeper = self.keeper(&worktree.origin);
        self.aim(record, worktree).await?;
        if keeper.resolve(&format!("{}^{{tree}}", record.tip)).await?.is_some() {
            keeper.run(&["read-tree", "--reset", &record.tip]).await?;
        } else {
            // The commit was on no branch, and is pruned. The index still says which files it had.
            keeper.run(&["symbolic-ref", "HEAD", "refs/heads/pruned"]).await?;
        }
        Ok(!Changes::find(self, &keeper, Whose::Runs, &worktree.brought()).await?.is_empty()
            || self.work_beside_files(worktree).await?.is_some())
    }

    async fn aim(&self, record: &Record, worktree: &Worktree) -> io::Result<()> {
        if !self.is_whole() {
            return Err(io::Error::other("the worktree or its index is gone"));
        }
        self.defuse().await?;
        self.aim_keeper(&worktree.origin, &record.tip, &worktree.brought())
    }

    async fn work_beside_files(&self, worktree: &Worktree) -> Result<Option<Uncommitted>, GitError> {
        if self.fingerprints(worktree).await? != worktree.submodules {
            return Ok(Some(Uncommitted::Submodule));
        }
        if self.has_work_in_brought(worktree).await? {
            return Ok(Some(Uncommitted::Brought));
        }
        // What cannot be listed may be work.
        let has_strays = self.has_stray_commits(&worktree.origin).await.unwrap_or(true);
        Ok(has_strays.then_some(Uncommitted::Commits))
    }

    /// The run's own commits, or none if any is unfit for the branch. Its files are committed either way.
    async fn fit_commits(&self, record: &Record, worktree: &Worktree) -> Vec<Commit> {
        let checked = async {
            let commits = self.own_commits(&worktree.origin, &record.branch, &record.tip).await?;
            if commits.len() > MOST_OWN_COMMITS {
                return Ok(Vec::new());
            }
            let (git, brought) = (self.owners_git(&worktree.origin), worktree.brought());
            let is_unfit = |it: &Difference| it.mode == GITLINK || was_brought(it, worktree, &brought);
            for commit in &commits {
                if git.differences(&record.tip, &commit.tree).await?.iter().any(is_unfit) {
                    info!("the run committed a copied file or a nested repository; its commits are squashed");
                    return Ok(Vec::new());
                }
            }
            Ok::<_, GitError>(commits)
        };
        checked.await.unwrap_or_else(|error| {
            warn!(%error, "cannot read the run's own commits; they are squashed");
            Vec::new()
        })
    }

    /// Returns the worktree's tree, and whether any work is missing from it.
    async fn stage_work(
        &self,
        keeper: &Git<'_>,
        worktree: &Worktree,
        old: &str,
    ) -> Result<(String, bool), GitError> {
        let brought = worktree.brought();
        let mut changes = Changes::find(self, keeper, Whose::Runs, &brought).await?;
        while let Some(heaviest) = changes.excess() {
            warn!(path = ?self.session.worktree.join(&heaviest), "too large to commit; it stays where it is");
            changes.leave_out(&heaviest);
        }
        let mut tree = changes.stage(keeper).await?;
        if !worktree.copied_blobs.is_empty() {
            let differences = keeper.differences(old, &tree).await?.into_iter();
            let copies: Vec<_> =
                differences.filter(|it| was_brought(it, worktree, &brought)).map(|it| it.path).collect();
            keeper.update_index(&["--force-remove"], &copies).await?;
            tree = keeper.run(&["write-tree"]).await?;
        }
        Ok((tree, changes.incomplete))
    }

    /// Returns the branch that now ends in `tip`. That is a new one if the owner has moved the session's
    /// branch meanwhile, or has it checked out, where moving it would show as changes undone.
    async fn move_branch(
        &self,
        git: &Git<'_>,
        record: &Record,
        worker: &Worker,
        tip: &str,
    ) -> Result<String, GitError> {
        let now = git.tip(&record.branch).await?;
        if now.is_none() || (record.branch_exists && now.as_ref() == Some(&record.tip)) {
            match git.run(&["branch", "--force", "--no-track", &record.branch, tip]).await {
                Ok(_) => return Ok(record.branch.clone()),
                Err(error) => info!(%error, "the session's branch is taken; going on with a copy of it"),
            }
        }
        let copy =
            branch::unused(git, &branch::name(&worker.agent, &worker.thread, &self.session.id)).await?;
        git.run(&["branch", "--no-track", &copy, tip]).await?;
        Ok(copy)
    }
}

fn was_brought(file: &Difference, worktree: &Worktree, brought: &[PathBuf]) -> bool {
    file.is_added && (changes::is_under(&file.path, brought) || worktree.copied_blobs.contains(&file.blob))
}
