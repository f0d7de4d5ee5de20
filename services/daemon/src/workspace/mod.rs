//! A session's worktree and branch.
//!
//! The worktree is on the branch only while a run works in it. In between it is detached, so that the
//! owner can switch to the branch or delete it, and it stays on disk, so that ignored files such as
//! build output serve the next run. Nothing is deleted to repair a worktree: it is moved aside.

mod branch;
mod git;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::{fs, io};

use agenthub_protocol::name::{Key, Name};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tracing::{info, warn};

use self::git::{Git, GitError};
use crate::environment::Environment;
use crate::error::Halt;
use crate::state::{self, Session};

const RECORD: &str = "worktree.json";

/// Git fails when it lists a repository's worktrees while another is half added. The calls that do
/// either are quick and take turns; filling a worktree with files does not.
static WORKTREE_LIST: Mutex<()> = Mutex::const_new(());

pub struct Workspace<'a> {
    session: &'a Session,
    environment: &'a Environment,
}

/// Where a run works.
pub struct Checkout {
    /// The worktree, or the directory in it that the owner named as the workspace.
    pub dir: PathBuf,
    pub branch: String,
    pub branch_was_deleted: bool,
    owners_head: String,
    record: Record,
}

impl Checkout {
    /// What a confined run must be able to read, outside its worktree, in order to use git.
    pub fn git_dirs(&self) -> Vec<PathBuf> {
        vec![self.record.worktree.repository.clone()]
    }
}

/// What the daemon knows of a session's worktree. It is kept outside, since a run can edit the inside.
#[derive(Clone, Serialize, Deserialize)]
struct Record {
    worktree: Worktree,
    /// The branch that holds the session's commits, once there are any.
    branch: Option<String>,
    /// Set from before the agent starts until its work is committed.
    in_use: Option<InUse>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Worktree {
    repository: PathBuf,
    git_dir: PathBuf,
    /// The `.git` file as git wrote it.
    pointer: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct InUse {
    branch: String,
    /// The commit at which this run created the branch, if it did.
    created_at: Option<String>,
    agent: Name,
    thread: Key,
}

/// The owner's repository, as seen from her workspace.
struct Origin<'a> {
    git: Git<'a>,
    repository: PathBuf,
    /// The workspace's path inside the checkout.
    prefix: PathBuf,
    head: String,
}

/// Whether the session in this directory has a run working, or had one when its daemon died.
pub fn is_checked_out(session_dir: &Path) -> bool {
    read_record(session_dir).is_some_and(|record| record.in_use.is_some())
}

/// Without a readable record the worktree is made anew, and the branch is found by its name.
fn read_record(session_dir: &Path) -> Option<Record> {
    serde_json::from_slice(&fs::read(session_dir.join(RECORD)).ok()?).ok()
}

impl<'a> Workspace<'a> {
    pub fn new(session: &'a Session, environment: &'a Environment) -> Self {
        Self { session, environment }
    }

    /// Puts the session's branch in its worktree, making either as needed.
    pub async fn check_out(&self, workspace: &Path, agent: &Name, thread: &Key) -> Result<Checkout, Halt> {
        self.recover().await;
        let origin = self.find_origin(workspace).await?;
        let prepared = self.prepare(origin, agent, thread).await;
        prepared.map_err(|error| Halt::local("workspace", "prepare a git worktree", &error))
    }

    /// Commits what the run left and frees the branch. Returns the branch if it has changes that
    /// the owner's checkout lacks.
    pub async fn check_in(&self, checkout: &Checkout) -> Result<Option<String>, GitError> {
        let Some(tip) = self.release(checkout.record.clone()).await? else { return Ok(None) };
        let git = self.git(&checkout.record.worktree);
        let merged = git.ask(&["merge-base", "--is-ancestor", &tip, &checkout.owners_head]).await?;
        Ok(merged.is_none().then(|| checkout.branch.clone()))
    }

    /// Commits what an interrupted run left.
    pub async fn recover(&self) {
        let Some(record) = read_record(&self.session.dir) else { return };
        let Some(InUse { branch, .. }) = record.in_use.clone() else { return };
        match self.release(record).await {
            Ok(Some(_)) => info!(branch, "committed the work of an interrupted run"),
            Ok(None) => {}
            Err(error) => warn!(%error, worktree = ?self.session.worktree, "cannot commit interrupted work"),
        }
    }

    async fn find_origin(&self, workspace: &Path) -> Result<Origin<'a>, Halt> {
        let unusable = |problem: &str| {
            warn!(?workspace, "the workspace {problem}");
            Halt::failed("workspace", format!("The agent's workspace {problem}."))
        };
        let git = Git::around(workspace, self.environment, &self.session.lock);
        let places =
            git.run(&["rev-parse", "--path-format=absolute", "--git-common-dir", "--show-prefix"]).await;
        let places = places.map_err(|error| {
            warn!(%error, "git finds no repository");
            unusable("is not a git repository that the daemon can open. Its owner must fix `workspace`")
        })?;
        let (repository, prefix) = places.split_once('\n').unwrap_or((&places, ""));
        let head = git.resolve("HEAD^{commit}").await;
        let head = head
            .map_err(|error| Halt::local("workspace", "read the workspace's repository", &error))?
            .ok_or_else(|| unusable("has no commits yet. Its owner must make a first commit"))?;
        if git.resolve(&format!("{head}:{prefix}")).await.is_ok_and(|tree| tree.is_none()) {
            return Err(unusable("is a directory with no committed files. Its owner must commit them"));
        }
        Ok(Origin { git, repository: repository.into(), prefix: prefix.into(), head })
    }

    async fn prepare(&self, origin: Origin<'a>, agent: &Name, thread: &Key) -> Result<Checkout, GitError> {
        let earlier = read_record(&self.session.dir);
        let known_branch = earlier.as_ref().and_then(|record| record.branch.clone());
        let name = branch::name(agent, thread, &self.session.id);
        let wanted = known_branch.as_ref().unwrap_or(&name);
        let tip = origin.git.tip(wanted).await?;
        let start = tip.as_ref().unwrap_or(&origin.head);

        let worktree = match earlier {
            Some(record) if self.reuse(&record, &origin, start).await => record.worktree,
            _ => self.create_worktree(&origin, start).await?,
        };
        let (branch, created) = attach(&self.git(&worktree), tip.is_some().then_some(wanted), &name).await?;
        let dir: PathBuf = self.session.worktree.join(&origin.prefix).components().collect();
        fs::create_dir_all(&dir)?;

        let created_at = created.then(|| start.clone());
        let in_use =
            InUse { branch: branch.clone(), created_at, agent: agent.clone(), thread: thread.clone() };
        let branch_was_deleted = known_branch.is_some() && tip.is_none();
        let record = Record { worktree, branch: tip.is_some().then(|| wanted.clone()), in_use: Some(in_use) };
        self.write_record(&record).await?;
        Ok(Checkout { dir, branch, branch_was_deleted, owners_head: origin.head, record })
    }

    /// Moves the existing worktree to `commit`, if it is as the daemon left it.
    async fn reuse(&self, record: &Record, origin: &Origin<'_>, commit: &str) -> bool {
        let worktree = &record.worktree;
        record.in_use.is_none()
            && worktree.repository == origin.repository
            && fs::read_to_string(self.session.worktree.join(".git")).is_ok_and(|now| now == worktree.pointer)
            && self.git(worktree).run(&["switch", "--quiet", "--detach", commit]).await.is_ok()
    }

    async fn create_worktree(&self, origin: &Origin<'_>, commit: &str) -> Result<Worktree, GitError> {
        let path = &self.session.worktree;
        if path.symlink_metadata().is_ok() {
            let aside = path.with_extension(format!("old-{}", uuid::Uuid::new_v4().simple()));
            fs::rename(path, &aside)?;
            warn!(?aside, "the session's worktree could not be reused, and was moved aside");
        }
        // A record must never describe a half-filled worktree, whose gaps would be committed as deletions.
        if let Some(record) = read_record(&self.session.dir).filter(|record| record.in_use.is_some()) {
            self.write_record(&Record { in_use: None, ..record }).await?;
        }
        let path_text = path.to_str().ok_or_else(|| io::Error::other("`state_dir` is not UTF-8"))?;
        // Forcing takes over the entry of a deleted worktree. Pruning would touch the owner's others.
        let add = ["worktree", "add", "--force", "--force", "--no-checkout", "--detach", path_text, commit];
        let turn = WORKTREE_LIST.lock().await;
        origin.git.run(&add).await?;
        drop(turn);
        let untouched = Git::around(path, self.environment, &self.session.lock);
        let worktree = Worktree {
            repository: origin.repository.clone(),
            git_dir: untouched.run(&["rev-parse", "--absolute-git-dir"]).await?.into(),
            pointer: fs::read_to_string(path.join(".git"))?,
        };
        self.git(&worktree).run(&["reset", "--quiet", "--hard"]).await?;
        Ok(worktree)
    }

    /// Commits the worktree and detaches it. Returns the branch's tip, unless the branch was made for
    /// this run and stayed unchanged, in which case it is removed.
    async fn release(&self, mut record: Record) -> Result<Option<String>, GitError> {
        let Some(in_use) = record.in_use.take() else { return Ok(None) };
        // Every process of the run has ended, so these can only be left from one that was killed.
        for stale in ["index.lock", "HEAD.lock"] {
            state::remove_if_present(&record.worktree.git_dir.join(stale))?;
        }
        let git = self.git(&record.worktree);
        let tip = commit_all(&git, &in_use).await?;
        let reference = format!("refs/heads/{}", in_use.branch);
        git.run(&["update-ref", "-m", "agenthub: commit a run's work", &reference, &tip]).await?;
        git.run(&["update-ref", "--no-deref", "HEAD", &tip]).await?;
        let unchanged = in_use.created_at.as_ref() == Some(&tip);
        if !unchanged {
            record.branch = Some(in_use.branch);
        }
        self.write_record(&record).await?;
        if unchanged && let Err(error) = git.run(&["update-ref", "-d", &reference, &tip]).await {
            warn!(%error, "cannot remove an unchanged branch");
        }
        Ok((!unchanged).then_some(tip))
    }

    fn git(&self, worktree: &Worktree) -> Git<'a> {
        Git::around(&self.session.worktree, self.environment, &self.session.lock).naming(&worktree.git_dir)
    }

    async fn write_record(&self, record: &Record) -> io::Result<()> {
        state::write_durably(self.session.dir.join(RECORD), serde_json::to_vec(record)?).await
    }
}

/// Puts a detached worktree on the `existing` branch, or else on a new one at the same commit.
/// Returns the branch, and whether it is new.
async fn attach(git: &Git<'_>, existing: Option<&String>, name: &str) -> Result<(String, bool), GitError> {
    let _turn = WORKTREE_LIST.lock().await;
    if let Some(branch) = existing {
        match git.run(&["switch", "--quiet", "--no-guess", branch]).await {
            Ok(_) => return Ok((branch.clone(), false)),
            // The owner has it checked out. Moving it would show in her checkout as changes undone.
            Err(error) => info!(%error, "the session's branch is taken; going on with a copy of it"),
        }
    }
    let (mut branch, mut number) = (name.to_owned(), 1);
    while git.tip(&branch).await?.is_some() {
        number += 1;
        branch = format!("{name}-{number}");
    }
    git.run(&["switch", "--quiet", "--no-track", "--create", &branch]).await?;
    Ok((branch, true))
}

/// Returns a commit with the worktree's files that descends from the branch, and also from HEAD in
/// case the agent committed somewhere else.
async fn commit_all(git: &Git<'_>, in_use: &InUse) -> Result<String, GitError> {
    match git.run(&["add", "--all", "--ignore-errors"]).await {
        Err(error) if error.is_mild() => warn!(%error, "some files stay in the worktree, uncommitted"),
        added => drop(added?),
    }
    let tree = git.run(&["write-tree"]).await?;
    let (tip, head) = (git.tip(&in_use.branch).await?, git.resolve("HEAD").await?);
    let parents = match (tip, head) {
        (Some(tip), Some(head)) if tip != head => {
            git.run(&["merge-base", "--independent", &tip, &head]).await?
        }
        (tip, head) => tip.or(head).or(in_use.created_at.clone()).unwrap_or_default(),
    };
    let parents: Vec<_> = parents.lines().collect();
    if let [parent] = parents[..]
        && git.resolve(&format!("{parent}^{{tree}}")).await?.as_ref() == Some(&tree)
    {
        return Ok(parent.to_owned());
    }
    let message = format!("Work of {} on {}", in_use.agent, in_use.thread.as_str().escape_debug());
    git.commit_tree(&tree, &parents, in_use.agent.as_str(), &message).await
}
