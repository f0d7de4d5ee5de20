//! What the simulated platforms and daemons share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use agenthub_protocol::callback::{Callback, CallbackBody, Reply};
use anyhow::{Result, bail, ensure};

use super::history::History;
use super::workload::Workload;

pub struct Scene {
    pub workload: Workload,
    history: Mutex<History>,
}

impl Scene {
    pub fn new(workload: Workload) -> Self {
        Self { workload, history: Mutex::default() }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the cycles that a callback answers.
    pub fn record(&self, callback: &Callback) -> Result<()> {
        let (CallbackBody::Reply(Reply { text, notice: None, .. }), Some(run)) =
            (&callback.body, &callback.run)
        else {
            bail!("expected an agent's reply, got {callback:?}");
        };
        for number in self.workload.cycles_of_reply(text)? {
            let thread = self.workload.thread(number);
            ensure!(callback.thread.as_str() == thread, "a reply for {thread} came to {}", callback.thread);
            self.history().answered(number, run.clone(), callback.id.clone());
        }
        Ok(())
    }
}
