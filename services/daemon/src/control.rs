//! How a working attempt and the rest of the daemon reach each other.

use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::Activity;
use agenthub_sdk::{Hub, RunClient};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::error::Halt;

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
