//! Remembers callbacks by id, so that a repeat does not reach the handler.

use std::pin::Pin;
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;

use crate::BoxError;

const CLAIM_LAPSES_AFTER: Duration = Duration::from_secs(5 * 60);

pub type StoreFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, BoxError>> + Send + 'a>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Claim {
    /// Handle it now.
    Claimed,
    /// It is being handled.
    Busy,
    Handled {
        answer: String,
    },
}

pub trait DeliveryStore: Send + Sync {
    /// Must be atomic. A claim must lapse after some minutes, in case its handler hangs or its process dies.
    fn claim<'a>(&'a self, id: &'a str) -> StoreFuture<'a, Claim>;
    /// The handler succeeded. Keep the answer for 7 days, during which a dead letter can be resent.
    fn complete<'a>(&'a self, id: &'a str, answer: &'a str) -> StoreFuture<'a, ()>;
    /// The handler failed, so the next try must reach it.
    fn release<'a>(&'a self, id: &'a str) -> StoreFuture<'a, ()>;
}

/// The default store: the latest callbacks of one process, until it ends.
#[derive(Debug)]
pub struct MemoryStore(Cache<String, (Claim, Instant)>);

impl MemoryStore {
    pub fn new(capacity: usize) -> Self {
        Self(Cache::new(capacity))
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new(10_000)
    }
}

impl DeliveryStore for MemoryStore {
    fn claim<'a>(&'a self, id: &'a str) -> StoreFuture<'a, Claim> {
        Box::pin(async move {
            self.0.remove_if(id, |(claim, since)| {
                *claim == Claim::Busy && since.elapsed() > CLAIM_LAPSES_AFTER
            });
            Ok(match self.0.get_value_or_guard_async(id).await {
                Ok((earlier, _)) => earlier,
                Err(vacancy) => {
                    // It fails only where `complete` or `release` came between, and those take precedence.
                    let _ = vacancy.insert((Claim::Busy, Instant::now()));
                    Claim::Claimed
                }
            })
        })
    }

    fn complete<'a>(&'a self, id: &'a str, answer: &'a str) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            self.0.insert(id.to_owned(), (Claim::Handled { answer: answer.to_owned() }, Instant::now()));
            Ok(())
        })
    }

    fn release<'a>(&'a self, id: &'a str) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            self.0.remove(id);
            Ok(())
        })
    }
}
