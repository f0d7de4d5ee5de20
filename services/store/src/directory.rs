//! Finds instances by name, for callers who have not yet shown a credential.
//!
//! Every answer is fresh, so a revocation needs no cache to expire. What protects the database is
//! that lookups share one query at a time, and that a run of bad ones slows those queries down: a
//! flood of unknown names or keys costs at most 20 queries a second, and no good caller is refused.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use agenthub_domain::record::InstanceId;
use agenthub_domain::rules::Instance;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::tenancy::InstanceState;
use quick_cache::sync::Cache;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::Store;
use crate::instances::Which;

const WAITING: usize = 8192;
const PER_QUERY: usize = 2048;
const CACHED_NAMES: usize = 100_000;
/// Each bad lookup owes this much rest, and the first twenty are on credit.
const REST: Duration = Duration::from_millis(50);
const CREDIT: Duration = Duration::from_secs(1);

type Lookup = (String, oneshot::Sender<Option<(InstanceId, Instance)>>);

#[derive(Clone)]
pub struct Directory {
    lookups: mpsc::Sender<Lookup>,
    failures: Arc<AtomicU32>,
    /// A name is never reused, so these cannot go stale.
    ids: Arc<Cache<String, InstanceId>>,
}

impl Directory {
    /// Starts a task that ends when the last clone is dropped.
    pub fn new(store: Store) -> Self {
        let (lookups, waiting) = mpsc::channel(WAITING);
        let failures = Arc::new(AtomicU32::new(0));
        tokio::spawn(serve(store, waiting, failures.clone()));
        Self { lookups, failures, ids: Arc::new(Cache::new(CACHED_NAMES)) }
    }

    /// Lets `credential` find the caller in an instance as it is now, whatever its state.
    pub async fn identify<T>(
        &self,
        name: &str,
        credential: impl FnOnce(&Instance) -> Result<T, Problem>,
    ) -> Result<(InstanceId, T), Problem> {
        let (id, instance) = self.find(name).await?;
        // A request that is passed on to another hub is no sign of a flood.
        let count = |problem: &Problem| _ = problem.forward_to.is_none().then(|| self.count_failure());
        credential(&instance).map(|caller| (id, caller)).inspect_err(count)
    }

    /// The same for a platform, a daemon or a watcher, who need the instance to be active and here.
    ///
    /// One that has moved is asked for first: the credential may be one that only the new hub knows.
    pub async fn admit<T>(
        &self,
        name: &str,
        credential: impl FnOnce(&Instance) -> Result<T, Problem>,
    ) -> Result<(InstanceId, T), Problem> {
        let admit = |it: &Instance| {
            it.standing.check_open(crate::now())?;
            credential(it).and_then(|caller| it.standing.check_active().map(|()| caller))
        };
        self.identify(name, admit).await
    }

    /// Only the id, for a caller whose credential and instance the commit will check.
    pub async fn id(&self, name: &str) -> Result<InstanceId, Problem> {
        self.ids.get_or_insert_async(name, async { Ok(self.find(name).await?.0) }).await
    }

    async fn find(&self, name: &str) -> Result<(InstanceId, Instance), Problem> {
        let (reply, answer) = oneshot::channel();
        self.lookups.try_send((name.to_owned(), reply)).map_err(|_| Problem::unavailable())?;
        let found = answer.await.map_err(|_| Problem::unavailable())?;
        let found = found.filter(|(_, instance)| instance.standing.state != InstanceState::Deleted);
        found.ok_or_else(Problem::no_instance).inspect_err(|_| self.count_failure())
    }

    fn count_failure(&self) {
        self.failures.fetch_add(1, Ordering::Relaxed);
    }
}

async fn serve(store: Store, mut waiting: mpsc::Receiver<Lookup>, failures: Arc<AtomicU32>) {
    let mut lookups = Vec::new();
    let mut owed_until = Instant::now();
    while waiting.recv_many(&mut lookups, PER_QUERY).await > 0 {
        let now = Instant::now();
        owed_until = (owed_until.max(now) + REST * failures.swap(0, Ordering::Relaxed)).min(now + 2 * CREDIT);
        if owed_until > now + CREDIT {
            sleep(REST).await;
            lookups.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(PER_QUERY));
        }
        let names = Vec::from_iter(lookups.iter().map(|(name, _)| name.as_str()).collect::<HashSet<_>>());
        let query = async { store.find(&mut store.db.reader().await?, Which::Names(&names)).await };
        match query.await {
            Ok(found) => {
                let found: HashMap<_, _> =
                    found.into_iter().map(|it| (it.name, (it.id, it.instance))).collect();
                for (name, reply) in lookups.drain(..) {
                    let _ = reply.send(found.get(&name).cloned());
                }
            }
            Err(error) => {
                tracing::error!(%error, "cannot look instances up");
                lookups.clear();
            }
        }
    }
}
