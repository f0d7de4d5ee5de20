//! The runs that one socket's daemon is known to hold: enough to drop a repeated offer, and to pace
//! progress before it costs the hub anything.

use std::collections::HashMap;
use std::time::Duration;

use agenthub_telemetry::Span;
use axum::body::Bytes;
use tokio::time::Instant;

const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const ACTIVITY_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct HeldRuns {
    runs: HashMap<String, Held>,
    /// Attempts that have ended lately. A copy of an offer can still be on its way through the queue.
    settled: HashMap<String, (u32, Instant)>,
    flush_at: Option<Instant>,
}

struct Held {
    attempt: u32,
    quiet_until: Option<Instant>,
    /// The latest activity that came too soon.
    waiting: Option<Bytes>,
    /// Stands in for the daemon in the trace, and ends when this is dropped.
    _span: Option<Span>,
}

impl HeldRuns {
    /// Whether this attempt is new to the daemon.
    pub(crate) fn add(&mut self, run: &str, attempt: u32, span: impl FnOnce() -> Option<Span>) -> bool {
        let latest =
            self.runs.get(run).map(|held| held.attempt).or_else(|| self.settled.get(run).map(|(it, _)| *it));
        let is_new = latest != Some(attempt);
        if is_new {
            self.runs
                .insert(run.to_owned(), Held { attempt, quiet_until: None, waiting: None, _span: span() });
        }
        is_new
    }

    /// Ends an attempt, and gives back the activity that was waiting.
    pub(crate) fn settle(&mut self, run: &str, attempt: u32, now: Instant) -> Option<Bytes> {
        self.get(run, attempt)?;
        let (run, held) = self.runs.remove_entry(run)?;
        self.settled.insert(run, (attempt, now));
        held.waiting
    }

    pub(crate) fn forget_settled(&mut self, now: Instant) {
        self.settled.retain(|_, (_, at)| now < *at + REMEMBERED_FOR);
        self.settled.shrink_to_fit();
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
        assert!(held.add("run_1", 1, || None));
        assert!(!held.add("run_1", 1, || None));
        let passed = ["a", "b", "c"].map(|text| held.pace("run_1", 1, text.into(), now));
        assert_eq!(passed, [Some("a".into()), None, None]);
        assert_eq!(held.flush(held.flush_at().unwrap()), ["c"]);
        assert_eq!(held.flush_at(), None);
    }

    #[test]
    fn an_offer_that_comes_after_its_result_is_a_repeat() {
        let (mut held, now) = (HeldRuns::default(), Instant::now());
        held.add("run_1", 1, || None);
        held.settle("run_1", 1, now);
        assert_eq!([1, 2].map(|attempt| held.add("run_1", attempt, || None)), [false, true]);
    }
}
