//! Writing where a run may have left anything, such as a link to one of the owner's files.
//!
//! No process of the run is alive meanwhile, so what was checked stays true.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use crate::state::{self, Lock};

pub fn is_real_dir(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_dir())
}

/// Whether `root/relative` is a directory that is reached through no link.
pub fn is_real_dir_in(root: &Path, relative: &Path) -> bool {
    relative.ancestors().all(|part| is_real_dir(&root.join(part)))
}

/// Makes `root/relative` a directory, replacing each file or link on the way.
pub fn make_dirs(root: &Path, relative: &Path) -> io::Result<PathBuf> {
    let mut dir = root.to_owned();
    for part in relative {
        dir.push(part);
        if !is_real_dir(&dir) {
            state::remove_if_present(&dir)?;
            fs::create_dir(&dir)?;
        }
    }
    Ok(dir)
}

/// Clears the way for a new file at `root/relative`.
pub fn vacate(root: &Path, relative: impl AsRef<Path>) -> io::Result<PathBuf> {
    let relative = relative.as_ref();
    make_dirs(root, relative.parent().unwrap_or(Path::new("")))?;
    let path = root.join(relative);
    if is_real_dir(&path) {
        fs::remove_dir_all(&path)?
    } else {
        state::remove_if_present(&path)?
    }
    Ok(path)
}

/// Copies a file, or a link as a link. Sockets and the like are passed over.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let kind = from.symlink_metadata()?.file_type();
    if kind.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if kind.is_file() {
        fs::copy(from, to)?;
    }
    Ok(())
}

/// Keeps the index's age, by which git knows which files may have changed just as it was written.
pub fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    let mut source = File::open(from)?;
    let mut target = File::create_new(to)?;
    io::copy(&mut source, &mut target)?;
    target.set_modified(source.metadata()?.modified()?)
}

/// Tells long work on files that nobody waits for it any more.
pub struct Abandoned(CancellationToken);

impl Abandoned {
    pub fn check(&self) -> io::Result<()> {
        if self.0.is_cancelled() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }
}

/// Runs `work` on a thread, which holds the lock even after its caller was cancelled.
pub async fn blocking<T: Send + 'static>(
    lock: &Lock,
    work: impl FnOnce(&Abandoned) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (lock, abandoned) = (lock.clone(), Abandoned(CancellationToken::new()));
    let _on_drop = abandoned.0.clone().drop_guard();
    tokio::task::spawn_blocking(move || {
        let _held = lock;
        work(&abandoned)
    })
    .await?
}
