//! A provider's background work: erasure, retention and the billing webhook.
//!
//! Every replica runs all of it, and the database's locks keep them apart. While nothing is due it
//! costs four indexed queries a second, whatever the number of instances.

mod billing;

use std::sync::Arc;
use std::time::Duration;

use agenthub_domain::record::InstanceId;
use agenthub_store::{Error, Store};
use tokio::time::sleep;

pub use self::billing::Billing;
use crate::now;
use crate::peers::Peers;

const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// An instance's commits wait while a batch holds its lock, so batches are small and spaced.
const BATCH_ROWS: usize = 200;
const BATCH_INTERVAL: Duration = Duration::from_millis(5);
const INSTANCES_A_ROUND: usize = 64;

pub(crate) async fn run(store: Store, peers: Arc<Peers>, billing: Option<Billing>) {
    let announcing = async {
        if let Some(billing) = &billing {
            repeat("announce to billing", || billing.announce_next(&store, &peers)).await;
        }
    };
    tokio::join!(repeat("erase", || erase(&store)), repeat("prune", || prune(&store)), announcing);
}

/// A round says whether it did anything, in which case there may be more.
async fn repeat<Round: Future<Output = Result<bool, Error>>>(job: &str, round: impl Fn() -> Round) {
    loop {
        match round().await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => tracing::warn!(%error, job, "housekeeping failed"),
        }
        sleep(IDLE_INTERVAL).await;
    }
}

async fn erase(store: &Store) -> Result<bool, Error> {
    let due = store.instances_to_erase(now(), INSTANCES_A_ROUND).await?;
    Ok(one_batch_each(due, |id| store.erase_some(id, now(), BATCH_ROWS)).await)
}

async fn prune(store: &Store) -> Result<bool, Error> {
    let rescheduled = store.reschedule_pruning(now(), INSTANCES_A_ROUND).await?;
    let due = store.instances_to_prune(now(), INSTANCES_A_ROUND).await?;
    Ok(one_batch_each(due, |id| store.prune_some(id, now(), BATCH_ROWS)).await || rescheduled)
}

/// An instance that fails does not hold up the others. Says whether any succeeded.
async fn one_batch_each<Batch: Future<Output = Result<(), Error>>>(
    instances: Vec<InstanceId>,
    batch: impl Fn(InstanceId) -> Batch,
) -> bool {
    let mut progressed = false;
    for instance in instances {
        match batch(instance).await {
            Ok(()) => progressed = true,
            Err(error) => tracing::warn!(%error, instance = instance.0, "cannot erase or prune an instance"),
        }
        sleep(BATCH_INTERVAL).await;
    }
    progressed
}
