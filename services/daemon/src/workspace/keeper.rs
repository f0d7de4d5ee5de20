//! The git directory through which the daemon fills and reads a worktree or an export.
//!
//! It lies in the session's folder, out of the run's reach, and stores objects in the owner's
//! repository. It has her settings, but no filters and no merge drivers: a run's `.gitattributes`
//! could pick one, and a filter can be a script in the worktree.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::git::{Git, GitError};
use super::origin::Origin;
use super::{Workspace, files};
use crate::state;

/// `info/attributes` outranks every `.gitattributes`.
const ATTRIBUTES: &[u8] = b"\n* -filter merge\n";

impl<'a> Workspace<'a> {
    pub(super) fn keeper_dir(&self) -> PathBuf {
        self.session.dir.join("keeper/.git")
    }

    pub(super) fn keeper(&self, origin: &Origin) -> Git<'a> {
        self.git_around(&self.session.worktree)
            .naming(&self.keeper_dir())
            .variable("GIT_OBJECT_DIRECTORY", origin.objects())
            .setting("include.path", origin.repository.join("config"))
            .setting("core.sparseCheckout", "false")
            .setting("core.ignoreStat", "false")
            .setting("core.untrackedCache", "false")
    }

    /// Starts from nothing: an empty worktree, and a keeper with an empty index.
    pub(super) async fn create_keeper(&self, origin: &Origin) -> Result<(), GitError> {
        self.discard_files()?;
        fs::create_dir(&self.session.worktree)?;
        let format = format!("--object-format={}", origin.object_format);
        self.git_around(&self.session.dir)
            .run(&["init", "--quiet", "--template=", &format, "keeper"])
            .await?;
        let owners = state::read_if_present(&origin.repository.join("info/attributes"))?;
        let attributes = files::vacate(&self.keeper_dir(), "info/attributes")?;
        Ok(fs::write(attributes, [&owners, ATTRIBUTES].concat())?)
    }

    /// Removes the worktree or export, whatever it holds.
    pub(super) fn discard_files(&self) -> io::Result<()> {
        self.session.shared.discard(&self.session.worktree)?;
        self.session.shared.discard(&self.session.dir.join("keeper"))
    }

    /// Makes the tracked files those of `tree`. Git replaces a link that is in the way.
    pub(super) async fn fill(&self, origin: &Origin, tree: &str) -> Result<(), GitError> {
        self.keeper(origin).run(&["read-tree", "--reset", "-u", tree]).await.map(drop)
    }

    /// Readies the keeper to compare the worktree with `commit`.
    pub(super) fn aim_keeper(&self, origin: &Origin, commit: &str, brought: &[PathBuf]) -> io::Result<()> {
        let dir = self.keeper_dir();
        // The session is locked, so this can only be left from a call that was killed.
        state::remove_if_present(&dir.join("index.lock"))?;
        fs::write(dir.join("HEAD"), format!("{commit}\n"))?;
        self.hide_from_keeper(origin, brought)
    }

    /// Has the keeper ignore these paths, besides what the owner does.
    pub(super) fn hide_from_keeper(&self, origin: &Origin, brought: &[PathBuf]) -> io::Result<()> {
        let mut exclude = state::read_if_present(&origin.repository.join("info/exclude"))?;
        exclude.extend(brought.iter().flat_map(|path| pattern_for(path)));
        fs::write(self.keeper_dir().join("info/exclude"), exclude)
    }
}

/// A line of an ignore file that matches this path. No line can hold a line break.
fn pattern_for(path: &Path) -> Vec<u8> {
    let escape = |&byte: &u8| match byte {
        b'\n' | b'\r' => vec![b'?'],
        b'*' | b'?' | b'[' | b'\\' | b' ' => vec![b'\\', byte],
        _ => vec![byte],
    };
    b"\n/".iter().copied().chain(path.as_os_str().as_bytes().iter().flat_map(escape)).collect()
}
