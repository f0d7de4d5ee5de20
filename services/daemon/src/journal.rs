//! Results on disk, from before their `finish` is sent until the hub acknowledges it.
//!
//! Each is filed under the token that the daemon had. A result under another token is *inherited*:
//! either this daemon's token was rotated, or the result is another daemon's. Only the hub knows
//! which, so an inherited result is neither sent nor removed until a `welcome` claims its run.

use std::fs;
use std::path::{Path, PathBuf};

use agenthub_protocol::frame::{Attempt, Finish};
use agenthub_protocol::json;
use tracing::{error, warn};

use crate::Error;
use crate::state::{self, State};

const RESULTS: &str = "results";

pub struct Journal {
    own: PathBuf,
    daemons: PathBuf,
}

pub struct Entry {
    pub finish: Finish,
    pub inherited: bool,
    path: PathBuf,
}

impl Journal {
    pub fn new(state: &State) -> Self {
        Self { own: state.own_dir().join(RESULTS), daemons: state.daemons_dir() }
    }

    /// A result that cannot be stored is still worth sending, so a full disk is only logged.
    pub async fn record(&self, finish: Finish) -> Entry {
        let path = self.own.join(format!("{}.{}.json", finish.run, finish.attempt));
        if let Err(error) = state::write_durably(path.clone(), json::encode(&finish)).await {
            error!(%error, ?path, "cannot store the result; it is kept in memory only");
        }
        Entry { finish, inherited: false, path }
    }

    /// Every stored result, earlier attempts first.
    pub fn load(&self) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        for daemon in state::list(&self.daemons).map_err(Error::state(&self.daemons))? {
            let dir = daemon.join(RESULTS);
            let files = state::list(&dir).map_err(Error::state(&dir))?;
            for path in files.into_iter().filter(|path| path.extension().is_some_and(|ext| ext == "json")) {
                match read(&path) {
                    Ok(finish) => entries.push(Entry { finish, inherited: dir != self.own, path }),
                    Err(error) => warn!(%error, ?path, "skipping an unreadable result; its run starts again"),
                }
            }
        }
        entries.sort_by_key(|entry| entry.finish.attempt);
        Ok(entries)
    }
}

/// The attempts whose results a daemon with the directory `own_dir` would find.
pub fn undelivered(own_dir: &Path) -> Result<Vec<Attempt>, Error> {
    let journal = Journal { own: own_dir.join(RESULTS), daemons: own_dir.with_file_name("") };
    let attempt = |Entry { finish, .. }| Attempt { run: finish.run, attempt: finish.attempt };
    Ok(journal.load()?.into_iter().map(attempt).collect())
}

fn read(path: &Path) -> std::io::Result<Finish> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

impl Entry {
    /// Lets go of a result that the hub has accepted, or has no use for.
    pub fn settle(self) {
        if !self.inherited
            && let Err(error) = state::remove_if_present(&self.path)
        {
            warn!(%error, path = ?self.path, "cannot remove a settled result");
        }
    }
}
