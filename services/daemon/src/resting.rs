//! Keeps a resting process small.
//!
//! Starting and working touch some 20 MB of the program file, which daemon and hub share, and Linux
//! keeps those pages mapped. Waiting needs a fraction of them. Once unmapped, the rest no longer count
//! as the process's, and are among the first that the kernel reuses. The next run maps them again.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

/// After the start or a run, then twice as long each time: a connection or a clean-up may still follow.
const FIRST_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn shed_program_pages(run_ended: &Notify, mut is_resting: impl FnMut() -> bool) -> Infallible {
    let mut pause = FIRST_PAUSE;
    loop {
        if timeout(pause, run_ended.notified()).await.is_ok() {
            pause = FIRST_PAUSE;
            continue;
        }
        if is_resting() {
            unmap_clean_pages();
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "`madvise` has no safe wrapper")]
fn unmap_clean_pages() {
    use procfs::process::{MMPermissions, MMapPath, Process};

    let Ok((maps, program)) = Process::myself().and_then(|it| Ok((it.smaps()?, it.exe()?))) else { return };
    let is_as_on_disk = |map: &procfs::process::MemoryMap| {
        matches!(&map.pathname, MMapPath::Path(path) if *path == program)
            && !map.perms.contains(MMPermissions::WRITE)
            && ["Anonymous", "Swap"].iter().all(|kind| map.extension.map.get(*kind) == Some(&0))
    };
    let ranges: Vec<_> = maps.into_iter().filter(is_as_on_disk).map(|map| map.address).collect();
    for (start, end) in ranges {
        // SAFETY: the range is a read-only mapping of the program file, which is never moved or removed. It has
        // no page of its own, so a later read finds the same bytes.
        unsafe { libc::madvise(start as *mut libc::c_void, (end - start) as usize, libc::MADV_DONTNEED) };
    }
}

#[cfg(not(target_os = "linux"))]
fn unmap_clean_pages() {}
