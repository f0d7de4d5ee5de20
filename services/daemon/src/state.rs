//! The state directory.
//!
//! ```text
//! daemons/<hash of the token>/   lock, bin/agenthub, results/
//! sessions/<session>/            lock, worktree.json, stderr.log
//! worktrees/<session>/
//! ```
//!
//! Nothing here depends on the hub's URL. Sessions do not depend on the token either: their ids are
//! unique among all instances, so several daemons can share the directory.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use agenthub_protocol::Access;
use agenthub_protocol::credential::Token;
use agenthub_protocol::id::SessionId;
use atomic_write_file::AtomicWriteFile;
use etcetera::BaseStrategy;
use tokio::time::{Instant, sleep};

use crate::{Error, text};

/// The lock of a daemon that was just killed can outlive it by a moment.
const DAEMON_PATIENCE: Duration = Duration::from_secs(1);
/// Long enough for the attempt before to stop and commit its work.
const SESSION_PATIENCE: Duration = Duration::from_secs(900);
const LOCK_POLL: Duration = Duration::from_millis(20);

pub struct State {
    root: PathBuf,
    own: PathBuf,
    _lock: Lock,
}

/// A session's files. While this or a copy of its lock lives, nobody else works in the session.
pub struct Session {
    pub id: SessionId,
    pub dir: PathBuf,
    pub worktree: PathBuf,
    pub lock: Lock,
}

impl State {
    pub async fn open(configured: Option<PathBuf>, token: &Token) -> Result<Self, Error> {
        let root = configured.or_else(default_root).ok_or(Error::NoHome)?;
        let root = create_layout(&root).map_err(Error::state(root))?;
        let own = daemon_dir(&root, token);
        match Lock::acquire(&own, DAEMON_PATIENCE).await {
            Ok(lock) => Ok(Self { root, own, _lock: lock }),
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

    /// Every session with its directory, without locking any.
    pub fn sessions(&self) -> io::Result<Vec<(SessionId, PathBuf)>> {
        let with_id = |dir: PathBuf| Some((dir.file_name()?.to_str()?.parse().ok()?, dir));
        Ok(list(&self.root.join("sessions"))?.into_iter().filter_map(with_id).collect())
    }

    pub async fn lock_session(&self, id: &SessionId, access: Access) -> io::Result<Session> {
        let name = if access == Access::Write { id.to_string() } else { format!("{id}.read") };
        let dir = self.root.join("sessions").join(&name);
        let lock = Lock::acquire(&dir, SESSION_PATIENCE).await?;
        Ok(Session { id: id.clone(), dir, worktree: self.root.join("worktrees").join(name), lock })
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
        let dir = root.join(part);
        create_private_dir(&dir)?;
        // The state directory may lie inside a checkout, whose status must not show it.
        fs::write(dir.join(".gitignore"), "*\n")?;
    }
    root.canonicalize()
}

/// An exclusive lock on a directory. The kernel frees it when its last holder is gone.
pub struct Lock(File);

impl Lock {
    async fn acquire(dir: &Path, patience: Duration) -> io::Result<Self> {
        create_private_dir(dir)?;
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(dir.join("lock"))?;
        let deadline = Instant::now() + patience;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(LOCK_POLL).await,
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// The lock as an empty file for a child's stdin or stdout. If the daemon is killed, the child
    /// goes on holding it, and the next daemon waits for that child.
    pub fn share(&self) -> io::Result<Stdio> {
        self.0.try_clone().map(Stdio::from)
    }

    /// The same, for passing over a socket.
    pub fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(&self.0)
    }
}

fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Replaces a file atomically, for the owner's eyes only, and returns once it is on the disk.
pub async fn write_durably(path: PathBuf, content: impl Into<Vec<u8>>) -> io::Result<()> {
    let content = content.into();
    let write = move || {
        path.parent().map(create_private_dir).transpose()?;
        let mut file = AtomicWriteFile::options().mode(0o600).open(&path)?;
        file.write_all(&content)?;
        file.commit()
    };
    tokio::task::spawn_blocking(write).await?
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// What a directory holds, if it is one.
pub fn list(dir: &Path) -> io::Result<Vec<PathBuf>> {
    if !dir.is_dir() {
        return Ok(Vec::new());
    }
    fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
}
