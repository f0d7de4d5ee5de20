//! Latency against load.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::history::Verdict;
use super::options::Mode;
use super::report::ModeReport;
use super::rig::Rig;
use super::traffic::Pace;

const PERCENTS: [u32; 5] = [10, 25, 50, 75, 90];

#[derive(Serialize)]
pub struct Curve {
    peak: ModeReport,
    points: Vec<Point>,
}

#[derive(Serialize)]
struct Point {
    percent: u32,
    /// Events a second that were due. The hub may have answered fewer.
    rate: u32,
    #[serde(flatten)]
    measured: ModeReport,
}

/// Finds the peak with a closed loop, then runs an open one at shares of it.
pub async fn measure(rig: &Rig<'_>, check: &mut Verdict) -> Result<Curve> {
    let traffic = rig.main_traffic().await?;
    let peak = rig.measure(Mode::Curve, &traffic, Pace::InFlight(rig.options.concurrency)).await?;
    let mut points = Vec::new();
    for percent in PERCENTS {
        let rate = (peak.timing.per_second as u32 * percent / 100).max(1);
        let measured = rig.measure(Mode::Curve, &traffic, Pace::PerSecond(rate)).await?;
        points.push(Point { percent, rate, measured });
    }
    check.add(traffic.verdict());
    Ok(Curve { peak, points })
}

impl fmt::Display for Curve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The peak is {:.0} cycles a second. Event to run, ms p50/90/99:",
            self.peak.timing.per_second
        )?;
        self.points.iter().try_for_each(|Point { percent, rate, measured }| {
            write!(f, "\n  at {percent}%, {rate:>5} a second: {}", measured.timing.event_to_run_ms)
        })
    }
}
