//! The hub role: it decides, commits, dispatches and runs timers.
//!
//! `service` turns gRPC calls into commands, `committer` commits them in groups, and `peers` passes
//! what follows to gateways and couriers.

mod committer;
mod peers;
mod sends;
mod service;
mod timers;

use std::sync::Arc;
use std::time::SystemTime;

use agenthub_domain::time::Millis;
use agenthub_store::Store;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::committer::{Commands, Committer};
use crate::peers::Peers;

pub struct Hub {
    store: Store,
    peers: Arc<Peers>,
    commands: Commands,
    committer: Committer,
}

impl Hub {
    /// Takes over a database that no other hub is using: what the previous process left connected
    /// or leased is let go at once, instead of when it times out.
    pub async fn take_over(store: Store) -> Result<Self, agenthub_store::Error> {
        let peers = Arc::new(Peers::default());
        let (commands, mut committer) = Committer::new(store.clone(), peers.clone());
        committer.disconnect(store.open_sockets().await?);
        store.expire_delivery_leases(now()).await?;
        Ok(Self { store, peers, commands, committer })
    }

    pub fn routes(&self) -> Routes {
        service::routes(self.store.clone(), self.commands.clone(), self.peers.clone())
    }

    /// Runs until `stop`, and commits what was queued before it.
    pub async fn run(self, stop: CancellationToken) {
        let timers = stop.run_until_cancelled(timers::run(self.store, self.commands));
        tokio::join!(self.committer.run(&stop), timers);
    }
}

fn now() -> Millis {
    SystemTime::now().into()
}
