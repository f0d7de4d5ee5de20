//! What differs between an index and the files on disk.
//!
//! `git add --all` would read files of any size, record a nested repository as a bare commit id, and
//! start git inside each submodule, with whatever config a run gave it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tracing::warn;

use super::git::{self, Git, GitError};
use super::history::GITLINK;
use super::origin::Origin;
use super::{Workspace, files};
use crate::text;

pub const MOST_BYTES: u64 = 512 << 20;
pub const MOST_FILES: usize = 100_000;
const ABSENT: &str = "000000";
const SYMLINK: &str = "120000";

#[derive(Clone, Copy)]
pub enum Whose<'a> {
    /// Her nested repositories are asked which files they hold.
    Owners(&'a Origin),
    /// Its nested repositories are never opened.
    Runs,
}

pub struct File {
    pub path: PathBuf,
    pub size: u64,
    modified: SystemTime,
    mode: u32,
    /// False for a file that its submodule has committed.
    pub counts: bool,
}

impl File {
    /// Changes when the file does.
    pub fn stamp(&self) -> String {
        text::short_hash(&format!("{:?}", (&self.path, self.size, self.modified, self.mode)), 32)
    }
}

#[derive(Default)]
pub struct Changes {
    pub files: Vec<File>,
    removed: Vec<PathBuf>,
    moved_submodules: Vec<PathBuf>,
    /// Some files cannot be staged.
    pub incomplete: bool,
}

impl Changes {
    /// Passes over untracked files at or under the paths in `except`.
    pub async fn find(
        workspace: &Workspace<'_>,
        git: &Git<'_>,
        whose: Whose<'_>,
        except: &[PathBuf],
    ) -> Result<Self, GitError> {
        // With `dirty`, git reads which commit a submodule is at, and starts nothing in it.
        let status = ["status", "--porcelain=v2", "-z", "-uall", "--no-renames", "--ignore-submodules=dirty"];
        let (mut changes, mut present) = (Self::default(), Vec::new());
        let mut staged_blobs = BTreeMap::new();
        let is_wanted = |path: &Path| !is_under(path, except);
        for entry in git::entries(&git.bytes(&status).await?) {
            // How many fields there are, and which hold the modes in the index and on disk.
            let (count, staged, on_disk) = match entry {
                [b'?', b' ', path @ ..] => {
                    present.extend(Some((git::as_path(path), true)).filter(|(path, _)| is_wanted(path)));
                    continue;
                }
                [b'1', _, _, changed, ..] if *changed != b'.' => (9, 4, 5),
                [b'u', ..] => (11, 4, 6),
                _ => continue,
            };
            let fields: Vec<_> = entry.splitn(count, |&byte| byte == b' ').collect();
            let path = git::as_path(fields[count - 1]);
            match (git::as_text(fields[staged]).as_str(), git::as_text(fields[on_disk]).as_str()) {
                (_, ABSENT) => changes.removed.push(path),
                (GITLINK, GITLINK) if matches!(whose, Whose::Runs) => {}
                (GITLINK, GITLINK) => changes.moved_submodules.push(path),
                (staged, on_disk) => {
                    if entry[0] == b'1' && staged == on_disk && staged != SYMLINK {
                        staged_blobs.insert(path.clone(), git::as_text(fields[7]));
                    }
                    present.push((path, true));
                }
            }
        }
        changes.add(workspace, git, whose, present, except).await?;
        if changes.excess().is_none() {
            changes.drop_identical(git, &staged_blobs).await?;
        }
        Ok(changes)
    }

    /// Git calls a file modified if it was committed with line endings that its attributes now forbid,
    /// though nobody has touched it.
    async fn drop_identical(
        &mut self,
        git: &Git<'_>,
        staged_blobs: &BTreeMap<PathBuf, String>,
    ) -> Result<(), GitError> {
        let fits_a_line = |name: &&str| !name.contains(['\n', '\r', '"']);
        let tracked = self.files.iter().filter(|file| staged_blobs.contains_key(&file.path));
        let names: Vec<_> = tracked.filter_map(|file| file.path.to_str().filter(fits_a_line)).collect();
        if names.is_empty() {
            return Ok(());
        }
        let blobs = git.feed(&["hash-object", "--no-filters", "--stdin-paths"], names.join("\n")).await?;
        let blobs = git::as_text(&blobs);
        let on_disk = names.iter().map(PathBuf::from).zip(blobs.lines());
        let identical: BTreeSet<_> =
            on_disk.filter(|(path, blob)| staged_blobs[path] == *blob).map(|(path, _)| path).collect();
        self.files.retain(|file| !identical.contains(&file.path));
        Ok(())
    }

    /// Every file of a submodule that is not ignored.
    pub async fn in_submodule(
        workspace: &Workspace<'_>,
        git: &Git<'_>,
        whose: Whose<'_>,
        path: &Path,
    ) -> Result<Self, GitError> {
        let mut changes = Self::default();
        let is_filled = matches!(whose, Whose::Runs) || git.dir().join(path).join(".git").exists();
        if is_filled && files::is_real_dir_in(git.dir(), path) {
            let listed = list_nested(workspace, git, whose, path).await?;
            changes.add(workspace, git, whose, listed, &[]).await?;
        }
        Ok(changes)
    }

    /// Measures the listed paths, and takes the files of each repository among them.
    async fn add(
        &mut self,
        workspace: &Workspace<'_>,
        git: &Git<'_>,
        whose: Whose<'_>,
        mut listed: Vec<(PathBuf, bool)>,
        except: &[PathBuf],
    ) -> Result<(), GitError> {
        while !listed.is_empty() {
            let (root, batch) = (git.dir().to_owned(), std::mem::take(&mut listed));
            let measure = move |abandoned: &files::Abandoned| {
                let look = |(path, counts)| abandoned.check().map(|()| Found::at(&root, path, counts));
                batch.into_iter().map(look).collect::<Result<Vec<_>, _>>()
            };
            for found in files::blocking(&workspace.session.lock, measure).await? {
                match found {
                    Found::File(file) => self.files.push(file),
                    Found::Nothing(path) => self.removed.push(path),
                    Found::Unreadable(path) => {
                        warn!(?path, "a file cannot be read, and is left out");
                        self.incomplete = true;
                    }
                    Found::Repository(path, counts) => {
                        let inside = list_nested(workspace, git, whose, &path).await?.into_iter();
                        let wanted = inside.filter(|(path, _)| !is_under(path, except));
                        listed.extend(wanted.map(|(path, untracked)| (path, counts || untracked)));
                        self.removed.push(path.components().collect());
                    }
                }
            }
        }
        Ok(())
    }

    /// Differs once any of these files has changed again, or another has.
    pub fn stamp(&self) -> String {
        let files: Vec<_> = self.files.iter().map(File::stamp).collect();
        text::short_hash(&format!("{:?}", (files, &self.removed, &self.moved_submodules)), 32)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.removed.is_empty() && !self.incomplete
    }

    /// If there is too much to commit, the file or folder that is most to blame.
    pub fn excess(&self) -> Option<PathBuf> {
        let counted = || self.files.iter().filter(|file| file.counts);
        let too_many = counted().count() > MOST_FILES;
        if !too_many && counted().map(|file| file.size).fold(0, u64::saturating_add) <= MOST_BYTES {
            return None;
        }
        let mut weights = BTreeMap::<&Path, u64>::new();
        for file in counted() {
            for path in file.path.ancestors() {
                let weight = weights.entry(path).or_default();
                *weight = weight.saturating_add(if too_many { 1 } else { file.size });
            }
        }
        // The deepest path that holds most of the weight. At worst that is the whole tree.
        let half = weights[Path::new("")] / 2;
        weights.into_iter().rfind(|(_, weight)| *weight > half).map(|(path, _)| path.to_owned())
    }

    pub fn leave_out(&mut self, path: &Path) {
        self.files.retain(|file| !file.path.starts_with(path));
        self.incomplete = true;
    }

    /// Brings the index up to date, and returns its tree.
    pub async fn stage(&self, git: &Git<'_>) -> Result<String, GitError> {
        let paths = self.files.iter().map(|file| &file.path).chain(&self.moved_submodules);
        git.update_index(&["--force-remove"], &self.removed).await?;
        git.update_index(&["--add", "--remove", "--replace"], &paths.cloned().collect::<Vec<_>>()).await?;
        git.run(&["write-tree"]).await
    }
}

pub fn is_under(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}

enum Found {
    File(File),
    Repository(PathBuf, bool),
    Unreadable(PathBuf),
    Nothing(PathBuf),
}

impl Found {
    fn at(root: &Path, path: PathBuf, counts: bool) -> Self {
        let full = root.join(&path);
        match full.symlink_metadata() {
            Ok(it) if it.is_file() && fs::File::open(&full).is_err() => Self::Unreadable(path),
            Ok(it) if it.is_file() || it.is_symlink() => {
                let modified = it.modified().unwrap_or(SystemTime::UNIX_EPOCH);
                Self::File(File { path, size: it.len(), modified, mode: it.mode(), counts })
            }
            Ok(it) if it.is_dir() && full.join(".git").exists() => Self::Repository(path, counts),
            _ => Self::Nothing(path),
        }
    }
}

/// The paths in a nested repository that it does not ignore, and whether each is untracked there.
async fn list_nested(
    workspace: &Workspace<'_>,
    outer: &Git<'_>,
    whose: Whose<'_>,
    path: &Path,
) -> Result<Vec<(PathBuf, bool)>, GitError> {
    let dir = outer.dir().join(path);
    let git = match whose {
        Whose::Runs => outer.at(&dir).with_index(&workspace.scratch_index()?),
        Whose::Owners(origin) => {
            let git = outer.elsewhere(&dir);
            match git.run(&["rev-parse", "--path-format=absolute", "--git-common-dir"]).await {
                Ok(repository) if Path::new(&repository) != origin.repository => git,
                // Another worktree of the same repository is no part of this one.
                Ok(_) => return Ok(Vec::new()),
                Err(error) => {
                    warn!(%error, ?dir, "a nested repository cannot be opened, and is left out");
                    return Ok(Vec::new());
                }
            }
        }
    };
    let list = ["ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"];
    let output = git.bytes(&list).await?;
    Ok(git::entries(&output).map(|entry| (path.join(git::as_path(&entry[2..])), entry[0] == b'?')).collect())
}
