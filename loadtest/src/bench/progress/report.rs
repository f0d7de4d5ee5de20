//! The figures, as JSON and as text.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::bench::report::Latency;

/// All the phases of one kind.
#[derive(Default)]
pub struct Phases {
    latencies: Vec<Duration>,
    time: Duration,
    sent: u64,
    received: u64,
}

impl Phases {
    pub fn add(&mut self, latencies: Vec<Duration>, time: Duration, sent: u64, received: u64) {
        self.latencies.extend(latencies);
        self.time += time;
        self.sent += sent;
        self.received += received;
    }
}

#[derive(Serialize)]
struct Replies {
    replies: usize,
    reply_ms: Latency,
    activities_sent_per_second: f64,
    activities_received_per_second: f64,
}

impl From<Phases> for Replies {
    fn from(Phases { latencies, time, sent, received }: Phases) -> Self {
        Self {
            replies: latencies.len(),
            reply_ms: Latency::of(latencies),
            activities_sent_per_second: sent as f64 / time.as_secs_f64(),
            activities_received_per_second: received as f64 / time.as_secs_f64(),
        }
    }
}

#[derive(Serialize)]
pub struct SlowPlatform {
    activities_sent_per_second: f64,
    after_a_third_mib: f64,
    at_the_end_mib: f64,
    peak_mib: f64,
}

impl SlowPlatform {
    /// `memory` has a sample for each second, and at least one.
    pub fn new(memory: &[f64], activities_sent_per_second: f64) -> Self {
        Self {
            activities_sent_per_second,
            after_a_third_mib: memory[(memory.len() - 1) / 3],
            at_the_end_mib: memory[memory.len() - 1],
            peak_mib: memory.iter().copied().fold(0.0, f64::max),
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    quiet: Replies,
    flooded: Replies,
    p50_added_percent: f64,
    p99_added_percent: f64,
    slow_platform: SlowPlatform,
}

impl Report {
    pub fn new(quiet: Phases, flooded: Phases, slow_platform: SlowPlatform) -> Self {
        let (quiet, flooded) = (Replies::from(quiet), Replies::from(flooded));
        Self {
            p50_added_percent: (flooded.reply_ms.p50 / quiet.reply_ms.p50 - 1.0) * 100.0,
            p99_added_percent: (flooded.reply_ms.p99 / quiet.reply_ms.p99 - 1.0) * 100.0,
            quiet,
            flooded,
            slow_platform,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, it) in [("Quiet", &self.quiet), ("Flooded", &self.flooded)] {
            writeln!(
                f,
                "{name}: {} ms p50/90/99 over {} replies. Activities a second: {:.0} sent, {:.0} received.",
                it.reply_ms, it.replies, it.activities_sent_per_second, it.activities_received_per_second
            )?;
        }
        let Self { p50_added_percent, p99_added_percent, slow_platform: slow, .. } = self;
        writeln!(f, "The flood adds {p50_added_percent:.0}% at p50 and {p99_added_percent:.0}% at p99.")?;
        write!(
            f,
            "Behind a platform that never answers, at {:.0} activities a second: {:.1} MiB after a third \
             of the time, {:.1} at the end, {:.1} at the peak.",
            slow.activities_sent_per_second, slow.after_a_third_mib, slow.at_the_end_mib, slow.peak_mib
        )
    }
}
