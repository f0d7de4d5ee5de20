//! When cycles start.

use std::sync::Arc;
use std::time::{Duration, Instant};

use agenthub_sdk::Owner;
use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::history::Verdict;
use super::report::Timing;
use super::scene::Scene;
use super::sender::Sender;

/// Lets the hub finish recording one delivery before the next event, so that it is really idle.
const IDLE_PAUSE: Duration = Duration::from_millis(5);
/// A cycle that takes longer counts as lost.
pub const PATIENCE: Duration = Duration::from_secs(60);
const MOST_IN_FLIGHT: usize = 100_000;

#[derive(Clone, Copy)]
pub enum Pace {
    OneAtATime,
    InFlight(u32),
    PerSecond(u32),
}

#[derive(Clone)]
pub struct Traffic {
    pub scene: Arc<Scene>,
    pub sender: Arc<Sender>,
    pub owners: Arc<[Owner]>,
    /// Whether a 429 is expected. Otherwise it ends the measurement.
    pub may_be_refused: bool,
}

impl Traffic {
    pub fn verdict(&self) -> Verdict {
        self.scene.history().verdict()
    }

    /// Starts cycles for `duration`, then waits for those in flight.
    pub async fn run(&self, pace: Pace, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        let traffic = async {
            match pace {
                Pace::OneAtATime => self.one_at_a_time(end).await,
                Pace::InFlight(concurrency) => self.closed_loop(end, concurrency).await,
                Pace::PerSecond(rate) => self.fixed_rate(end, rate).await,
            }
        };
        // Whatever is still in flight then is left for the verdict to name.
        tokio::time::timeout(duration + PATIENCE, traffic).await.unwrap_or(Ok(()))
    }

    /// Runs, and times the cycles of that run alone.
    pub async fn time(&self, pace: Pace, duration: Duration) -> Result<Timing> {
        let first = self.scene.history().cycles().len();
        self.run(pace, duration).await?;
        Ok(Timing::of(&self.scene.history().cycles()[first..]))
    }

    /// Sends events without waiting for their replies. Each receiver fires when its reply has arrived.
    pub async fn queue(&self, events: u32, concurrency: u32) -> Result<Vec<oneshot::Receiver<()>>> {
        let sent = stream::iter(0..events).map(|_| self.begin(Instant::now()));
        sent.buffer_unordered(concurrency as usize).try_filter_map(async |it| Ok(it)).try_collect().await
    }

    async fn one_at_a_time(&self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            self.cycle(Instant::now()).await?;
            tokio::time::sleep(IDLE_PAUSE).await;
        }
        Ok(())
    }

    async fn closed_loop(&self, end: Instant, concurrency: u32) -> Result<()> {
        let mut loops = JoinSet::new();
        for _ in 0..concurrency {
            let traffic = self.clone();
            loops.spawn(async move {
                while Instant::now() < end {
                    traffic.cycle(Instant::now()).await?;
                }
                anyhow::Ok(())
            });
        }
        while let Some(ended) = loops.join_next().await {
            ended??;
        }
        Ok(())
    }

    async fn fixed_rate(&self, end: Instant, rate: u32) -> Result<()> {
        let mut schedule = schedule(end, rate);
        let mut cycles = JoinSet::new();
        loop {
            tokio::select! {
                Some(due) = schedule.recv() => {
                    ensure!(cycles.len() < MOST_IN_FLIGHT, "the hub fell {MOST_IN_FLIGHT} cycles behind; lower --rate");
                    let traffic = self.clone();
                    cycles.spawn(async move { traffic.cycle(due).await });
                }
                Some(ended) = cycles.join_next() => ended??,
                else => return Ok(()),
            }
        }
    }

    pub async fn cycle(&self, due: Instant) -> Result<()> {
        if let Some(answered) = self.begin(due).await? {
            answered.await?;
        }
        Ok(())
    }

    /// Returns nothing if the event was refused.
    async fn begin(&self, due: Instant) -> Result<Option<oneshot::Receiver<()>>> {
        let (number, answered) = self.scene.history().begin(due);
        let sent = self.sender.send(&self.scene.workload, number).await;
        let Some(run) = sent.context("an event was not accepted")? else {
            ensure!(self.may_be_refused, "the hub answered an event with 429");
            self.scene.history().refused(number);
            return Ok(None);
        };
        self.scene.history().accepted(number, run);
        Ok(Some(answered))
    }
}

/// Yields each due time as it comes. A thread keeps the time, because tokio's timers round up to a
/// millisecond and that would be counted as the hub's latency.
fn schedule(end: Instant, rate: u32) -> mpsc::Receiver<Instant> {
    let (ticks, schedule) = mpsc::channel(1024);
    std::thread::spawn(move || {
        let mut due = Instant::now();
        while due < end && ticks.blocking_send(due).is_ok() {
            due += Duration::from_secs(1) / rate;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    });
    schedule
}
