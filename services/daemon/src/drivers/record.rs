//! A session's conversation, on disk, so that it outlives a crash.
//!
//! Only a handle from this file is ever resumed. The hub's could name any conversation on the machine,
//! the owner's own included, so it tells us no more than that the session has had one.

use std::path::PathBuf;

use agenthub_protocol::id::RunId;
use serde::{Deserialize, Serialize};

use super::Turn;
use super::trouble::{Fault, Trouble};
use crate::state;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The CLI and the access level. No other may use the handle.
    holder: String,
    pub handle: Option<String>,
    /// The latest run, and whether any of its attempts has used a tool.
    run: RunId,
    pub used_tools: bool,
    pub has_earlier_runs: bool,
    /// The conversation lacks those runs, and no answer has said so yet.
    pub is_loss_untold: bool,
}

impl Record {
    pub async fn load(turn: &Turn<'_>) -> Self {
        let stored = tokio::fs::read(path(turn)).await.ok();
        let stored = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let config = turn.config();
        let holder = format!("{:?} {:?} {:?}", config.driver, config.preset, turn.approvals.access);
        Self::continuing(stored, holder, &turn.assignment.run, turn.assignment.session.resume.is_some())
    }

    fn continuing(stored: Option<Self>, holder: String, run: &RunId, hub_has_handle: bool) -> Self {
        let this_run = stored.as_ref().filter(|stored| stored.run == *run);
        Self {
            handle: stored.as_ref().filter(|it| it.holder == holder).and_then(|it| it.handle.clone()),
            holder,
            run: run.clone(),
            used_tools: this_run.is_some_and(|it| it.used_tools),
            has_earlier_runs: this_run.map_or(stored.is_some() || hub_has_handle, |it| it.has_earlier_runs),
            is_loss_untold: stored.is_some_and(|it| it.is_loss_untold),
        }
    }

    pub async fn save(&self, turn: &Turn<'_>) -> Result<(), Trouble> {
        let save = async { state::write_durably(path(turn), serde_json::to_vec(self)?).await };
        save.await.map_err(|error| {
            tracing::error!(%error, "cannot record the session's conversation");
            Fault::Disk.saying("")
        })
    }
}

fn path(turn: &Turn<'_>) -> PathBuf {
    turn.launcher.session.dir.join("conversation.json")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_is_its_holders_and_used_tools_are_their_runs() {
        let (first, second): (RunId, RunId) = ("run_1".parse().unwrap(), "run_2".parse().unwrap());
        let new = Record::continuing(None, "claude".into(), &first, false);
        let stored = Record { handle: Some("h".into()), used_tools: true, ..new };
        for (stored, holder, run, expected) in [
            (Some(&stored), "claude", &first, (true, true, false)),
            (Some(&stored), "claude", &second, (true, false, true)),
            (Some(&stored), "codex", &first, (false, true, false)),
            (Some(&stored), "codex", &second, (false, false, true)),
            (None, "claude", &second, (false, false, true)),
        ] {
            let it = Record::continuing(stored.cloned(), holder.into(), run, true);
            assert_eq!((it.handle.is_some(), it.used_tools, it.has_earlier_runs), expected, "{holder} {run}");
        }
    }
}
