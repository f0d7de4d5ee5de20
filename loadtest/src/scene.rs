//! What the simulated platforms and daemons share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use tokio::sync::mpsc;

use crate::history::History;
use crate::workload::Workload;

pub struct Scene {
    pub workload: Workload,
    history: Mutex<History>,
    failures: mpsc::Sender<anyhow::Error>,
}

impl Scene {
    /// The receiver gets the first error of any party, which ends the measurement.
    pub fn new(workload: Workload) -> (Arc<Self>, mpsc::Receiver<anyhow::Error>) {
        let (failures, first_failure) = mpsc::channel(1);
        (Arc::new(Self { workload, history: Mutex::default(), failures }), first_failure)
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn fail(&self, error: anyhow::Error) {
        let _ = self.failures.try_send(error);
    }

    /// Runs a party until the program ends.
    pub fn spawn(self: &Arc<Self>, party: impl Future<Output = Result<()>> + Send + 'static) {
        let scene = Arc::clone(self);
        tokio::spawn(async move { party.await.unwrap_or_else(|error| scene.fail(error)) });
    }
}
