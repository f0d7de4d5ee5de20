//! One run at a time, timed from its `finish` frame to its reply.

use std::time::{Duration, Instant};

use agenthub_protocol::event::Event;
use agenthub_protocol::frame::{Assignment, DaemonFrame, Finish, HubFrame, Outcome};
use agenthub_protocol::id::RunId;
use agenthub_protocol::name::Name;
use agenthub_sdk::{DaemonSocket, Incoming, Owner, Platform};
use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::bench::daemon;
use crate::bench::traffic::PATIENCE;
use crate::platform::member;

/// The latest reply's run, and when it came.
type Replies = watch::Receiver<Option<(RunId, Instant)>>;

pub struct Probe {
    agent: Name,
    platform: Platform,
    socket: DaemonSocket,
    replies: Replies,
    threads: u64,
}

/// Mentions an agent in a new thread, and waits until its daemon is offered the run.
pub async fn start_run(
    platform: &Platform,
    socket: &mut DaemonSocket,
    agent: &Name,
    thread: u64,
) -> Result<Assignment> {
    let event = Event::comment(
        format!("{agent}-{thread}").parse()?,
        member()?,
        format!("@{agent} the refund is wrong"),
    );
    platform.notify(&event).await?;
    let offer = async {
        loop {
            match socket.receive().await? {
                Incoming::Frame(HubFrame::Run(run)) if run.thread == event.thread => return Ok(*run),
                _ => {}
            }
        }
    };
    timeout(PATIENCE, offer).await.context("a run was never offered")?
}

impl Probe {
    pub async fn connect(owner: &Owner, platform: Platform, replies: Replies) -> Result<Self> {
        let agent = "probe".parse()?;
        let socket = daemon::connect(owner, owner.hub(), &agent, 1).await?;
        Ok(Self { agent, platform, socket, replies, threads: 0 })
    }

    pub async fn run(&mut self, duration: Duration) -> Result<Vec<Duration>> {
        let (end, mut latencies) = (Instant::now() + duration, vec![self.time_one().await?]);
        while Instant::now() < end {
            latencies.push(self.time_one().await?);
        }
        Ok(latencies)
    }

    pub async fn stay_idle(self) -> Result<()> {
        daemon::stay_idle(self.socket).await
    }

    async fn time_one(&mut self) -> Result<Duration> {
        self.threads += 1;
        let run = start_run(&self.platform, &mut self.socket, &self.agent, self.threads).await?;
        // Lets the mention's own work end, and keeps the probe out of step with the flood.
        sleep(Duration::from_millis(rand::random_range(2..=8))).await;
        let text = Some("The refund was rounded twice. ".repeat(16));
        let finish = Finish { text, ..Finish::new(run.run.clone(), run.attempt, Outcome::Completed) };
        let sent = Instant::now();
        self.socket.send(&DaemonFrame::Finish(finish)).await?;
        let reply = self.replies.wait_for(|reply| reply.as_ref().is_some_and(|(of, _)| *of == run.run));
        let reply = timeout(PATIENCE, reply).await.context("a reply never came")??;
        reply.as_ref().map(|(_, at)| *at - sent).context("a reply has no time")
    }
}
