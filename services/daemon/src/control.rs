//! How a working attempt and the rest of the daemon reach each other.

use std::time::Duration;

use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::Activity;
use agenthub_sdk::{Hub, RunClient};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::error::Halt;

/// How long a shutdown waits for a commit.
const GRACE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Control {
    /// The instance that the run came from.
    pub hub: Hub,
    pub cancel: CancellationToken,
    pub shutdown: CancellationToken,
    pub token: watch::Receiver<Token>,
    pub activities: mpsc::Sender<Activity>,
}

impl Control {
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Halt> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Halt::Stopped),
            () = self.shutdown.cancelled() => Err(Halt::Stopped),
            output = work => Ok(output),
        }
    }

    /// With the run's latest token.
    pub fn client(&self) -> RunClient {
        RunClient::new(self.hub.clone(), self.token.borrow().clone())
    }
}

/// For committing a run's work, which a shutdown lets finish unless that takes long. The next start
/// commits what is left.
pub async fn within_grace<T>(shutdown: &CancellationToken, work: impl Future<Output = T>) -> Result<T, Halt> {
    let overdue = async {
        shutdown.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        output = work => Ok(output),
        () = overdue => Err(Halt::Stopped),
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_shutdown_cuts_long_work_short() {
        let shutdown = CancellationToken::new();
        assert!(within_grace(&shutdown, sleep(GRACE * 2)).await.is_ok());
        shutdown.cancel();
        assert!(within_grace(&shutdown, sleep(GRACE / 2)).await.is_ok());
        assert!(within_grace(&shutdown, sleep(GRACE * 2)).await.is_err());
    }
}
