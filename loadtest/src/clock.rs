//! The time by which platforms sign and verify. It must keep up with a hub whose clock is set ahead.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// Clones show the same time.
#[derive(Clone, Default)]
pub struct Clock {
    secs_ahead: Arc<AtomicI64>,
}

impl Clock {
    pub fn unix_secs(&self) -> i64 {
        jiff::Timestamp::now().as_second() + self.secs_ahead.load(Relaxed)
    }

    pub fn set_ahead(&self, secs: i64) {
        self.secs_ahead.store(secs, Relaxed);
    }
}
