//! Removes what sessions leave on disk, by age and by a cap.
//!
//! A worktree or an export can be made again, so it goes first. The rest of a session's folder holds
//! the agent's conversation. Branches and results are never removed.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use agenthub_protocol::Access;
use agenthub_protocol::id::SessionId;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};
use walkdir::WalkDir;

use super::Workspace;
use super::files::{self, Abandoned};
use super::git::{Git, GitError};
use super::record::{RECORD, Record};
use crate::environment::Environment;
use crate::state::{self, Place, State};

const DAY: Duration = Duration::from_secs(24 * 3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// After a run, so that a busy daemon sweeps once for many, and not while a reply is on its way.
const SHORTEST_PAUSE: Duration = Duration::from_secs(60);
const SIZES: &str = "sizes.json";

/// The `[cleanup]` table of the daemon's config.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cleanup {
    /// How long after its last run a session keeps its worktree or export.
    pub worktree_days: u32,
    /// How long it keeps the rest.
    pub session_days: u32,
    /// How much all sessions may take together.
    pub disk_cap_mb: u32,
}

impl Default for Cleanup {
    fn default() -> Self {
        Self { worktree_days: 7, session_days: 90, disk_cap_mb: 20_000 }
    }
}

/// Kept on disk, so that a session is measured once after each use and not on every sweep.
#[derive(Serialize, Deserialize)]
struct Sizes {
    last_used: SystemTime,
    worktree: u64,
    folder: u64,
}

impl Cleanup {
    /// Sweeps at the start, after runs and every hour. Never returns.
    pub(crate) async fn serve(self, state: &State, environment: &Environment) {
        loop {
            if let Err(error) = self.sweep(state, environment).await {
                warn!(%error, "cannot clean up the state directory");
            }
            if timeout(LONGEST_PAUSE, state.run_ended.notified()).await.is_ok() {
                sleep(SHORTEST_PAUSE).await;
            }
        }
    }

    pub(super) async fn sweep(self, state: &State, environment: &Environment) -> Result<(), GitError> {
        let mut sessions = Vec::new();
        for place in state.sessions()? {
            match measure(state, &place).await {
                Ok(sizes) => sessions.push((place, sizes)),
                Err(error) => debug!(%error, "cannot measure a session"),
            }
        }
        sessions.sort_by_key(|(_, sizes)| sizes.last_used);
        let cap = u64::from(self.disk_cap_mb) * 1_000_000;
        let is_older = |sizes: &Sizes, days| sizes.last_used.elapsed().is_ok_and(|age| age > DAY * days);
        let mut removed = 0;

        let mut total: u64 = sessions.iter().map(|(_, sizes)| sizes.worktree + sizes.folder).sum();
        for (place, sizes) in &sessions {
            let is_due = total > cap || is_older(sizes, self.worktree_days.min(self.session_days));
            if is_due && remove_worktree(state, environment, place, sizes.last_used).await {
                total -= sizes.worktree;
                removed += 1;
            }
        }
        // Worktrees that must stay are not counted: they would cost every session its conversation.
        let mut total: u64 = sessions.iter().map(|(_, sizes)| sizes.folder).sum();
        for (place, sizes) in &sessions {
            if (total > cap || is_older(sizes, self.session_days))
                && let Some(_held) = place.lock_if_unused_since(sizes.last_used).await
                && !place.worktree.exists()
            {
                state.shared.discard(&place.dir)?;
                info!(session = %place.id, "removed an idle session's folder");
                total -= sizes.folder;
                removed += 1;
            }
        }
        for path in state.shared.discarded()? {
            if let Err(error) =
                files::blocking(&state.lock, move |abandoned| remove_tree(&path, abandoned)).await
            {
                warn!(%error, "cannot empty the state directory's trash");
            }
        }
        let folders = state.shared.folders_repository();
        if removed > 0 && folders.exists() {
            Git::around(&folders, environment, &state.lock)
                .naming(&folders)
                .feed(&["gc", "--quiet"], "")
                .await?;
        }
        Ok(())
    }
}

/// Erases these sessions now. A worktree that may hold uncommitted work is set aside instead.
pub async fn erase(
    state: &State,
    environment: &Environment,
    which: impl Fn(&SessionId) -> bool,
) -> io::Result<()> {
    for place in state.sessions()?.into_iter().filter(|place| which(&place.id)) {
        remove_worktree(state, environment, &place, place.last_used()?).await;
        let session = state.lock_session(&place.id, place.access).await?;
        if place.worktree.exists() {
            warn!(kept = ?state.shared.keep(&place.worktree)?, "a deleted session's worktree may hold work");
        }
        files::blocking(&session.lock, move |abandoned| remove_tree(&place.dir, abandoned)).await?;
    }
    Ok(())
}

/// Returns whether it did. It does not while the session is in use or the worktree may hold work.
async fn remove_worktree(
    state: &State,
    environment: &Environment,
    place: &Place,
    last_used: SystemTime,
) -> bool {
    if !place.worktree.exists() {
        return false;
    }
    let Some(lock) = place.lock_if_unused_since(last_used).await else { return false };
    let session = state.session(place.clone(), lock);
    let workspace = Workspace::new(&session, environment);
    let remove = async {
        if place.access == Access::Write {
            let Some(record) = workspace.read::<Record>(RECORD) else { return Ok(false) };
            if let Some(worktree) = &record.worktree
                && workspace.holds_work(&record, worktree).await?
            {
                return Ok(false);
            }
        }
        workspace.discard_files()?;
        state::remove_if_present(&place.dir.join(SIZES))?;
        Ok::<_, GitError>(true)
    };
    let removed = remove.await;
    match &removed {
        Ok(true) => info!(session = %place.id, "removed an idle session's worktree"),
        Ok(false) => debug!(worktree = ?place.worktree, "kept, since it may hold uncommitted work"),
        Err(error) => warn!(%error, worktree = ?place.worktree, "kept, since it cannot be searched for work"),
    }
    removed.unwrap_or(false)
}

/// Does not hold the session's lock while it counts, which would keep a run waiting.
async fn measure(state: &State, place: &Place) -> io::Result<Sizes> {
    let (last_used, file) = (place.last_used()?, place.dir.join(SIZES));
    let known = fs::read(&file).ok().and_then(|json| serde_json::from_slice::<Sizes>(&json).ok());
    let known = match known {
        Some(known) if known.last_used == last_used => return Ok(known),
        known => known.map_or((0, 0), |known| (known.worktree, known.folder)),
    };
    // A session in use is still growing, so its last size will do.
    if place.lock_if_unused_since(last_used).await.is_none() {
        return Ok(Sizes { last_used, worktree: known.0, folder: known.1 });
    }
    let Place { dir, worktree, .. } = place.clone();
    let count = move |abandoned: &Abandoned| {
        let sizes =
            Sizes { last_used, worktree: size_of(worktree, abandoned)?, folder: size_of(dir, abandoned)? };
        fs::write(file, serde_json::to_vec(&sizes)?)?;
        Ok(sizes)
    };
    files::blocking(&state.lock, count).await
}

fn size_of(dir: PathBuf, abandoned: &Abandoned) -> io::Result<u64> {
    let entries = WalkDir::new(dir).follow_root_links(false).into_iter().flatten();
    entries
        .map(|entry| {
            abandoned.check().map(|()| entry.path().symlink_metadata().map_or(0, |it| it.blocks() * 512))
        })
        .sum()
}

/// Follows no link, and opens up the directories that a run made read-only, as Go does its modules.
fn remove_tree(root: &Path, abandoned: &Abandoned) -> io::Result<()> {
    let mut pending = vec![(root.to_owned(), false)];
    while let Some((path, is_emptied)) = pending.pop() {
        abandoned.check()?;
        if is_emptied {
            fs::remove_dir(path)?;
        } else if files::is_real_dir(&path) {
            fs::set_permissions(&path, Permissions::from_mode(0o700))?;
            let children = state::list(&path)?;
            pending.push((path, true));
            pending.extend(children.into_iter().map(|child| (child, false)));
        } else {
            state::remove_if_present(&path)?;
        }
    }
    Ok(())
}
