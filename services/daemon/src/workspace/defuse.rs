//! Removes from a worktree what would make git wait for ever, before git looks at it.
//!
//! Opening a named pipe blocks until somebody writes to it. Git opens `.gitignore` and `.gitattributes`
//! unless they are links, and `.gitmodules` and the files of any `.git` wherever they lead. Nothing
//! that is removed here has content that could be committed.

use std::ffi::OsStr;
use std::fs::{self, DirEntry, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tracing::warn;

use super::files::{self, Abandoned};
use super::{Workspace, git};

const LONGEST_POINTER: u64 = 8 << 10;

impl Workspace<'_> {
    pub(super) async fn defuse(&self) -> io::Result<()> {
        let root = self.session.worktree.canonicalize()?;
        files::blocking(&self.session.lock, move |abandoned| defuse(&root, abandoned)).await
    }
}

/// A directory's listing says what kind each entry is, so ordinary files cost no call of their own.
fn defuse(root: &Path, abandoned: &Abandoned) -> io::Result<()> {
    let mut pending = vec![(root.to_owned(), false)];
    while let Some((dir, is_in_git)) = pending.pop() {
        abandoned.check()?;
        // Git can open a file by its name in a directory that cannot be listed.
        for entry in with_access(&dir, || fs::read_dir(&dir))?.into_iter().flatten() {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                pending.push((entry.path(), is_in_git || is_git(&entry.file_name())));
            } else if may_block(root, &dir, &entry, is_in_git)? {
                warn!(path = ?entry.path(), "removing a special file or pointer that could block git");
                with_access(&dir, || fs::remove_file(entry.path()))?;
            }
        }
    }
    Ok(())
}

fn may_block(root: &Path, dir: &Path, entry: &DirEntry, is_in_git: bool) -> io::Result<bool> {
    let (kind, name) = (entry.file_type()?, entry.file_name());
    Ok(if kind.is_symlink() {
        is_git(&name) || name.eq_ignore_ascii_case(".gitmodules") || is_in_git
    } else if kind.is_file() {
        let is_pointer = is_git(&name) || (is_in_git && name.eq_ignore_ascii_case("commondir"));
        is_pointer && !points_at_defused(root, dir, &entry.path()).unwrap_or(false)
    } else {
        true
    })
}

/// Whether the file names a place in one of the worktree's `.git` directories, as a submodule's does.
fn points_at_defused(root: &Path, dir: &Path, pointer: &Path) -> io::Result<bool> {
    let mut content = Vec::new();
    File::open(pointer)?.take(LONGEST_POINTER).read_to_end(&mut content)?;
    let line = content.strip_suffix(b"\n").unwrap_or(&content);
    let target = dir.join(git::as_path(line.strip_prefix(b"gitdir: ").unwrap_or(line))).canonicalize()?;
    Ok(target.strip_prefix(root).is_ok_and(|inside| inside.iter().any(is_git)))
}

fn is_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

/// Opens up `dir` if it is closed to `work`. Another user's, as a container leaves them, is passed over.
fn with_access<T>(dir: &Path, work: impl Fn() -> io::Result<T>) -> io::Result<Option<T>> {
    match work() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            fs::set_permissions(dir, Permissions::from_mode(0o700)).ok().map(|()| work()).transpose()
        }
        outcome => outcome.map(Some),
    }
}
