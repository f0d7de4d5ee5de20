//! Turns at work that takes a processor for a while. An instance has one at a time, so however much it
//! asks for, another waits for no more than one piece of it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub struct Turns {
    all: Arc<Semaphore>,
    of_instance: Arc<Mutex<HashMap<i64, Weak<Semaphore>>>>,
}

/// Ends when it is dropped.
pub struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Turns {
    pub fn new(at_once: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(at_once)), of_instance: Arc::default() }
    }

    pub async fn take(&self, instance: i64) -> Turn {
        let own = self.line_of(instance).acquire_owned().await.ok();
        Turn { _permits: [own, self.all.clone().acquire_owned().await.ok()] }
    }

    /// On a thread that may block. The turn lasts as long as the work, even if the caller leaves. `None` if it panicked.
    pub async fn run<T: Send + 'static>(
        &self,
        instance: i64,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let turn = self.take(instance).await;
        tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await.ok()
    }

    fn line_of(&self, instance: i64) -> Arc<Semaphore> {
        let mut lines = self.of_instance.lock();
        lines.get(&instance).and_then(Weak::upgrade).unwrap_or_else(|| {
            lines.retain(|_, line| line.strong_count() > 0);
            let line = Arc::new(Semaphore::new(1));
            lines.insert(instance, Arc::downgrade(&line));
            line
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_busy_instance_does_not_fill_the_line() {
        let (turns, order) = (Turns::new(1), Mutex::new(Vec::new()));
        let work = async |instance| {
            let _turn = turns.take(instance).await;
            tokio::task::yield_now().await;
            order.lock().push(instance);
        };
        join_all([1, 1, 1, 2].map(work)).await;
        assert_eq!(*order.lock(), [1, 2, 1, 1]);
    }
}
