//! The hub role: it decides, commits, dispatches and runs timers.
//!
//! `service` turns gRPC calls into commands, `committer` commits them in groups, and `dispatcher`
//! and `peers` carry out what follows.

mod ag_ui;
mod backlog;
mod committer;
mod dispatcher;
mod housekeeping;
mod liveness;
mod peers;
mod sends;
mod service;
mod timers;
mod watchers;

use std::sync::Arc;
use std::time::Duration;

use agenthub_bus::{Routes, RunQueue};
use agenthub_store::{Directory, Store, now};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::committer::Committer;
use crate::dispatcher::Dispatcher;
pub use crate::housekeeping::Billing;
use crate::peers::Peers;
use crate::service::Service;
use crate::watchers::Watchers;

/// Between telling the other roles that we are leaving and the last commit.
const TIME_TO_MOVE_ON: Duration = Duration::from_secs(1);

/// What a hub has when it is one of several.
pub struct Cluster {
    pub queue: Option<RunQueue>,
    pub routes: Routes,
    pub billing: Option<Billing>,
}

pub struct Hub {
    service: Service,
    committer: Committer,
    dispatcher: Dispatcher,
    billing: Option<Billing>,
}

impl Hub {
    /// Takes over a database that no other hub is using: what the previous process left connected
    /// or leased is let go at once, instead of when it times out.
    pub async fn alone(store: Store) -> Result<Self, agenthub_store::Error> {
        let mut hub = Self::new(
            store.clone(),
            Cluster { queue: None, routes: Routes::new(None), billing: None },
            false,
        );
        hub.committer.start_with(store.open_sockets(None).await?.into_iter().map(liveness::disconnection));
        store.expire_delivery_leases(now()).await?;
        store.release_holds(None).await?;
        Ok(hub)
    }

    pub fn in_cluster(store: Store, cluster: Cluster) -> Self {
        Self::new(store, cluster, true)
    }

    fn new(store: Store, cluster: Cluster, is_replica: bool) -> Self {
        let peers = Arc::new(Peers::default());
        let (orders, dispatcher) =
            Dispatcher::new(store.clone(), peers.clone(), cluster.queue, cluster.routes);
        let watchers = Arc::new(Watchers::default());
        let (commands, committer) = Committer::new(store.writer(), peers.clone(), orders, watchers.clone());
        let (wants_work, stopped) = (watch::Sender::new(true), CancellationToken::new());
        let directory = Directory::new(store.clone());
        let service = Service::new(service::Parts {
            store,
            directory,
            commands,
            peers,
            watchers,
            is_replica,
            wants_work,
            stopped,
        });
        Self { service, committer, dispatcher, billing: cluster.billing }
    }

    pub fn routes(&self) -> tonic::service::Routes {
        self.service.routes()
    }

    /// What gRPC health reports.
    pub fn wants_work(&self) -> watch::Receiver<bool> {
        self.service.wants_work.subscribe()
    }

    /// Runs until `shutdown`, and commits what was queued before it.
    pub async fn run(self, shutdown: CancellationToken) {
        let service::Parts { store, commands, peers, is_replica, wants_work, stopped, .. } = &*self.service;
        let background = shutdown.run_until_cancelled(async {
            let liveness = async {
                if *is_replica {
                    tokio::join!(
                        liveness::watch_gateways(store, commands, peers),
                        liveness::watch_database(store, wants_work)
                    );
                }
            };
            tokio::join!(
                timers::run(store, commands),
                housekeeping::run(store.clone(), peers.clone(), self.billing),
                liveness
            )
        });
        let last_call = CancellationToken::new();
        let leave = async {
            background.await;
            wants_work.send_replace(false);
            if *is_replica {
                tokio::time::sleep(TIME_TO_MOVE_ON).await;
            }
            last_call.cancel();
            Ok(())
        };
        // Tasks of their own, so that they can use another core than the timers and each other.
        let committer = tokio::spawn(self.committer.run(last_call.clone()));
        let dispatcher = tokio::spawn(self.dispatcher.run(wants_work.subscribe(), shutdown.clone()));
        if let Err(died) = tokio::try_join!(leave, committer, dispatcher) {
            std::panic::resume_unwind(died.into_panic());
        }
        stopped.cancel();
    }
}
