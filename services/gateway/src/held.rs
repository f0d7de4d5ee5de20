//! The runs that one socket's daemon is known to hold: enough to drop a repeated offer, and to pace
//! progress before it costs the hub anything.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::Bytes;
use tokio::time::Instant;

const ACTIVITY_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct HeldRuns {
    runs: HashMap<String, Held>,
    flush_at: Option<Instant>,
}

struct Held {
    attempt: u32,
    quiet_until: Option<Instant>,
    /// The latest activity that came too soon.
    waiting: Option<Bytes>,
}

impl HeldRuns {
    /// Whether this attempt is new to the daemon.
    pub(crate) fn add(&mut self, run: &str, attempt: u32) -> bool {
        let is_new = self.get(run, attempt).is_none();
        if is_new {
            self.runs.insert(run.to_owned(), Held { attempt, quiet_until: None, waiting: None });
        }
        is_new
    }

    /// Forgets a run, and gives back the activity that was waiting.
    pub(crate) fn finish(&mut self, run: &str, attempt: u32) -> Option<Bytes> {
        self.get(run, attempt)?;
        self.runs.remove(run)?.waiting
    }

    /// Gives the activity back if it may go now.
    pub(crate) fn pace(&mut self, run: &str, attempt: u32, activity: Bytes, now: Instant) -> Option<Bytes> {
        let held = self.get(run, attempt)?;
        if held.quiet_until.is_some_and(|until| now < until) {
            held.waiting = Some(activity);
            self.flush_at.get_or_insert(now + ACTIVITY_INTERVAL);
            return None;
        }
        (held.quiet_until, held.waiting) = (Some(now + ACTIVITY_INTERVAL), None);
        Some(activity)
    }

    pub(crate) fn flush_at(&self) -> Option<Instant> {
        self.flush_at
    }

    pub(crate) fn flush(&mut self, now: Instant) -> Vec<Bytes> {
        self.flush_at = None;
        let take = |held: &mut Held| {
            held.waiting.take().inspect(|_| held.quiet_until = Some(now + ACTIVITY_INTERVAL))
        };
        self.runs.values_mut().filter_map(take).collect()
    }

    fn get(&mut self, run: &str, attempt: u32) -> Option<&mut Held> {
        self.runs.get_mut(run).filter(|held| held.attempt == attempt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_activity_goes_at_once_and_the_latest_follows() {
        let (mut held, now) = (HeldRuns::default(), Instant::now());
        assert_eq!(held.pace("run_1", 1, "unknown run".into(), now), None);
        assert!(held.add("run_1", 1));
        assert!(!held.add("run_1", 1));
        let passed = ["a", "b", "c"].map(|text| held.pace("run_1", 1, text.into(), now));
        assert_eq!(passed, [Some("a".into()), None, None]);
        assert_eq!(held.flush(held.flush_at().unwrap()), ["c"]);
        assert_eq!(held.flush_at(), None);
    }
}
