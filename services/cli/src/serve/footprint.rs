//! Keeps a self-hosted hub small, since it mostly rests, often on a small machine.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;

/// Its timers alone take far less of a core than this.
const RESTING_SHARE: f64 = 0.02;

/// With huge pages the allocator is a little faster, and holds twice as much at rest. Children inherit this.
pub fn allow_huge_pages(_allowed: bool) {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(!_allowed);
}

pub(super) async fn shrink_at_rest() -> Infallible {
    let clocks =
        || (Instant::now(), Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default());
    let mut last = clocks();
    let is_resting = move || {
        let (since, used) = std::mem::replace(&mut last, clocks());
        (last.1 - used).div_duration_f64(last.0 - since) < RESTING_SHARE
    };
    agenthub_daemon::shed_program_pages(&Notify::new(), is_resting).await
}
