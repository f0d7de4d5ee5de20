//! The repository that a run sees: the `.git` folder in its worktree.
//!
//! It borrows the owner's objects and starts with copies of her refs, so `git log` and `git diff main`
//! work, while a run's `git stash`, `git config` and hooks stay its own. A linked worktree would share
//! those with her. It has no remotes, since a push from here would carry the baseline. The daemon
//! reads it only after putting its config back.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::git::{Git, GitError};
use super::history::{Commit, DOMAIN};
use super::origin::Origin;
use super::{Workspace, branch, files};
use crate::state;

/// What would lead git to other settings or programs.
const REDIRECTIONS: [&str; 4] = ["commondir", "config.worktree", "hooks", "info/grafts"];
/// What a command that was killed or left half done leaves behind.
const LEFTOVERS: [&str; 9] = [
    "index.lock",
    "HEAD.lock",
    "packed-refs.lock",
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

impl<'a> Workspace<'a> {
    /// Puts the repository on `branch` at `commit`, which the keeper's index must hold. What the run
    /// stashed, or left on other branches, stays.
    pub(super) async fn reset_run_repository(
        &self,
        origin: &Origin,
        branch: &str,
        commit: &str,
    ) -> Result<(), GitError> {
        let list =
            ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes"];
        let refs = self.owners_git(origin).run(&list).await?;
        let owners_refs = refs.lines().filter(|line| !line.contains(&format!("/{}/", branch::NAMESPACE)));
        self.restore_settings(origin)?;
        for leftover in LEFTOVERS {
            self.vacate(leftover)?;
        }
        self.vacate(&format!("refs/heads/{branch}.lock"))?;
        self.put("packed-refs", owners_refs.flat_map(|line| [line, "\n"]).collect::<String>())?;
        self.put(&format!("refs/heads/{branch}"), format!("{commit}\n"))?;
        self.put("HEAD", format!("ref: refs/heads/{branch}\n"))?;
        self.put("info/exclude", fs::read(self.keeper_dir().join("info/exclude"))?)?;
        Ok(files::copy_index(&self.keeper_dir().join("index"), &self.vacate("index")?)?)
    }

    /// Copies the commits that the run made on top of `tip` to the owner's objects. Oldest first.
    pub(super) async fn own_commits(
        &self,
        origin: &Origin,
        branch: &str,
        tip: &str,
    ) -> Result<Vec<Commit>, GitError> {
        let (runs, owners) = (self.runs_git(origin)?, self.owners_git(origin));
        let heads = [runs.resolve("HEAD^{commit}").await?, runs.tip(branch).await?];
        let heads: Vec<_> = heads.iter().flatten().map(String::as_str).filter(|head| *head != tip).collect();
        if heads.is_empty() {
            return Ok(Vec::new());
        }
        let not_tip = format!("^{tip}");
        let wanted = format!("{}\n{not_tip}\n", heads.join("\n"));
        let pack = runs.feed(&["pack-objects", "--quiet", "--revs", "--local", "--stdout"], wanted).await?;
        owners.feed(&["unpack-objects", "-q", "--strict"], pack).await?;
        owners
            .commits(&[&["--reverse", "--topo-order", "--ancestry-path", &not_tip], &heads[..]].concat())
            .await
    }

    /// Whether a stash or a branch holds a commit that exists nowhere else.
    pub(super) async fn has_stray_commits(&self, origin: &Origin) -> Result<bool, GitError> {
        let list = ["for-each-ref", "--format=%(objectname)", "refs/heads", "refs/stash"];
        let runs = self.runs_git(origin)?;
        let commits = runs.bytes(&list).await?;
        // A commit that the owner has pruned is missing on both sides.
        let check = ["cat-file", "--batch-check=%(objectname)"];
        Ok(runs.feed(&check, &commits).await? != self.owners_git(origin).feed(&check, &commits).await?)
    }

    pub(super) fn runs_git(&self, origin: &Origin) -> io::Result<Git<'a>> {
        self.restore_settings(origin)?;
        Ok(self.git_around(&self.session.worktree).naming(Path::new(".git")))
    }

    fn restore_settings(&self, origin: &Origin) -> io::Result<()> {
        for redirection in REDIRECTIONS {
            self.vacate(redirection)?;
        }
        // `git init` wrote there what this file system can do.
        let basics = fs::read_to_string(self.keeper_dir().join("config"))?;
        let config = format!(
            "{basics}[user]\nname = agent\nemail = agent{DOMAIN}\n[commit]\ngpgSign = false\n\
             [tag]\ngpgSign = false\n[gc]\nauto = 0\npackRefs = false\n[maintenance]\nauto = false\n"
        );
        self.put("config", config)?;
        self.put("objects/info/alternates", [origin.objects().as_os_str().as_bytes(), b"\n"].concat())?;
        let shallow = self.vacate("shallow")?;
        match state::read_if_present(&origin.repository.join("shallow"))? {
            boundary if boundary.is_empty() => Ok(()),
            boundary => fs::write(shallow, boundary),
        }
    }

    fn vacate(&self, name: &str) -> io::Result<PathBuf> {
        files::vacate(&self.session.worktree, Path::new(".git").join(name))
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) -> io::Result<()> {
        fs::write(self.vacate(name)?, content)
    }
}
