//! When to try a callback again.

use std::time::Duration;

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const SCHEDULE_SECS: [u64; 13] =
    [1, 2, 5, 15, 30, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY];
const MAX_REJECTIONS: u32 = 3;

/// Why a callback did not arrive.
#[derive(Debug, Clone)]
pub struct Failure {
    /// Such as `http 503` or `timeout`; never the platform's own words.
    pub reason: String,
    /// The platform or the address guard said no, and would say so again.
    pub rejected: bool,
    pub retry_after: Option<Duration>,
    /// Our own trouble, which does not count against the platform.
    pub is_ours: bool,
}

/// How long to wait after a failure, or `None` to give up. The counts include this failure, and
/// `jitter` is uniform in `0..1`.
pub fn wait_after(failure: &Failure, failures: u32, rejections: u32, jitter: f64) -> Option<Duration> {
    if rejections >= MAX_REJECTIONS {
        return None;
    }
    let scheduled = Duration::from_secs(*SCHEDULE_SECS.get(failures.saturating_sub(1) as usize)?);
    let asked = failure.retry_after.unwrap_or_default().min(Duration::from_secs(DAY));
    Some(scheduled.mul_f64(0.8 + 0.4 * jitter).max(asked))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_ms(retry_after_secs: Option<u64>, failures: u32, rejections: u32, jitter: f64) -> Option<u128> {
        let retry_after = retry_after_secs.map(Duration::from_secs);
        let failure = Failure { reason: String::new(), rejected: false, retry_after, is_ours: false };
        wait_after(&failure, failures, rejections, jitter).map(|wait| wait.as_millis())
    }

    #[test]
    fn waits_grow_from_a_second_to_a_day_then_stop() {
        assert_eq!(wait_ms(None, 1, 0, 0.0), Some(800));
        assert_eq!(wait_ms(None, 1, 0, 1.0), Some(1200));
        assert_eq!(wait_ms(None, 13, 0, 0.5), Some(86_400_000));
        assert_eq!(wait_ms(None, 14, 0, 0.5), None);
    }

    #[test]
    fn the_third_rejection_gives_up() {
        assert!(wait_ms(None, 5, 2, 0.5).is_some());
        assert_eq!(wait_ms(None, 3, 3, 0.5), None);
    }

    #[test]
    fn retry_after_only_lengthens_the_wait_and_at_most_to_a_day() {
        assert_eq!(wait_ms(Some(0), 1, 0, 0.5), Some(1000));
        assert_eq!(wait_ms(Some(7), 1, 0, 0.0), Some(7000));
        assert_eq!(wait_ms(Some(u64::MAX), 1, 0, 0.0), Some(86_400_000));
    }
}
