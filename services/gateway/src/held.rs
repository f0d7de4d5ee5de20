//! The runs that one socket's daemon is known to hold: enough to drop a repeated offer, and to pace
//! progress before it costs the hub anything.

use std::collections::HashMap;
use std::time::Duration;

use agenthub_telemetry::Span;
use axum::body::Bytes;
use tokio::time::Instant;

const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const ACTIVITY_INTERVAL: Duration = Duration::from_millis(200);
/// Each activity that passes takes a turn at the hub's database, and replies queue behind it. So a run
/// that never pauses slows to this pace, once it is `BURST` ahead of it.
const SUSTAINED_INTERVAL: Duration = Duration::from_secs(1);
const BURST: Duration = Duration::from_secs(4);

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
    /// When the sustained pace would have let all its activities so far pass.
    paid_until: Option<Instant>,
    /// The latest activity that came too soon.
    waiting: Option<Bytes>,
    /// Stands in for the daemon in the trace, and ends when this is dropped.
    _span: Option<Span>,
}

impl Held {
    fn quiet_after(&self, now: Instant) -> Option<Instant> {
        self.quiet_until.filter(|until| now < *until)
    }

    fn count_activity(&mut self, now: Instant) {
        let paid_until = self.paid_until.map_or(now, |until| until.max(now)) + SUSTAINED_INTERVAL;
        self.paid_until = Some(paid_until);
        self.quiet_until = Some(now + (paid_until - now).saturating_sub(BURST).max(ACTIVITY_INTERVAL));
    }
}

impl HeldRuns {
    /// Whether this attempt is new to the daemon.
    pub(crate) fn add(&mut self, run: &str, attempt: u32, span: impl FnOnce() -> Option<Span>) -> bool {
        let latest =
            self.runs.get(run).map(|held| held.attempt).or_else(|| self.settled.get(run).map(|(it, _)| *it));
        let is_new = latest != Some(attempt);
        if is_new {
            self.runs.insert(
                run.to_owned(),
                Held { attempt, quiet_until: None, paid_until: None, waiting: None, _span: span() },
            );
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
        if let Some(until) = held.quiet_after(now) {
            held.waiting = Some(activity);
            self.flush_at = Some(self.flush_at.map_or(until, |planned| planned.min(until)));
            return None;
        }
        held.waiting = None;
        held.count_activity(now);
        Some(activity)
    }

    pub(crate) fn flush_at(&self) -> Option<Instant> {
        self.flush_at
    }

    /// The waiting activities whose time has come.
    pub(crate) fn flush(&mut self, now: Instant) -> Vec<Bytes> {
        let due = self.runs.values_mut().filter(|held| held.quiet_after(now).is_none());
        let passed =
            due.filter_map(|held| held.waiting.take().inspect(|_| held.count_activity(now))).collect();
        let waiting = self.runs.values().filter(|held| held.waiting.is_some());
        self.flush_at = waiting.filter_map(|held| held.quiet_until).min();
        passed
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
    fn a_run_that_never_pauses_slows_to_one_activity_a_second() {
        let (mut held, start) = (HeldRuns::default(), Instant::now());
        held.add("run_1", 1, || None);
        let passed_in = |second: u64| {
            let ticks = (0..100).map(|tick| start + Duration::from_millis(second * 1000 + tick * 10));
            ticks.filter_map(|now| held.pace("run_1", 1, "a".into(), now)).count()
        };
        assert_eq!([0, 1, 2, 3, 10].map(passed_in), [5, 1, 1, 1, 5]);
    }

    #[test]
    fn an_offer_that_comes_after_its_result_is_a_repeat() {
        let (mut held, now) = (HeldRuns::default(), Instant::now());
        held.add("run_1", 1, || None);
        held.settle("run_1", 1, now);
        assert_eq!([1, 2].map(|attempt| held.add("run_1", attempt, || None)), [false, true]);
    }
}
