//! Runs that never end, and report progress on demand.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use agenthub_protocol::action::ActivityKind;
use agenthub_protocol::frame::{Activity, Assignment, DaemonFrame};
use agenthub_sdk::{DaemonSocket, Owner, Platform};
use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Options;
use super::probe::start_run;
use crate::bench::daemon;
use crate::parties::Parties;

/// Runs begin at even intervals within this, as they would if they had nothing to do with each other.
const ONSET: Duration = Duration::from_secs(1);

pub struct Flood {
    /// When it began, and the text of each activity.
    switch: watch::Sender<Option<(Instant, Arc<str>)>>,
    sent: Arc<AtomicU64>,
}

struct Talker {
    socket: DaemonSocket,
    /// Each with how long after the flood's start it joins in.
    runs: Vec<(Duration, Assignment)>,
    switch: watch::Receiver<Option<(Instant, Arc<str>)>>,
    sent: Arc<AtomicU64>,
}

impl Flood {
    pub async fn prepare(
        options: &Options,
        owner: &Owner,
        platform: &Platform,
        parties: &Parties,
    ) -> Result<Self> {
        let flood = Self { switch: watch::Sender::new(None), sent: Arc::default() };
        let (period, start) = (Duration::from_secs(1) / options.rate, Instant::now());
        for index in 0..options.daemons {
            let agent = format!("agent-{index}").parse()?;
            let mut socket = daemon::connect(owner, owner.hub(), &agent, options.runs).await?;
            let mut runs = Vec::new();
            for number in (index..options.runs).step_by(options.daemons as usize) {
                let run = start_run(platform, &mut socket, &agent, number.into()).await?;
                runs.push((ONSET * number / options.runs, run));
            }
            let talker =
                Talker { socket, runs, switch: flood.switch.subscribe(), sent: Arc::clone(&flood.sent) };
            parties.spawn(talker.talk(start + period * index / options.daemons, period));
        }
        Ok(flood)
    }

    /// Starts it afresh with activities of this size, or stops it.
    pub fn set(&self, text_bytes: Option<usize>) {
        self.switch.send_replace(text_bytes.map(|bytes| (Instant::now(), "x".repeat(bytes).into())));
    }

    pub fn sent(&self) -> u64 {
        self.sent.load(Ordering::Relaxed)
    }
}

impl Talker {
    async fn talk(mut self, first_tick: Instant, period: Duration) -> Result<()> {
        let mut ticks = interval_at(first_tick, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let flood = self.switch.borrow_and_update().clone();
            tokio::select! {
                frame = self.socket.receive() => drop(frame.context("a daemon lost its connection")?),
                changed = self.switch.changed() => if changed.is_err() { return Ok(()) },
                _ = ticks.tick(), if flood.is_some() => if let Some((since, text)) = flood {
                    self.report(since, &text).await?;
                },
            }
        }
    }

    async fn report(&mut self, since: Instant, text: &str) -> Result<()> {
        for (_, run) in self.runs.iter().filter(|(delay, _)| *delay <= since.elapsed()) {
            let (kind, text) = (ActivityKind::Thought, text.to_owned());
            let activity = Activity { run: run.run.clone(), attempt: run.attempt, kind, text };
            self.socket.send(&DaemonFrame::Activity(activity)).await?;
            self.sent.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }
}
