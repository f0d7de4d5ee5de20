//! A daemon that outlives its connection, as the real one does: it dials again with the same backoff,
//! and keeps each run until the hub has acknowledged its result.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::frame::{Attempt, DaemonFrame, Finish, HubFrame};
use agenthub_sdk::{DaemonSocket, Error, Hub, Incoming};
use anyhow::{Context, Result, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::daemon::{self, Login};
use super::each;
use super::scene::Scene;
use crate::endpoint::Endpoint;
use crate::parties::Parties;

// As in `services/daemon/src/link/mod.rs`.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const CONNECT: Duration = Duration::from_secs(10);
const REPEAT: Duration = Duration::from_secs(3);

/// A daemon is welcome again.
pub struct Return {
    pub daemon: usize,
    pub at: std::time::Instant,
    pub dials: usize,
    pub runs_held: usize,
}

struct Roamer {
    number: usize,
    scene: Arc<Scene>,
    login: Login,
    fallback: Hub,
    work_time: Duration,
    returns: mpsc::UnboundedSender<Return>,
}

/// Connects each daemon at the first of its gateways. Whenever it loses a connection, it dials the second.
pub async fn start(
    parties: &Parties,
    scene: &Arc<Scene>,
    daemons: impl Iterator<Item = (Login, [&Endpoint; 2])>,
    work_time: Duration,
) -> Result<mpsc::UnboundedReceiver<Return>> {
    let (returns, returned) = mpsc::unbounded_channel();
    each(daemons.enumerate(), async |(number, (login, [first, second]))| {
        let (socket, fallback) = (login.enter(first).await?, second.reach(&login.instance)?);
        let (scene, returns) = (Arc::clone(scene), returns.clone());
        parties.spawn(Roamer { number, scene, login, fallback, work_time, returns }.serve(socket));
        Ok(())
    })
    .await?;
    Ok(returned)
}

/// Each result, and when to send it next.
type Held = HashMap<Attempt, (Instant, Finish)>;

impl Roamer {
    async fn serve(self, mut socket: DaemonSocket) -> Result<()> {
        let mut held = Held::new();
        loop {
            let Err(lost) = self.relay(socket, &mut held).await;
            if !lost.downcast_ref().is_some_and(Error::is_transient) {
                return Err(lost);
            }
            socket = self.redial(&held).await.context("a daemon was turned away")?;
        }
    }

    async fn redial(&self, held: &Held) -> Result<DaemonSocket> {
        let backoff = ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(LONGEST_RETRY);
        let (mut delays, mut dials) = (backoff.with_jitter().without_max_times().build(), 0);
        loop {
            sleep(delays.next().unwrap_or(LONGEST_RETRY)).await;
            dials += 1;
            match timeout(CONNECT, self.login.connect(&self.fallback, held.keys().cloned().collect())).await {
                Ok(Ok(socket)) => {
                    let _ = self.returns.send(Return {
                        daemon: self.number,
                        at: Instant::now().into(),
                        dials,
                        runs_held: held.len(),
                    });
                    return Ok(socket);
                }
                Ok(Err(error)) if !error.is_transient() => return Err(error.into()),
                _ => {}
            }
        }
    }

    async fn relay(&self, mut socket: DaemonSocket, held: &mut Held) -> Result<Infallible> {
        loop {
            let next = held.values_mut().min_by_key(|(due, _)| *due);
            tokio::select! {
                incoming = socket.receive() => self.take(incoming?, held).await?,
                Some(finish) = when_due(next) => socket.send(&DaemonFrame::Finish(finish)).await?,
            }
        }
    }

    async fn take(&self, incoming: Incoming, held: &mut Held) -> Result<()> {
        match incoming {
            Incoming::Frame(HubFrame::Run(run)) => {
                let attempt = Attempt { run: run.run.clone(), attempt: run.attempt };
                if let Entry::Vacant(new) = held.entry(attempt) {
                    let finish = daemon::work(&self.scene, &self.login.instance, *run).await?;
                    new.insert((Instant::now() + self.work_time, finish));
                }
            }
            Incoming::Frame(HubFrame::Finished { run, attempt, accepted }) => {
                ensure!(accepted, "the hub refused the finish of {run}");
                held.remove(&Attempt { run, attempt });
            }
            _ => {}
        }
        Ok(())
    }
}

async fn when_due(result: Option<&mut (Instant, Finish)>) -> Option<Finish> {
    let (due, finish) = result?;
    sleep_until(*due).await;
    *due = Instant::now() + REPEAT;
    Some(finish.clone())
}
