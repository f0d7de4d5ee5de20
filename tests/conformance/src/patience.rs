//! Waiting on conditions. The limit only turns a hang into a failure; it says nothing about speed.
//!
//! An interruption ends waits, but never a request that is under way: that could still create
//! something after the clean-up had looked for it.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::stop::{Checked, Stop};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Patience {
    pub limit: Duration,
    pub interrupt: CancellationToken,
}

impl Patience {
    pub fn may_go_on(&self) -> Checked {
        if self.interrupt.is_cancelled() { Err(Stop::Interrupted) } else { Ok(()) }
    }

    /// `None` if the future takes too long.
    pub async fn within<T>(&self, future: impl Future<Output = T>) -> Checked<Option<T>> {
        let ended = self.interrupt.run_until_cancelled(timeout(self.limit, future)).await;
        ended.map(Result::ok).ok_or(Stop::Interrupted)
    }

    pub async fn pause(&self, time: Duration) -> Checked {
        self.interrupt.run_until_cancelled(sleep(time)).await.ok_or(Stop::Interrupted)
    }

    /// Repeats `probe` while it fails, and gives its last failure if that goes on too long.
    pub async fn until<T>(&self, mut probe: impl AsyncFnMut() -> Checked<T>) -> Checked<T> {
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            match probe().await {
                Err(Stop::Failed { .. }) if start.elapsed() < self.limit => self.pause(pause).await?,
                ended => return ended,
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
