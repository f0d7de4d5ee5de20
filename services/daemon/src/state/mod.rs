//! The state directory.
//!
//! ```text
//! daemons/<hash of the token>/   lock, bin/agenthub, results/
//! sessions/<session>/            lock, worktree.json, keeper/, stderr.log, the conversation
//! worktrees/<session>/           its worktree
//! …/<session>.read/              the same two for its `read` runs, which share nothing with the others
//! folders.git/                   the branches of workspaces that are not repositories
//! kept/                          worktrees that were set aside with uncommitted work
//! trash/                         what the next clean-up deletes
//! ```
//!
//! Nothing here depends on the hub's URL. Sessions do not depend on the token either: their ids are
//! unique among all instances, so several daemons can share the directory.

mod files;
mod lock;

use std::fs::{self, File};
use std::io::{self};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use agenthub_protocol::Access;
use agenthub_protocol::credential::Token;
use agenthub_protocol::id::SessionId;
use etcetera::BaseStrategy;
use tokio::sync::Notify;

use self::files::create_private_dir;
pub use self::files::{
    create_ignored_dir, list, read_if_present, remove_if_present, replace_file, write_durably,
};
use self::lock::LOCK;
pub use self::lock::Lock;
use crate::{Error, text};

/// The lock of a daemon that was just killed can outlive it by a moment.
const DAEMON_PATIENCE: Duration = Duration::from_secs(1);
/// Long enough for the attempt before to stop and commit its work.
const SESSION_PATIENCE: Duration = Duration::from_secs(900);
const READ: &str = ".read";

pub struct State {
    root: PathBuf,
    own: PathBuf,
    pub lock: Lock,
    pub shared: Shared,
    /// Wakes the clean-up.
    pub run_ended: Notify,
}

/// A session's files. While this or a copy of its lock lives, nobody else works in the session.
pub struct Session {
    pub id: SessionId,
    pub dir: PathBuf,
    pub worktree: PathBuf,
    pub access: Access,
    pub lock: Lock,
    pub shared: Shared,
}

/// Where a session's files are, for somebody who does not hold its lock.
#[derive(Clone)]
pub struct Place {
    pub id: SessionId,
    pub access: Access,
    pub dir: PathBuf,
    pub worktree: PathBuf,
}

impl Place {
    pub fn last_used(&self) -> io::Result<SystemTime> {
        self.dir.join(LOCK).metadata()?.modified()
    }

    pub async fn lock_if_unused_since(&self, last_used: SystemTime) -> Option<Lock> {
        let lock = Lock::acquire(&self.dir, DAEMON_PATIENCE).await.ok()?;
        (self.last_used().ok()? == last_used).then_some(lock)
    }
}

/// The parts of the state directory that belong to no one session.
#[derive(Clone)]
pub struct Shared(PathBuf);

impl Shared {
    pub fn folders_repository(&self) -> PathBuf {
        self.0.join("folders.git")
    }

    /// Takes no time, however large the directory.
    pub fn discard(&self, path: &Path) -> io::Result<()> {
        if path.symlink_metadata().is_ok() { self.move_to("trash", path).map(drop) } else { Ok(()) }
    }

    pub fn discarded(&self) -> io::Result<Vec<PathBuf>> {
        let mut all = list(&self.0.join("trash"))?;
        all.retain(|path| !path.ends_with(".gitignore"));
        Ok(all)
    }

    /// Moves a directory to where only its owner removes it, and says where that is.
    pub fn keep(&self, path: &Path) -> io::Result<PathBuf> {
        self.move_to("kept", path)
    }

    fn move_to(&self, part: &str, path: &Path) -> io::Result<PathBuf> {
        let dir = self.0.join(part);
        create_ignored_dir(&dir)?;
        let name = path.file_name().unwrap_or_default().display();
        let target = dir.join(format!("{name}-{}", uuid::Uuid::new_v4().simple()));
        fs::rename(path, &target).map(|()| target)
    }
}

impl State {
    pub async fn open(root: PathBuf, token: &Token) -> Result<Self, Error> {
        let root = create_layout(&root).map_err(Error::state(root))?;
        let own = daemon_dir(&root, token);
        match Lock::acquire(&own, DAEMON_PATIENCE).await {
            Ok(lock) => Ok(Self { shared: Shared(root.clone()), root, own, lock, run_ended: Notify::new() }),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(Error::StateInUse(root)),
            Err(error) => Err(Error::state(own)(error)),
        }
    }

    /// The directory of this daemon's token.
    pub fn own_dir(&self) -> &Path {
        &self.own
    }

    /// Holds a directory for every token that was used here.
    pub fn daemons_dir(&self) -> PathBuf {
        self.root.join("daemons")
    }

    /// Returns a directory with nothing but `agenthub` in it. Putting the binary's real directory on
    /// an agent's `PATH` would change which other programs it finds.
    pub fn link_own_binary(&self) -> Result<PathBuf, Error> {
        let bin = self.own.join("bin");
        let link = bin.join("agenthub");
        create_private_dir(&bin)
            .and_then(|()| remove_if_present(&link))
            .and_then(|()| symlink(std::env::current_exe()?, &link))
            .map_err(Error::state(link))?;
        Ok(bin)
    }

    pub fn sessions(&self) -> io::Result<Vec<Place>> {
        let place = |dir: PathBuf| {
            let name = dir.file_name()?.to_str()?;
            let (id, access) = name.strip_suffix(READ).map_or((name, Access::Write), |id| (id, Access::Read));
            Some(self.place(&id.parse().ok()?, access))
        };
        Ok(list(&self.root.join("sessions"))?.into_iter().filter_map(place).collect())
    }

    /// The session's folder, which counts as used, without waiting for whoever works in it.
    pub fn touch_session(&self, id: &SessionId, access: Access) -> io::Result<PathBuf> {
        let dir = self.place(id, access).dir;
        create_private_dir(&dir)?;
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(dir.join(LOCK))?
            .set_modified(SystemTime::now())?;
        Ok(dir)
    }

    /// This counts as a use of the session.
    pub async fn lock_session(&self, id: &SessionId, access: Access) -> io::Result<Session> {
        let place = self.place(id, access);
        let lock = Lock::acquire(&place.dir, SESSION_PATIENCE).await?;
        lock.0.set_modified(SystemTime::now())?;
        Ok(self.session(place, lock))
    }

    pub fn session(&self, Place { id, access, dir, worktree }: Place, lock: Lock) -> Session {
        Session { id, dir, worktree, access, lock, shared: self.shared.clone() }
    }

    fn place(&self, id: &SessionId, access: Access) -> Place {
        let name = if access == Access::Write { id.to_string() } else { format!("{id}{READ}") };
        let [dir, worktree] = ["sessions", "worktrees"].map(|part| self.root.join(part).join(&name));
        Place { id: id.clone(), access, dir, worktree }
    }
}

pub fn default_root() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.state_dir()?.join("agenthub"))
}

/// The directory of one token.
pub fn daemon_dir(root: &Path, token: &Token) -> PathBuf {
    root.join("daemons").join(text::short_hash(token.expose(), 16))
}

fn create_layout(root: &Path) -> io::Result<PathBuf> {
    for part in ["daemons", "sessions", "worktrees"] {
        create_ignored_dir(&root.join(part))?;
    }
    root.canonicalize()
}
