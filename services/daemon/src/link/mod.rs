//! The connection to the hub. It only carries frames, so losing it disturbs no run.

#[cfg(test)]
mod tests;
mod waking;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::VERSION;
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Abilities, DaemonFrame, Hello, HubFrame, close};
use agenthub_protocol::name::Name;
use agenthub_sdk::{DaemonSocket, Error as SdkError, Hub, Incoming};
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use crate::Error;
use crate::error::chain;
use crate::runs::Runs;
use crate::status::{Board, LinkState};

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Jitter adds up to as much again.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A connection that ends sooner than this does not reset the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// From dialling to `welcome`.
    pub connect: Duration,
    pub send: Duration,
    pub ping: Duration,
    /// How long the hub may be silent before the link counts as dead.
    pub silence: Duration,
    /// How long a `finish` waits for its `finished` before it is sent again.
    pub repeat: Duration,
    /// A leap of the clock past this counts as sleep.
    pub sleep: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let secs = Duration::from_secs;
        Self {
            connect: secs(10),
            send: secs(30),
            ping: secs(10),
            silence: secs(30),
            repeat: secs(3),
            sleep: secs(15),
        }
    }
}

pub struct Link {
    pub hub: Hub,
    pub token: Token,
    pub agents: BTreeMap<Name, Abilities>,
    pub slots: u32,
    pub timing: Timing,
    pub board: Arc<Board>,
    /// Whether the daemon ends when this link does, so that its service can start it again.
    pub is_alone: bool,
}

/// Why a connection ended, or never began.
#[derive(Debug, thiserror::Error)]
enum Lost {
    #[error(transparent)]
    Hub(#[from] SdkError),
    #[error("the hub did not answer in time")]
    Silent,
}

impl From<tokio::time::error::Elapsed> for Lost {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Silent
    }
}

impl Link {
    /// Connects and reconnects until the hub turns the daemon away for good.
    pub async fn serve(&self, runs: &mut Runs) -> Error {
        let mut reached_before = false;
        loop {
            tokio::select! {
                biased;
                () = waking::woke(self.timing.sleep) => {}
                error = self.stay_connected(runs, &mut reached_before) => return error,
            }
            info!("this machine has slept; dialling the hub again");
            self.board.set_link(LinkState::Connecting);
        }
    }

    async fn stay_connected(&self, runs: &mut Runs, reached_before: &mut bool) -> Error {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY)
            .with_max_delay(LONGEST_RETRY)
            .with_jitter()
            .without_max_times();
        let mut delays = backoff.build();
        let mut last_reason = String::new();
        loop {
            let lost = match self.connect(runs).await {
                Ok(socket) => {
                    *reached_before = true;
                    last_reason.clear();
                    let since = Instant::now();
                    let Err(lost) = self.carry_frames(socket, runs).await;
                    if since.elapsed() > STABLE_AFTER {
                        delays = backoff.build();
                    }
                    lost
                }
                Err(lost) => lost,
            };
            let reason = chain(&lost);
            if let Some(error) = final_error(lost, *reached_before || !self.is_alone) {
                return error;
            }
            // A night without a network is one line in the log.
            if reason != last_reason {
                warn!(reason, "no connection to the hub; trying again until it is back");
                self.board.set_link(LinkState::Offline { reason: reason.clone() });
                last_reason = reason;
            }
            sleep(delays.next().unwrap_or(LONGEST_RETRY)).await;
        }
    }

    async fn connect(&self, runs: &mut Runs) -> Result<DaemonSocket, Lost> {
        let handshake = async {
            let mut socket = DaemonSocket::connect(&self.hub, &self.token).await?;
            let agents = self.agents.keys().cloned().collect();
            let hello = Hello {
                protocol: VERSION,
                agents,
                slots: self.slots,
                running: runs.held(),
                abilities: self.agents.clone(),
            };
            socket.send(&DaemonFrame::Hello(hello)).await?;
            loop {
                match receive(&mut socket).await? {
                    Some(HubFrame::Welcome { agents, running }) => {
                        runs.connected(&running);
                        return Ok::<_, SdkError>((socket, agents));
                    }
                    Some(frame) => runs.handle(frame),
                    None => {}
                }
            }
        };
        let (socket, served) = timeout(self.timing.connect, handshake).await??;
        self.board.set_link(LinkState::Connected);
        info!(url = self.hub.url(), "connected to the hub");
        for agent in self.agents.keys().filter(|agent| !served.contains(agent)) {
            warn!(%agent, "the hub does not list this agent for this daemon; add it there to get its runs");
        }
        Ok(socket)
    }

    async fn carry_frames(&self, mut socket: DaemonSocket, runs: &mut Runs) -> Result<Infallible, Lost> {
        let Timing { send, ping, silence, repeat, .. } = self.timing;
        let mut heard = Instant::now();
        let mut pinged = Instant::now();
        loop {
            tokio::select! {
                // Reading comes first, so that a slow send is not mistaken for the hub's silence.
                biased;
                incoming = receive(&mut socket) => {
                    heard = Instant::now();
                    if let Some(frame) = incoming? {
                        runs.handle(frame);
                    }
                }
                () = sleep_until(heard + silence) => return Err(Lost::Silent),
                () = sleep_until(pinged + ping) => {
                    timeout(send, socket.ping()).await??;
                    pinged = Instant::now();
                }
                frame = runs.next_frame(repeat) => timeout(send, socket.send(&frame)).await??,
            }
        }
    }
}

/// `None` is a sign of life with nothing to act on.
async fn receive(socket: &mut DaemonSocket) -> Result<Option<HubFrame>, SdkError> {
    match socket.receive().await {
        Ok(Incoming::Frame(frame)) => Ok(Some(frame)),
        Ok(Incoming::Heartbeat) => Ok(None),
        // Reconnecting would only bring the same frame again. The error can quote it, so is not logged.
        Err(SdkError::Decode(_)) => {
            warn!("ignoring a frame from the hub that is not what the protocol says");
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// The error to stop with, where trying again cannot help.
fn final_error(lost: Lost, trusts_the_url: bool) -> Option<Error> {
    let Lost::Hub(error) = lost else { return None };
    match &error {
        SdkError::Closed { code: close::REPLACED, .. } => Some(Error::Replaced),
        SdkError::Closed { code: close::REVOKED, .. } => Some(Error::Unauthorized),
        SdkError::Refused(problem) if problem.status == 401 => Some(Error::Unauthorized),
        SdkError::Status(status) if *status == 401 => Some(Error::Unauthorized),
        SdkError::InvalidToken => Some(Error::NotADaemonToken),
        // A proxy or a captive portal is standing in for the hub.
        SdkError::Status(_) if trusts_the_url => None,
        _ if error.is_transient() => None,
        _ => Some(Error::TurnedAway(error)),
    }
}
