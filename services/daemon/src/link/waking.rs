//! Notices that the machine has slept. The hub drops a sleeper's connection, and the sleeper's
//! timers stand still, so it would otherwise wait out the whole silence limit on a dead socket.

use std::time::{Duration, SystemTime};

use tokio::time::sleep;

const TICK: Duration = Duration::from_secs(1);

/// Returns once the wall clock has leapt ahead by more than `gap`.
pub async fn woke(gap: Duration) {
    loop {
        let before = SystemTime::now();
        sleep(TICK).await;
        if before.elapsed().is_ok_and(|passed| passed.saturating_sub(TICK) > gap) {
            return;
        }
    }
}
