//! Where a session's files come from: the owner's repository, or her plain folder.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::changes::{Changes, Whose};
use super::git::{self, Git, GitError};
use super::history::{BASELINE_EMAIL, Signature};
use super::{Error, Workspace, files};

/// As deep as git follows one repository's borrowing from another.
const LONGEST_CHAIN: usize = 6;
const BASELINE_MESSAGE: &str = "Baseline: uncommitted work in the owner's checkout\n";

static CREATING: Mutex<()> = Mutex::const_new(());

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The top of the checkout.
    pub root: PathBuf,
    /// The workspace's path inside the checkout.
    pub prefix: PathBuf,
    /// Holds the checkout's HEAD and index.
    pub git_dir: PathBuf,
    /// Holds objects and branches. For a plain folder, this is the daemon's own.
    pub repository: PathBuf,
    pub object_format: String,
    pub is_plain_folder: bool,
}

impl Origin {
    /// Changes whenever git writes the owner's index.
    pub fn index_stamp(&self) -> Option<(u64, i64, i64)> {
        let index = self.git_dir.join("index").metadata().ok()?;
        Some((index.ino(), index.mtime(), index.mtime_nsec()))
    }

    pub fn objects(&self) -> PathBuf {
        self.repository.join("objects")
    }

    /// With those of the repositories that this one borrows from.
    pub fn object_dirs(&self) -> Vec<PathBuf> {
        let lenders = |dir: &PathBuf| {
            let list = std::fs::read_to_string(dir.join("info/alternates")).unwrap_or_default();
            let named = list.lines().filter(|line| !line.is_empty());
            named.filter_map(|line| dir.join(line).canonicalize().ok()).collect::<Vec<_>>()
        };
        let next = |level: &Vec<PathBuf>| Some(level.iter().flat_map(lenders).collect());
        std::iter::successors(Some(vec![self.objects()]), next).take(LONGEST_CHAIN).flatten().collect()
    }
}

impl<'a> Workspace<'a> {
    pub(super) fn git_around(&self, dir: &Path) -> Git<'a> {
        Git::around(dir, self.environment, &self.session.lock)
    }

    /// For commits and branches. A call that writes an index needs `scratch_index` too.
    pub(super) fn owners_git(&self, origin: &Origin) -> Git<'a> {
        self.git_around(&origin.root).naming(&origin.git_dir)
    }

    /// The place for an index that lasts for one job. It is empty.
    pub(super) fn scratch_index(&self) -> io::Result<PathBuf> {
        files::vacate(&self.session.dir, "scratch-index.lock")?;
        files::vacate(&self.session.dir, "scratch-index")
    }

    /// Returns `None` for a plain folder. One that a repository around it ignores is plain too.
    pub(super) async fn find_repository(&self, workspace: &Path) -> Result<Option<Origin>, GitError> {
        let git = self.git_around(workspace);
        let places = ["--show-toplevel", "--show-prefix", "--git-dir", "--git-common-dir"];
        let args = [&["rev-parse", "--show-object-format", "--path-format=absolute"][..], &places].concat();
        let output = match git.bytes(&args).await {
            Err(GitError::Failed { stderr, .. }) if stderr.contains("not a git repository (or any") => {
                return Ok(None);
            }
            output => output?,
        };
        let lines: Vec<_> = output.split(|&byte| byte == b'\n').collect();
        let [format, root, prefix, git_dir, repository, _] = lines[..] else {
            return Err(io::Error::other("the workspace's path has a line break in it").into());
        };
        if !prefix.is_empty() && git.ask(&["check-ignore", "--quiet", "."]).await?.is_some() {
            return Ok(None);
        }
        let [root, prefix, git_dir, repository] = [root, prefix, git_dir, repository].map(git::as_path);
        let object_format = git::as_text(format);
        Ok(Some(Origin { root, prefix, git_dir, repository, object_format, is_plain_folder: false }))
    }

    pub(super) async fn find_origin(&self, workspace: &Path) -> Result<Origin, GitError> {
        if let Some(origin) = self.find_repository(workspace).await? {
            return Ok(origin);
        }
        let repository = self.session.shared.folders_repository();
        let _turn = CREATING.lock().await;
        if !repository.join("objects").exists() {
            crate::state::create_ignored_dir(&repository)?;
            let init = ["init", "--quiet", "--bare", "--template=", "--object-format=sha1"];
            self.git_around(&repository).run(&init).await?;
        }
        Ok(Origin {
            root: workspace.canonicalize()?,
            prefix: PathBuf::new(),
            git_dir: repository.clone(),
            repository,
            object_format: "sha1".to_owned(),
            is_plain_folder: true,
        })
    }

    /// Returns a commit of what the owner has on disk: `head` itself, or one on top of it. It is staged
    /// in a copy of her index, which knows which files need no reading. Also returns the stamp of her changes.
    pub(super) async fn take_baseline(
        &self,
        origin: &Origin,
        head: Option<&str>,
        copied: &[PathBuf],
    ) -> Result<(String, String), Error> {
        let index = self.scratch_index()?;
        if origin.index_stamp().is_some() {
            files::copy_index(&origin.git_dir.join("index"), &index)?;
        }
        let git = self.owners_git(origin).with_index(&index);
        let changes = match Changes::find(self, &git, Whose::Owners(origin), copied).await {
            Err(GitError::TooMuchOutput) => return Err(Error::TooMuchUncommitted(origin.root.clone())),
            changes => changes?,
        };
        if let Some(heaviest) = changes.excess() {
            return Err(Error::TooMuchUncommitted(origin.root.join(heaviest)));
        }
        let tree = changes.stage(&git).await?;
        self.scratch_index()?;
        if let Some(head) = head
            && git.tree_of(head).await? == tree
        {
            return Ok((head.to_owned(), changes.stamp()));
        }
        let by = Signature { name: "AgentHub", email: BASELINE_EMAIL, time: None };
        Ok((git.commit_tree(&tree, head, &by, BASELINE_MESSAGE).await?, changes.stamp()))
    }
}
