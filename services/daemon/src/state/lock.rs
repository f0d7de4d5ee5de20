//! Keeps two daemons, or two runs, out of one directory.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::files::create_private_dir;

const LOCK_POLL: Duration = Duration::from_millis(20);
pub(super) const LOCK: &str = "lock";

/// An exclusive lock on a directory. The kernel frees it when its last holder is gone.
#[derive(Clone)]
pub struct Lock(pub(super) Arc<File>);

impl Lock {
    pub(super) async fn acquire(dir: &Path, patience: Duration) -> io::Result<Self> {
        let deadline = Instant::now() + patience;
        loop {
            match Self::try_acquire(dir) {
                Err(error) if Self::may_pass(&error) && Instant::now() < deadline => sleep(LOCK_POLL).await,
                lock => return lock,
            }
        }
    }

    /// The clean-up moves a directory away under its lock, so the file is opened anew for each try.
    fn try_acquire(dir: &Path) -> io::Result<Self> {
        create_private_dir(dir)?;
        let path = dir.join(LOCK);
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(&path)?;
        file.try_lock()?;
        if file.metadata()?.ino() != path.metadata()?.ino() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(Self(Arc::new(file)))
    }

    fn may_pass(error: &io::Error) -> bool {
        matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::NotFound)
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
