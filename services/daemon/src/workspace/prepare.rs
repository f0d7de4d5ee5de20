//! Gets a session's worktree ready for a `write` run.

use std::path::{Path, PathBuf};

use tracing::warn;

use super::changes::{Changes, Whose};
use super::git::{Git, GitError};
use super::origin::Origin;
use super::record::{RECORD, Recipe, Record, Worker, Worktree};
use super::save::Uncommitted;
use super::{Error, Workspace, branch, files};
use crate::AgentConfig;
use crate::control::Control;

/// How far back a branch that the owner rewrote is searched for the start of the agent's work.
const LONGEST_SEARCH: &str = "--max-count=1000";

pub struct Prepared {
    pub record: Record,
    pub worktree: Worktree,
    pub branch_was_deleted: bool,
}

impl Workspace<'_> {
    pub(super) async fn prepare(
        &self,
        config: &AgentConfig,
        worker: &Worker,
        control: &Control,
    ) -> Result<Prepared, Error> {
        let recipe = Recipe::from(config);
        if let Some(mut record) = self.read::<Record>(RECORD)
            && let Some(worktree) = record.worktree.take()
            && worktree.recipe == recipe
            && control.unless_stopped(self.is_current(&record, &worktree)).await?
        {
            return Ok(Prepared { record, worktree, branch_was_deleted: false });
        }
        let (mut prepared, is_new) = control.unless_stopped(self.lay_out(recipe, worker)).await??;
        if is_new {
            self.set_up(&prepared.worktree, config.timeout_secs, control).await?;
        }
        control.unless_stopped(self.move_to_tip(&mut prepared, is_new)).await??;
        Ok(prepared)
    }

    /// Whether the worktree can serve as it is. For a session with a branch, that takes one git call and
    /// looks at no file of the tree.
    async fn is_current(&self, record: &Record, worktree: &Worktree) -> bool {
        let (origin, git) = (&worktree.origin, self.owners_git(&worktree.origin));
        if !self.is_whole() || !self.session.worktree.join(".git/HEAD").exists() {
            return false;
        }
        if record.branch_exists {
            return git.tip(&record.branch).await.is_ok_and(|tip| tip.as_ref() == Some(&record.tip));
        }
        // There is no work to continue, so the session follows what the owner has on disk.
        // No ref holds its baseline, which git may therefore have pruned.
        let Some(head) = &worktree.owners_head else { return false };
        let both = ["rev-parse", "HEAD", &format!("{}^{{commit}}", record.base), "--"];
        origin.index_stamp() == worktree.owners_index
            && git.run(&both).await.is_ok_and(|commits| commits.starts_with(head))
            && self.owners_files(worktree).await.is_ok_and(|now| now == worktree.owners_files)
    }

    async fn owners_files(&self, worktree: &Worktree) -> Result<Vec<String>, GitError> {
        let (origin, whose) = (&worktree.origin, Whose::Owners(&worktree.origin));
        // Or `git status` would refresh her index.
        let git = self.owners_git(origin).variable("GIT_OPTIONAL_LOCKS", "0");
        let mut stamps =
            vec![Changes::find(self, &git, whose, &to_copy(origin, &worktree.recipe)).await?.stamp()];
        for (path, _) in &worktree.submodules {
            stamps.push(Changes::in_submodule(self, &git, whose, Path::new(path)).await?.stamp());
        }
        Ok(stamps)
    }

    /// Whether the worktree and its keeper are both there.
    pub(super) fn is_whole(&self) -> bool {
        files::is_real_dir(&self.session.worktree) && self.keeper_dir().join("index").exists()
    }

    /// Decides where the session stands. Unless its worktree can be moved there, makes a new one at the
    /// baseline, and says so.
    async fn lay_out(&self, recipe: Recipe, worker: &Worker) -> Result<(Prepared, bool), Error> {
        let origin = self.find_origin(&recipe.workspace).await?;
        let mut earlier = self.read::<Record>(RECORD);
        let old = self.secure_old_worktree(earlier.as_mut(), worker).await?;
        let git = self.owners_git(&origin);
        let (owners_index, owners_head) = (origin.index_stamp(), git.resolve("HEAD^{commit}").await?);

        // Without a record, the branch is found by its name.
        let name = branch::name(&worker.agent, &worker.thread, &self.session.id);
        let wanted =
            earlier.as_ref().map_or(Some(&name), |it| it.branch_exists.then_some(&it.branch)).cloned();
        let found = match &wanted {
            Some(branch) => git.tip(branch).await?.map(|tip| (branch.clone(), tip)),
            None => None,
        };
        let branch_exists = found.is_some();
        let branch_was_deleted = earlier.is_some() && wanted.is_some() && !branch_exists;
        let mut owners_files = Vec::new();
        let (branch, base, tip) = match found {
            Some((branch, tip)) => {
                (branch, base_of(&git, &tip, &self.agent_email(), earlier.as_ref()).await?, tip)
            }
            None => {
                let (base, stamp) =
                    self.take_baseline(&origin, owners_head.as_deref(), &to_copy(&origin, &recipe)).await?;
                owners_files.push(stamp);
                (branch::unused(&git, &name).await?, base.clone(), base)
            }
        };
        let (last_changed_by, pushed, secrets) =
            earlier.map(|it| (it.last_changed_by, it.pushed, it.secrets)).unwrap_or_default();
        // A new branch has no claim on what was pushed from a deleted one.
        let pushed = pushed.filter(|_| branch_exists);
        let worker = worker.clone();
        let mut record = Record {
            worker,
            branch,
            branch_exists,
            base,
            tip,
            last_changed_by,
            pushed,
            secrets,
            worktree: None,
        };
        self.write(RECORD, &record).await?;

        // `setup` never runs where an agent has been, so dependencies are renewed with the worktree.
        let needs_setup =
            |old: &Worktree| recipe.setup.is_some() && !branch_exists && old.owners_head != owners_head;
        let movable = old.filter(|old| {
            old.origin == origin && old.recipe == recipe && old.submodules.is_empty() && !needs_setup(old)
        });
        let is_new = movable.is_none();
        let (brought, copied_blobs) = movable.map(|old| (old.brought, old.copied_blobs)).unwrap_or_default();
        let mut worktree = Worktree {
            origin,
            recipe,
            owners_head,
            owners_index,
            owners_files,
            brought,
            copied_blobs,
            submodules: Vec::new(),
        };
        if is_new {
            self.create_keeper(&worktree.origin).await?;
            self.fill(&worktree.origin, &record.base).await?;
            self.bring_submodules(&mut worktree, &record.base).await?;
            record.secrets.extend(self.bring_copies(&mut worktree).await?);
            record.secrets.sort();
            record.secrets.dedup();
            files::make_dirs(&self.session.worktree, &worktree.origin.prefix)?;
            if worktree.recipe.setup.is_some() {
                self.aim_keeper(&worktree.origin, &record.base, &worktree.brought())?;
                self.reset_run_repository(&worktree.origin, &record.branch, &record.base).await?;
            }
        }
        Ok((Prepared { record, worktree, branch_was_deleted }, is_new))
    }

    /// Commits what lies in the worktree, and returns it if that was everything. Otherwise it is moved
    /// aside, so that nothing which follows can destroy work.
    async fn secure_old_worktree(
        &self,
        record: Option<&mut Record>,
        worker: &Worker,
    ) -> Result<Option<Worktree>, Error> {
        if self.session.worktree.symlink_metadata().is_err() {
            return Ok(None);
        }
        if let Some(record) = record {
            let Some(worktree) = record.worktree.clone() else { return Ok(None) };
            if self.holds_work(record, &worktree).await.is_ok_and(|holds| !holds) {
                return Ok(Some(worktree));
            }
            match self.save(record, &worktree, worker).await {
                Ok(None) => return Ok(Some(worktree)),
                Ok(Some(Uncommitted::Conflict)) => return Ok(None),
                Ok(Some(_)) => {}
                Err(error) => warn!(%error, "cannot commit what the session's worktree holds"),
            }
        }
        let aside = self.session.shared.keep(&self.session.worktree)?;
        warn!(?aside, "the session's worktree may hold uncommitted work, and was moved aside");
        Ok(None)
    }

    /// Brings in the agent's commits, which `setup` has not seen. That also undoes what `setup` did to
    /// tracked files, which would otherwise pass for the agent's work.
    async fn move_to_tip(&self, prepared: &mut Prepared, is_new: bool) -> Result<(), Error> {
        let Prepared { record, worktree, .. } = prepared;
        let was_set_up = is_new && worktree.recipe.setup.is_some();
        if was_set_up {
            self.note_what_setup_made(worktree).await?;
        }
        if !is_new || was_set_up || record.tip != record.base {
            self.fill(&worktree.origin, &record.tip).await?;
        }
        worktree.submodules = self.fingerprints(worktree).await?;
        self.aim_keeper(&worktree.origin, &record.tip, &worktree.brought())?;
        if is_new {
            self.stamp_brought(worktree).await?;
        }
        self.reset_run_repository(&worktree.origin, &record.branch, &record.tip).await?;
        record.worktree = Some(worktree.clone());
        Ok(self.write(RECORD, record).await?)
    }
}

/// The paths of `copy`, from the top of the checkout.
pub fn to_copy(origin: &Origin, recipe: &Recipe) -> Vec<PathBuf> {
    let from_top = |path: &PathBuf| origin.prefix.join(path.strip_prefix(".").unwrap_or(path));
    recipe.copy.iter().map(|path| from_top(path).components().collect()).collect()
}

/// Where the agent's work starts on a branch. If the owner rebased it, or the record is gone, that is
/// just before the oldest commit that names the session.
async fn base_of(
    git: &Git<'_>,
    tip: &str,
    agent_email: &str,
    earlier: Option<&Record>,
) -> Result<String, GitError> {
    if let Some(Record { base, .. }) = earlier
        && git.is_ancestor(base, tip).await
    {
        return Ok(base.clone());
    }
    let commits = git.commits(&["--first-parent", LONGEST_SEARCH, tip]).await?;
    let oldest =
        commits.into_iter().rfind(|it| it.author_email == agent_email && !it.first_parent.is_empty());
    Ok(oldest.map_or_else(|| tip.to_owned(), |commit| commit.first_parent))
}
