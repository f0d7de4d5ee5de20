//! The tasks that play platforms and daemons. The first one to fail ends the program.

use anyhow::Result;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

#[derive(Clone)]
pub struct Parties {
    failures: mpsc::Sender<anyhow::Error>,
    dismissed: CancellationToken,
}

impl Parties {
    pub fn new() -> (Self, mpsc::Receiver<anyhow::Error>) {
        let (failures, first_failure) = mpsc::channel(1);
        (Self { failures, dismissed: CancellationToken::new() }, first_failure)
    }

    /// A group whose tasks end when the guard is dropped.
    pub fn group(&self) -> (Self, DropGuard) {
        let dismissed = self.dismissed.child_token();
        (Self { failures: self.failures.clone(), dismissed: dismissed.clone() }, dismissed.drop_guard())
    }

    pub fn fail(&self, error: anyhow::Error) {
        if !self.dismissed.is_cancelled() {
            let _ = self.failures.try_send(error);
        }
    }

    pub fn spawn(&self, party: impl Future<Output = Result<()>> + Send + 'static) {
        let group = self.clone();
        tokio::spawn(async move {
            if let Some(Err(error)) = group.dismissed.run_until_cancelled(party).await {
                group.fail(error);
            }
        });
    }
}
