//! Each instance's events a second, across processes.
//!
//! A call needs a token from this process's bucket, and then one from the bucket in Redis. Both refill at
//! the instance's rate and hold one second's worth. So however large a flood is, a process asks Redis no
//! more often than the limit allows, and without Redis its own bucket still holds.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use redis::Script;
use tokio::time::Instant;

use crate::Redis;

const SECOND: Duration = Duration::from_secs(1);
/// A bucket that was idle for a second is full, so only the busiest instances need to be remembered.
const MAX_BUCKETS: usize = 50_000;

static ADMIT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("scripts/admit.lua")));

#[derive(Clone)]
pub struct RateLimiter {
    redis: Option<Redis>,
    /// When each instance's bucket is full again.
    full_at: Arc<Cache<i64, Arc<Mutex<Instant>>>>,
}

impl RateLimiter {
    pub fn new(redis: Option<Redis>) -> Self {
        Self { redis, full_at: Arc::new(Cache::new(MAX_BUCKETS)) }
    }

    /// Counts one event, if the instance is within `per_second`.
    pub async fn admit(&self, instance: i64, per_second: u32) -> bool {
        if !self.admit_locally(instance, per_second, SECOND) {
            return false;
        }
        let Some(redis) = &self.redis else { return true };
        let shared = redis.call(|mut connection| async move {
            ADMIT.key(format!("agenthub:rate:{instance}")).arg(per_second).invoke_async(&mut connection).await
        });
        shared.await.unwrap_or(true)
    }

    /// Counts one call in this process alone, if `key` is within `most` each `period`.
    pub fn admit_locally(&self, key: i64, most: u32, period: Duration) -> bool {
        let Some(cost) = period.checked_div(most) else { return false };
        let full = || Ok::<_, std::convert::Infallible>(Arc::new(Mutex::new(Instant::now())));
        let Ok(bucket) = self.full_at.get_or_insert_with(&key, full);
        let mut full_at = bucket.lock();
        let now = Instant::now();
        let debt = full_at.saturating_duration_since(now) + cost;
        if debt <= period {
            *full_at = now + debt;
        }
        debt <= period
    }
}
