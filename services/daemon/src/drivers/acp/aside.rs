//! Keeps a repository's settings for an agent out of the worktree while the agent would load them.
//!
//! They can start programs and redirect the API key, an earlier run may have written them unasked, and
//! neither Gemini CLI nor OpenCode has a switch that ignores them all. They wait in the session's folder,
//! under their own paths, so that they are put back after a crash too.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use crate::error::Halt;
use crate::state::{self, Session};

const ASIDE: &str = "set-aside";
/// A link to the link that [`stand_in`] has put in the worktree.
const STAND_IN: &str = "stand-in";

/// Moves `names` out of `dir` and the directories above it. Returns the paths that were there.
pub fn set_aside(session: &Session, dir: &Path, names: &[&str]) -> io::Result<Vec<String>> {
    let mut moved = Vec::new();
    let dir = dir.canonicalize()?;
    for folder in dir.ancestors().map_while(|it| it.strip_prefix(&session.worktree).ok()) {
        for path in names.iter().map(|name| folder.join(name)) {
            if session.worktree.join(&path).symlink_metadata().is_ok() {
                fs::create_dir_all(session.dir.join(ASIDE).join(folder))?;
                fs::rename(session.worktree.join(&path), session.dir.join(ASIDE).join(&path))?;
                moved.push(path.display().to_string());
            }
        }
    }
    Ok(moved)
}

/// Shows the daemon's own settings at a `place` that was set aside, until it is put back.
pub fn stand_in(session: &Session, place: &Path, ours: &Path) -> io::Result<()> {
    symlink(place, session.dir.join(STAND_IN))?;
    symlink(ours, place)
}

/// Must come before the worktree is committed, or they would count as deleted.
pub fn put_back(session: &Session) -> Result<(), Halt> {
    let (aside, marker) = (session.dir.join(ASIDE), session.dir.join(STAND_IN));
    let restore = || {
        if let Ok(place) = marker.read_link() {
            if place.read_link().is_ok_and(|ours| ours.starts_with(&session.dir)) {
                fs::remove_file(place)?;
            }
            fs::remove_file(&marker)?;
        }
        if !aside.exists() {
            return Ok(());
        }
        if session.worktree.is_dir() {
            merge(&aside, &session.worktree)?;
        }
        fs::remove_dir_all(&aside)
    };
    restore().map_err(|error| Halt::local("workspace", "put back the repository's agent settings", &error))
}

/// What the agent made meanwhile stays. No link is followed, since the agent may have made that too.
fn merge(from: &Path, into: &Path) -> io::Result<()> {
    for source in state::list(from)? {
        let target = into.join(source.file_name().unwrap_or_default());
        match target.symlink_metadata() {
            Err(_) => fs::rename(source, target)?,
            Ok(there) if there.is_dir() && source.symlink_metadata()?.is_dir() => merge(&source, &target)?,
            Ok(_) => {}
        }
    }
    Ok(())
}
