//! What a new worktree gets besides its commit: submodules' files, `copy` and `setup`.
//!
//! All of it happens at the baseline, before any file of an agent is there.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tracing::{info, warn};
use walkdir::WalkDir;

use super::changes::{Changes, File, Whose, is_under};
use super::files::{self, Abandoned};
use super::git::{self, GitError};
use super::history::GITLINK;
use super::record::Worktree;
use super::{Error, Workspace, prepare};
use crate::control::Control;
use crate::process::Chore;
use crate::redact;

pub const MOST_COPIED_BYTES: u64 = 8 << 30;
/// For each path of `copy`.
const MOST_SETTINGS_FILES: usize = 200;
/// Each becomes an ignore pattern, which git tries on every untracked file.
const MOST_FILES_BY_NAME: usize = 1000;
/// The stamps of the brought files that nothing ignores, as they were before any run.
const BROUGHT_STAMPS: &str = "keeper/brought.json";

#[derive(Default)]
struct Copied {
    /// The topmost paths that the worktree did not have.
    roots: Vec<PathBuf>,
    /// Small files that were named, lie directly in a named folder, or are called `.env…`.
    settings: Vec<PathBuf>,
}

impl Workspace<'_> {
    /// Copies the files of each submodule that the owner has checked out. Cloning would need the
    /// network, and would miss her changes.
    pub(super) async fn bring_submodules(&self, worktree: &mut Worktree, commit: &str) -> Result<(), Error> {
        let (origin, git) = (&worktree.origin, self.owners_git(&worktree.origin));
        let folders = git.bytes(&["ls-tree", "-r", "-d", "-z", commit]).await?;
        for entry in git::entries(&folders).filter(|entry| entry.starts_with(GITLINK.as_bytes())) {
            let path = git::as_path(entry.splitn(2, |&byte| byte == b'\t').last().unwrap_or_default());
            let content = Changes::in_submodule(self, &git, Whose::Owners(origin), &path).await?;
            if let Some(heaviest) = content.excess() {
                return Err(Error::TooMuchUncommitted(origin.root.join(heaviest)));
            }
            worktree.owners_files.push(content.stamp());
            let (from, to) = (origin.root.clone(), self.session.worktree.clone());
            let copy = move |abandoned: &Abandoned| {
                content.files.iter().try_for_each(|file| {
                    abandoned.check()?;
                    files::copy(&from.join(&file.path), &files::vacate(&to, &file.path)?)
                })
            };
            files::blocking(&self.session.lock, copy).await?;
            worktree.submodules.push((path.into(), String::new()));
        }
        Ok(())
    }

    /// Each submodule with a hash that changes when one of its files does.
    pub(super) async fn fingerprints(
        &self,
        worktree: &Worktree,
    ) -> Result<Vec<(OsString, String)>, GitError> {
        let (git, mut all) = (self.keeper(&worktree.origin), Vec::new());
        for (path, _) in &worktree.submodules {
            let content = Changes::in_submodule(self, &git, Whose::Runs, Path::new(path)).await?;
            all.push((path.clone(), content.stamp()));
        }
        Ok(all)
    }

    /// Applies `copy`, and returns the secrets in what it brought.
    pub(super) async fn bring_copies(&self, worktree: &mut Worktree) -> Result<Vec<String>, Error> {
        let paths = prepare::to_copy(&worktree.origin, &worktree.recipe);
        let (from, to) = (worktree.origin.root.clone(), self.session.worktree.clone());
        let copy = move |abandoned: &Abandoned| copy_all(&from, &to, &paths, abandoned);
        let copied = files::blocking(&self.session.lock, copy).await.map_err(Error::Copy)?;
        worktree.brought = copied.roots.into_iter().map(OsString::from).collect();
        let names: Vec<_> = copied.settings.iter().filter_map(|path| path.to_str()).collect();
        if !names.is_empty() {
            let hash = [&["hash-object", "--"], &names[..]].concat();
            let keeper = self.keeper(&worktree.origin);
            let blobs = keeper.run(&hash).await?;
            // A `.env` may still equal the committed example, which a run must be able to move.
            let entries = keeper.run(&["ls-files", "--stage"]).await?;
            let committed: HashSet<_> = entries.lines().filter_map(|entry| entry.split(' ').nth(1)).collect();
            worktree.copied_blobs =
                blobs.lines().filter(|blob| !committed.contains(blob)).map(str::to_owned).collect();
        }
        Ok(copied
            .settings
            .iter()
            .flat_map(|path| redact::secrets_in_file(&self.session.worktree.join(path)))
            .collect())
    }

    pub(super) async fn set_up(
        &self,
        worktree: &Worktree,
        limit_secs: u32,
        control: &Control,
    ) -> Result<(), Error> {
        let Some(script) = &worktree.recipe.setup else { return Ok(()) };
        info!("running `setup`");
        let dir = self.session.worktree.join(&worktree.origin.prefix);
        let chore = Chore { environment: self.environment, session: self.session, control, dir: &dir };
        let command = ["/bin/sh", "-ec", script].map(str::to_owned);
        let exit = chore.run(&command, Duration::from_secs(limit_secs.into())).await?;
        let error = match exit.status {
            Some(status) if status.success() => return Ok(()),
            Some(status) => Error::Setup(format!("failed ({status})")),
            None => Error::Setup(format!("did not end within {limit_secs} seconds")),
        };
        exit.keep(self.session, "").await;
        Err(error)
    }

    /// What `setup` made is not the agent's work, even if nothing ignores it. Its files are noted one by
    /// one unless they are many, so that what a run puts beside them is committed.
    pub(super) async fn note_what_setup_made(&self, worktree: &mut Worktree) -> Result<(), GitError> {
        self.defuse().await?;
        let keeper = self.keeper(&worktree.origin);
        let list = ["ls-files", "-z", "--others", "--exclude-standard"];
        let made = match keeper.bytes(&list).await {
            Ok(files) if git::entries(&files).count() <= MOST_FILES_BY_NAME => files,
            _ => keeper.bytes(&[&list[..], &["--directory", "--no-empty-directory"]].concat()).await?,
        };
        let as_root = |entry| git::as_path(entry).components().collect::<PathBuf>().into_os_string();
        worktree.brought.extend(git::entries(&made).map(as_root));
        Ok(())
    }

    pub(super) async fn stamp_brought(&self, worktree: &Worktree) -> Result<(), GitError> {
        if !worktree.brought.is_empty() {
            self.write(BROUGHT_STAMPS, &self.brought_stamps(worktree).await?).await?;
        }
        Ok(())
    }

    /// Whether a run added or changed a file that stays uncommitted only because of what was brought.
    pub(super) async fn has_work_in_brought(&self, worktree: &Worktree) -> Result<bool, GitError> {
        match self.read::<HashSet<String>>(BROUGHT_STAMPS) {
            Some(before) if !before.is_empty() => {
                Ok(!self.brought_stamps(worktree).await?.is_subset(&before))
            }
            _ => Ok(false),
        }
    }

    async fn brought_stamps(&self, worktree: &Worktree) -> Result<HashSet<String>, GitError> {
        let (origin, brought) = (&worktree.origin, worktree.brought());
        self.hide_from_keeper(origin, &[])?;
        let changes = Changes::find(self, &self.keeper(origin), Whose::Runs, &[]).await;
        self.hide_from_keeper(origin, &brought)?;
        Ok(changes?.files.iter().filter(|file| is_under(&file.path, &brought)).map(File::stamp).collect())
    }
}

/// Never replaces what the worktree has. A named path that is a link is followed, since its target is
/// out of a confined run's reach; links inside a folder stay links.
fn copy_all(from: &Path, to: &Path, paths: &[PathBuf], abandoned: &Abandoned) -> io::Result<Copied> {
    let mut sources = Vec::new();
    for path in paths {
        match from.join(path).canonicalize() {
            Ok(source) => sources.push((path, source)),
            Err(error) => warn!(%error, ?path, "a path of `copy` is passed over"),
        }
    }
    let mut bytes = 0_u64;
    for entry in sources.iter().flat_map(|(_, source)| WalkDir::new(source)) {
        abandoned.check()?;
        bytes = bytes.saturating_add(entry?.metadata()?.len());
        if bytes > MOST_COPIED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
    }
    let mut copied = Copied::default();
    for (path, source) in sources {
        if path.ancestors().any(|part| to.join(part).is_symlink()) {
            warn!(?path, "a path of `copy` is passed over, because a committed link is in its place");
            continue;
        }
        copy_one(&source, to, path, &mut copied, abandoned)?;
    }
    Ok(copied)
}

fn copy_one(
    source: &Path,
    to: &Path,
    path: &Path,
    copied: &mut Copied,
    abandoned: &Abandoned,
) -> io::Result<()> {
    fs::create_dir_all(to.join(path.parent().unwrap_or(Path::new(""))))?;
    let most_settings = copied.settings.len() + MOST_SETTINGS_FILES;
    let mut walk = WalkDir::new(source).into_iter();
    while let Some(entry) = walk.next() {
        abandoned.check()?;
        let entry = entry?;
        let inside = entry.path().strip_prefix(source).map_err(io::Error::other)?;
        let relative: PathBuf = path.join(inside).components().collect();
        let (target, is_dir) = (to.join(&relative), entry.file_type().is_dir());
        if let Ok(present) = target.symlink_metadata() {
            if is_dir && !present.is_dir() {
                walk.skip_current_dir();
            }
            continue;
        }
        if is_dir {
            fs::create_dir(&target)?
        } else {
            files::copy(entry.path(), &target)?
        }
        let is_settings = entry.file_type().is_file()
            && (entry.depth() <= 1 || entry.file_name().as_encoded_bytes().starts_with(b".env"))
            && (1..=redact::LARGEST_SETTINGS_FILE).contains(&entry.metadata()?.len());
        if is_settings && copied.settings.len() < most_settings {
            copied.settings.push(relative.clone());
        }
        if !copied.roots.last().is_some_and(|root| relative.starts_with(root)) {
            copied.roots.push(relative);
        }
    }
    Ok(())
}
