//! What a daemon is doing for one instance, kept in a file that `agenthub daemon status` reads.
//!
//! A killed daemon leaves its file behind, so its lock says whether the file is current.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agenthub_protocol::frame::{Assignment, Attempt};
use agenthub_protocol::id::RunId;
use agenthub_protocol::json;
use agenthub_protocol::name::{Key, Name};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::debug;

use crate::{Error, Instance, journal, state};

const FILE: &str = "status.json";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum LinkState {
    #[default]
    Stopped,
    Connecting,
    Connected,
    /// The daemon keeps trying.
    Offline {
        reason: String,
    },
    /// The daemon has given up.
    Refused {
        reason: String,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// Present while a daemon runs.
    pub pid: Option<u32>,
    pub link: LinkState,
    pub since: Option<Timestamp>,
    pub runs: Vec<RunStatus>,
    /// Results on disk that no hub has acknowledged.
    pub undelivered: Vec<Attempt>,
}

/// A run that works, or waits for a slot.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunStatus {
    pub run: RunId,
    pub attempt: u32,
    pub agent: Name,
    pub platform: Name,
    pub thread: Key,
    pub since: Timestamp,
}

impl Instance {
    /// Reads files only, so it works with or without a daemon, and disturbs none.
    pub fn status(&self) -> Result<Status, Error> {
        let dir = state::daemon_dir(&self.state_dir, &self.token);
        let saved = fs::read(dir.join(FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut status: Status = saved.unwrap_or_default();
        if !is_locked(&dir).map_err(Error::state(&dir))? {
            status = match status.link {
                link @ LinkState::Refused { .. } => Status { link, since: status.since, ..Status::default() },
                _ => Status::default(),
            };
        }
        status.undelivered = journal::undelivered(&dir)?;
        Ok(status)
    }
}

fn is_locked(dir: &Path) -> io::Result<bool> {
    match File::open(dir.join("lock")).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error),
    }
}

/// The writing side.
pub struct Board {
    file: PathBuf,
    status: Mutex<Status>,
}

impl Board {
    /// `dir` is the daemon's own, which only its user can enter.
    pub fn new(dir: &Path) -> Arc<Self> {
        let status = Status { pid: Some(std::process::id()), ..Status::default() };
        let board = Self { file: dir.join(FILE), status: Mutex::new(status) };
        board.set_link(LinkState::Connecting);
        Arc::new(board)
    }

    pub fn set_link(&self, link: LinkState) {
        self.change(|status| (status.link, status.since) = (link, Some(Timestamp::now())));
    }

    /// Lists a run for as long as `work` takes.
    pub async fn listing<T>(&self, run: RunStatus, work: impl Future<Output = T>) -> T {
        let (id, attempt) = (run.run.clone(), run.attempt);
        self.change(|status| status.runs.push(run));
        let output = work.await;
        self.change(|status| status.runs.retain(|run| (&run.run, run.attempt) != (&id, attempt)));
        output
    }

    /// Atomic but not synced: it is on the way to every run's start, and worthless after a crash.
    fn change(&self, change: impl FnOnce(&mut Status)) {
        let mut status = self.status.lock();
        change(&mut status);
        let new = self.file.with_extension("new");
        if let Err(error) =
            fs::write(&new, json::encode(&*status)).and_then(|()| fs::rename(&new, &self.file))
        {
            debug!(%error, "cannot save the status");
        }
    }
}

impl From<&Assignment> for RunStatus {
    fn from(assignment: &Assignment) -> Self {
        Self {
            run: assignment.run.clone(),
            attempt: assignment.attempt,
            agent: assignment.agent.clone(),
            platform: assignment.platform.clone(),
            thread: assignment.thread.clone(),
            since: Timestamp::now(),
        }
    }
}
