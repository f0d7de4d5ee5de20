//! The running binary, which an upgrade may have replaced or removed since the daemon started.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Process-wide, like the binary itself.
static COPY: OnceLock<PathBuf> = OnceLock::new();

/// Linux can run a file that is gone. macOS needs a copy, which APFS makes without copying any data.
pub fn keep_in(dir: &Path) -> io::Result<()> {
    if !cfg!(target_os = "linux") {
        let copy = dir.join("supervisor");
        // macOS kills a program whose signed file was overwritten in place.
        crate::state::remove_if_present(&copy)?;
        std::fs::copy(installed()?, &copy)?;
        let _ = COPY.set(copy);
    }
    Ok(())
}

/// A path that runs this version.
pub fn path() -> PathBuf {
    if cfg!(target_os = "linux") && !cfg!(test) {
        return "/proc/self/exe".into();
    }
    COPY.get().cloned().or_else(|| installed().ok()).unwrap_or_default()
}

/// Where this binary was started from. Unit tests run in a binary that has no supervisor in it.
pub fn installed() -> io::Result<PathBuf> {
    if cfg!(test) {
        let built = std::env::var_os("AGENTHUB_BIN").map(PathBuf::from);
        return built.ok_or_else(|| io::Error::other("run the tests with `tests/run`"));
    }
    std::env::current_exe()
}
