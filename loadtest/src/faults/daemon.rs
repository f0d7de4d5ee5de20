//! A daemon that keeps to the protocol, and never loses a run. It is less patient than a real one,
//! so that short faults already make it reconnect. It also drops its connection now and then, so
//! that a `hello` can meet any fault.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use agenthub_protocol::VERSION;
use agenthub_protocol::action::Action;
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Assignment, Attempt, DaemonFrame, Finish, Hello, HubFrame, Outcome};
use agenthub_protocol::name::Name;
use agenthub_sdk::{DaemonSocket, Hub, Incoming, RunClient};
use anyhow::{Context, Result, ensure};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::history::{History, Offer, Post, Step};

/// Fewer than an instance's threads, so that runs also wait for a slot.
const SLOTS: u32 = 2;
const PING: Duration = Duration::from_millis(500);
const LONGEST_SILENCE: Duration = Duration::from_secs(3);
const REPEAT_FINISH: Duration = Duration::from_secs(2);

pub struct Daemon {
    pub name: String,
    pub agent: Name,
    pub hub: Hub,
    pub token: Token,
    pub history: History,
    pub rng: StdRng,
}

#[derive(Default)]
struct Runs {
    ever_offered: HashSet<Attempt>,
    working: JoinSet<(Attempt, Post)>,
    /// Each has a result once its work has ended.
    held: HashMap<Attempt, Option<Unacknowledged>>,
}

struct Unacknowledged {
    result: Post,
    last_sent: Option<Instant>,
}

impl Daemon {
    pub async fn run(mut self) -> Result<()> {
        let mut runs = Runs::default();
        loop {
            let Err(error) = self.connection(&mut runs).await;
            let why = format!("{error:#}");
            if error.downcast_ref().is_some_and(|error: &agenthub_sdk::Error| !error.is_transient()) {
                self.rebuffed(&why);
            }
            self.history.record(Step::Disconnected { daemon: self.name.clone(), why });
            sleep(Duration::from_millis(self.rng.random_range(20..400))).await;
        }
    }

    fn rebuffed(&self, how: &str) {
        self.history.record(Step::Rebuffed { how: format!("{}: {how}", self.name) });
    }

    async fn connection(&mut self, runs: &mut Runs) -> Result<Infallible> {
        let mut socket = timeout(LONGEST_SILENCE, self.connect(runs)).await.context("no welcome")??;
        let leaves_at = Instant::now() + Duration::from_millis(self.rng.random_range(1000..20_000));
        let (mut pings, mut last_heard) = (tokio::time::interval(PING), Instant::now());
        loop {
            tokio::select! {
                // What has arrived is read first, so that a stall of this program is no silence.
                biased;
                incoming = socket.receive() => {
                    last_heard = Instant::now();
                    if let Incoming::Frame(frame) = incoming? {
                        self.handle(frame, runs);
                    }
                }
                Some(ended) = runs.working.join_next() => {
                    let (attempt, result) = ended?;
                    runs.held.insert(attempt, Some(Unacknowledged { result, last_sent: None }));
                }
                _ = pings.tick() => {
                    ensure!(last_heard.elapsed() < LONGEST_SILENCE, "the gateway is silent");
                    ensure!(Instant::now() < leaves_at, "the laptop changed networks");
                    socket.ping().await?;
                }
            }
            self.send_results(&mut socket, runs).await?;
        }
    }

    async fn connect(&self, runs: &Runs) -> Result<DaemonSocket> {
        let mut socket = DaemonSocket::connect(&self.hub, &self.token).await?;
        let holding: Vec<_> = runs.held.keys().cloned().collect();
        let hello = Hello {
            abilities: [].into(),
            protocol: VERSION,
            agents: vec![self.agent.clone()],
            slots: SLOTS,
            running: holding.clone(),
        };
        socket.send(&DaemonFrame::Hello(hello)).await?;
        loop {
            match socket.receive().await? {
                Incoming::Frame(HubFrame::Welcome { .. }) => break,
                Incoming::Frame(frame) => self.rebuffed(&format!("before the welcome came {frame:?}")),
                Incoming::Heartbeat => {}
            }
        }
        self.history.record(Step::Connected { daemon: self.name.clone(), holding });
        Ok(socket)
    }

    fn handle(&mut self, frame: HubFrame, runs: &mut Runs) {
        match frame {
            HubFrame::Run(run) => self.take(&run, runs),
            HubFrame::Finished { run, attempt, accepted } => {
                let attempt = Attempt { run, attempt };
                if !accepted {
                    self.rebuffed(&format!("the finish of {attempt:?} was refused"));
                }
                runs.held.remove(&attempt);
            }
            HubFrame::Cancel(attempt) => self.rebuffed(&format!("{attempt:?} was cancelled")),
            _ => {}
        }
    }

    fn take(&mut self, run: &Assignment, runs: &mut Runs) {
        let attempt = Attempt { run: run.run.clone(), attempt: run.attempt };
        let is_new = runs.ever_offered.insert(attempt.clone());
        if is_new {
            runs.held.insert(attempt, None);
            let work = Work {
                daemon: self.name.clone(),
                client: RunClient::new(self.hub.clone(), run.token.clone()),
                history: self.history.clone(),
                rng: StdRng::from_rng(&mut self.rng),
            };
            runs.working.spawn(work.on(run.clone()));
        }
        // The comments of a large run are recorded once they are fetched.
        if !run.more {
            self.history.record(offered(&self.name, run));
        }
    }

    async fn send_results(&self, socket: &mut DaemonSocket, runs: &mut Runs) -> Result<()> {
        for (Attempt { run, attempt }, held) in &mut runs.held {
            let Some(Unacknowledged { result, last_sent }) = held else { continue };
            match last_sent {
                None => self.history.record(Step::Finished(result.clone())),
                Some(at) if at.elapsed() < REPEAT_FINISH => continue,
                Some(_) => {}
            }
            *last_sent = Some(Instant::now());
            let finish = Finish {
                text: Some(result.text.clone()),
                resume: Some(run.to_string()),
                ..Finish::new(run.clone(), *attempt, Outcome::Completed)
            };
            socket.send(&DaemonFrame::Finish(finish)).await?;
        }
        Ok(())
    }
}

fn offered(daemon: &str, run: &Assignment) -> Step {
    Step::Offered(Offer {
        daemon: daemon.to_owned(),
        attempt: Attempt { run: run.run.clone(), attempt: run.attempt },
        session: run.session.id.clone(),
        resume: run.session.resume.clone(),
        thread: run.thread.to_string(),
        comments: run.messages.iter().flatten().map(|comment| comment.text.clone()).collect(),
    })
}

/// An agent, which takes its time and posts a few actions. It goes on while the daemon is offline.
struct Work {
    daemon: String,
    client: RunClient,
    history: History,
    rng: StdRng,
}

impl Work {
    async fn on(mut self, run: Assignment) -> (Attempt, Post) {
        if let Err(error) = self.act(&run).await {
            self.history.record(Step::Rebuffed { how: format!("the agent of {}: {error:#}", run.run) });
        }
        let result = post(&run, "Done.".to_owned());
        (Attempt { run: run.run, attempt: run.attempt }, result)
    }

    async fn act(&mut self, run: &Assignment) -> Result<()> {
        if run.more {
            self.history.record(offered(&self.daemon, &self.client.fetch().await?));
        }
        for step in 0..self.rng.random_range(0..=2) {
            self.think().await;
            let text = format!("step_{step}");
            self.history.record(Step::Acted(post(run, text.clone())));
            let action =
                if self.rng.random() { Action::Reply { text } } else { Action::Status { value: text } };
            self.client.act(&action).await?;
        }
        self.think().await;
        Ok(())
    }

    async fn think(&mut self) {
        sleep(Duration::from_millis(self.rng.random_range(0..250))).await;
    }
}

fn post(run: &Assignment, text: String) -> Post {
    Post { thread: run.thread.to_string(), run: run.run.clone(), text }
}
