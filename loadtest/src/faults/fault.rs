//! The faults. Each is over, as far as its cause goes, when `inflict` returns.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rustix::process::Signal;
use tokio::time::sleep;

use super::relay::State;
use super::stage::{Path, Stage};
use crate::cluster::{Role, poll};

const ROLES: [Role; 5] = [Role::Ingress, Role::Gateway, Role::Hub, Role::Courier, Role::Control];
const ANSWERS_LOST: u32 = 8;
/// Postgres's CommandComplete message for a COMMIT.
const COMMITTED: &[u8] = b"C\0\0\0\x0bCOMMIT\0";
const ACCEPTED: &[u8] = b"HTTP/1.1 202";
const DELIVERED: &[u8] = b"HTTP/1.1 200";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// SIGKILL for one replica.
    Kill(Role),
    /// SIGSTOP for one replica, and later SIGCONT.
    Pause(Role),
    /// SIGTERM for one replica.
    Drain(Role),
    RestartPostgres,
    /// Kills every replica, and removes its data.
    Wipe(Role),
    Cut(Path),
    /// Loses the answers to writes that succeeded.
    LoseAnswers(Path),
}

impl Fault {
    pub fn all() -> Vec<Self> {
        let cut = [Path::Postgres, Path::Nats, Path::Redis, Path::Hub, Path::Daemons];
        let written_to = [Path::Postgres, Path::Events, Path::Daemons, Path::Callbacks];
        [
            &ROLES.map(Self::Kill)[..],
            &ROLES.map(Self::Pause),
            &[Role::Gateway, Role::Hub].map(Self::Drain),
            &[Self::RestartPostgres, Self::Wipe(Role::Nats), Self::Wipe(Role::Redis), Self::Kill(Role::Nats)],
            &cut.map(Self::Cut),
            &written_to.map(Self::LoseAnswers),
        ]
        .concat()
    }

    /// A pause or a cut lasts for `span`. Returns what the seed chose, for the report.
    pub async fn inflict(self, stage: &Stage, span: Duration, rng: &mut StdRng) -> Result<String> {
        let cluster = &stage.cluster;
        // A dead process is noticed at once, so keeping it down for long shows nothing more.
        let downtime = span / 4;
        let mut one_of = |role| stage.replicas(role).choose(rng).copied().context("the cluster lacks a role");
        match self {
            Self::Kill(role) => restart(stage, one_of(role)?, Signal::KILL, downtime).await,
            Self::Drain(role) => restart(stage, one_of(role)?, Signal::TERM, Duration::ZERO).await,
            Self::Pause(role) => {
                let process = cluster.process(one_of(role)?).await?;
                process.signal(Signal::STOP)?;
                sleep(span).await;
                process.signal(Signal::CONT)?;
                Ok(process.name)
            }
            Self::RestartPostgres => {
                let (signal, how) =
                    if rng.random() { (Signal::QUIT, "crash") } else { (Signal::INT, "shutdown") };
                restart(stage, "postgres", signal, downtime).await?;
                Ok(how.to_owned())
            }
            Self::Wipe(role) => {
                let replicas = stage.replicas(role);
                for name in &replicas {
                    // Redis has no data folder: it saves nothing.
                    cluster
                        .take_down(name, Signal::KILL)
                        .await?
                        .data
                        .map(std::fs::remove_dir_all)
                        .transpose()?;
                }
                sleep(downtime).await;
                for name in &replicas {
                    cluster.restart(name).await?;
                }
                Ok(replicas.join(" "))
            }
            Self::Cut(path) => {
                let state = if rng.random() { State::Broken } else { State::Silent };
                stage.link(path).set(state);
                sleep(span).await;
                stage.link(path).set(State::Open);
                Ok(state.to_string())
            }
            Self::LoseAnswers(path) => {
                let (link, marker) = match path {
                    Path::Postgres => (stage.link(path), COMMITTED),
                    Path::Callbacks => (stage.link(path), DELIVERED),
                    _ => (stage.link(path), ACCEPTED),
                };
                link.lose_answers(marker, ANSWERS_LOST);
                poll("answers to lose", || Ok((link.answers_left_to_lose() == 0).then_some(()))).await?;
                Ok(format!("{ANSWERS_LOST} answers"))
            }
        }
    }
}

async fn restart(stage: &Stage, name: &str, signal: Signal, downtime: Duration) -> Result<String> {
    stage.cluster.take_down(name, signal).await?;
    sleep(downtime).await;
    stage.cluster.restart(name).await?;
    Ok(name.to_owned())
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kill(role) => write!(f, "kill-{role}"),
            Self::Pause(role) => write!(f, "pause-{role}"),
            Self::Drain(role) => write!(f, "drain-{role}"),
            Self::RestartPostgres => write!(f, "restart-postgres"),
            Self::Wipe(role) => write!(f, "wipe-{role}"),
            Self::Cut(path) => write!(f, "cut-{path}"),
            Self::LoseAnswers(path) => write!(f, "lose-answers-{path}"),
        }
    }
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::all().into_iter().find(|fault| fault.to_string() == text).ok_or_else(|| {
            let names: Vec<_> = Self::all().iter().map(Self::to_string).collect();
            format!("expected one of {}", names.join(", "))
        })
    }
}
