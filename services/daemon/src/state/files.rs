//! Files that only their owner may read, and that may be absent.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;

/// The state directory may lie inside a workspace, whose status and baseline must not show it.
pub fn create_ignored_dir(dir: &Path) -> io::Result<()> {
    create_private_dir(dir)?;
    let ignore = dir.join(".gitignore");
    if ignore.metadata().is_ok_and(|file| file.len() > 0) { Ok(()) } else { fs::write(ignore, "*\n") }
}

pub(super) fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Replaces a file atomically, for the owner's eyes only, and returns once it is on the disk.
pub async fn write_durably(path: PathBuf, content: impl Into<Vec<u8>>) -> io::Result<()> {
    let content = content.into();
    tokio::task::spawn_blocking(move || replace_file(&path, &content)).await?
}

/// The same, on the caller's thread.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    path.parent().map(create_private_dir).transpose()?;
    let mut file = AtomicWriteFile::options().preserve_mode(false).mode(0o600).open(path)?;
    file.write_all(content)?;
    file.commit()
}

pub fn read_if_present(path: &Path) -> io::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        content => content,
    }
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
