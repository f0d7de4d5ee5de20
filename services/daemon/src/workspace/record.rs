//! What the daemon knows of a session's files. It is kept outside them, since a run can edit the inside.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use agenthub_protocol::frame::Assignment;
use agenthub_protocol::id::RunId;
use agenthub_protocol::name::{Key, Name};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::origin::Origin;
use super::{Workspace, files};
use crate::{AgentConfig, state};

pub const RECORD: &str = "worktree.json";
/// Holds a `Worker` from before the agent starts until its work is committed.
pub const IN_USE: &str = "in-use.json";

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// Who last prepared the worktree.
    pub worker: Worker,
    /// The session's branch, or the name that it will get with its first commit.
    pub branch: String,
    pub branch_exists: bool,
    /// The commit that the agent's work starts from.
    pub base: String,
    /// The commit that the worktree holds.
    pub tip: String,
    pub last_changed_by: Option<RunId>,
    pub pushed: Option<Pushed>,
    /// Those of copied files. They outlast the worktree, as the agent's memory of them does.
    pub secrets: Vec<String>,
    /// `None` while the worktree is being made or moved: then it holds nothing of value.
    pub worktree: Option<Worktree>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Worktree {
    pub origin: Origin,
    pub recipe: Recipe,
    /// The owner's HEAD and index when the worktree was filled.
    pub owners_head: Option<String>,
    pub owners_index: Option<(u64, i64, i64)>,
    /// The stamps of what she had changed then: in her checkout, and in each submodule.
    pub owners_files: Vec<String>,
    /// The untracked files and folders that `copy` and `setup` brought. A path need not be UTF-8.
    pub brought: Vec<OsString>,
    /// The object ids of copied settings files, by which they are known under another name.
    pub copied_blobs: Vec<String>,
    /// Each with the fingerprint that its files had before any run.
    pub submodules: Vec<(OsString, String)>,
}

impl Worktree {
    pub fn brought(&self) -> Vec<PathBuf> {
        self.brought.iter().map(PathBuf::from).collect()
    }
}

/// The settings that a worktree was made with.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub workspace: PathBuf,
    pub copy: Vec<PathBuf>,
    pub setup: Option<String>,
}

impl From<&AgentConfig> for Recipe {
    fn from(config: &AgentConfig) -> Self {
        Self { workspace: config.workspace.clone(), copy: config.copy.clone(), setup: config.setup.clone() }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Worker {
    pub run: RunId,
    pub agent: Name,
    pub thread: Key,
}

impl From<&Assignment> for Worker {
    fn from(run: &Assignment) -> Self {
        Self { run: run.run.clone(), agent: run.agent.clone(), thread: run.thread.clone() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Pushed {
    /// The branch's tip at the time.
    pub tip: String,
    /// The commit that the remote got for it.
    pub sent: String,
}

/// Whether the session in this directory has a run working, or had one when its daemon died.
pub fn is_checked_out(session_dir: &Path) -> bool {
    session_dir.join(IN_USE).exists()
}

impl Workspace<'_> {
    /// A file that cannot be read counts as absent.
    pub(super) fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.session.dir.join(name)).ok()?).ok()
    }

    pub(super) async fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let (path, content) = (self.session.dir.join(name), serde_json::to_vec(value)?);
        files::blocking(&self.session.lock, move |_| state::replace_file(&path, &content)).await
    }

    /// Does not wait for the disk. Nothing is lost with the mark, because a worktree is searched for
    /// changes before it is moved or removed.
    pub(super) fn mark_in_use(&self, worker: &Worker) -> io::Result<()> {
        fs::write(self.session.dir.join(IN_USE), serde_json::to_vec(worker)?)
    }
}
