//! Which gateway holds each daemon's socket.
//!
//! A gateway remembers its own routes, and writes them again before they expire and whenever Redis may have
//! lost them. Those of a dead gateway expire.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use redis::Script;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{Redis, Unavailable};

const LIFETIME: Duration = Duration::from_secs(180);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(60);
/// Redis serves nobody else while a script runs.
const ROUTES_PER_CALL: usize = 256;
/// Deletions that an outage held up. Any more are left to expire.
const MAX_CLOSED: usize = 10_000;

static REGISTER: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("scripts/register.lua")));
static UNREGISTER: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("scripts/unregister.lua")));

/// An instance's id and its daemon's.
type Daemon = (i64, i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub gateway: String,
    pub socket: u64,
    /// Of two routes to one daemon, the later one wins; at a tie, the higher `socket`.
    pub opened_at: i64,
}

impl Route {
    /// `register.lua` reads the two numbers.
    fn encode(&self) -> String {
        format!("{} {} {}", self.opened_at, self.socket, self.gateway)
    }

    fn decode(stored: &str) -> Option<Self> {
        let (opened_at, rest) = stored.split_once(' ')?;
        let (socket, gateway) = rest.split_once(' ')?;
        Some(Self {
            gateway: gateway.to_owned(),
            socket: socket.parse().ok()?,
            opened_at: opened_at.parse().ok()?,
        })
    }

    fn is_newer_than(&self, other: &Self) -> bool {
        (self.opened_at, self.socket) > (other.opened_at, other.socket)
    }
}

#[derive(Clone)]
pub struct Routes {
    redis: Option<Redis>,
    own: Arc<Mutex<Own>>,
}

#[derive(Default)]
struct Own {
    open: HashMap<Daemon, Route>,
    /// Routes that Redis may still have.
    closed: Vec<(Daemon, Route)>,
}

impl Routes {
    /// Without Redis, nothing is stored and nothing is found.
    pub fn new(redis: Option<Redis>) -> Self {
        Self { redis, own: Arc::default() }
    }

    /// If Redis misses the write, [`Self::keep_alive`] repeats it.
    pub async fn register(&self, instance: i64, daemon: i64, route: Route) {
        let Some(redis) = &self.redis else { return };
        let daemon = (instance, daemon);
        {
            let open = &mut self.own.lock().open;
            if open.get(&daemon).is_some_and(|held| held.is_newer_than(&route)) {
                return;
            }
            open.insert(daemon, route.clone());
        }
        write(redis, &REGISTER, &[(daemon, route)]).await.ok();
    }

    /// Deletes the daemon's route, unless another has replaced `route`.
    pub async fn unregister(&self, instance: i64, daemon: i64, route: &Route) {
        let Some(redis) = &self.redis else { return };
        let daemon = (instance, daemon);
        {
            let open = &mut self.own.lock().open;
            if open.get(&daemon) == Some(route) {
                open.remove(&daemon);
            }
        }
        self.delete(redis, &[(daemon, route.clone())]).await;
    }

    /// The route of each pair of instance and daemon, in order. None is found while Redis is away.
    pub async fn find(&self, daemons: &[(i64, i64)]) -> Vec<Option<Route>> {
        let unknown = || vec![None; daemons.len()];
        let Some(redis) = self.redis.as_ref().filter(|_| !daemons.is_empty()) else { return unknown() };
        let stored = redis.call(|mut connection| async move {
            let keys: Vec<String> = daemons.iter().map(key).collect();
            redis::cmd("MGET").arg(keys).query_async::<Vec<Option<String>>>(&mut connection).await
        });
        match stored.await {
            Ok(stored) => stored.iter().map(|route| Route::decode(route.as_deref()?)).collect(),
            Err(Unavailable) => unknown(),
        }
    }

    /// Keeps this process's routes in Redis, until `stop`.
    pub async fn keep_alive(&self, stop: CancellationToken) {
        let Some(redis) = &self.redis else { return stop.cancelled().await };
        let mut resets = redis.resets();
        let renewals = async {
            loop {
                // A failure is followed by a reset, once Redis is back.
                self.renew(redis).await.ok();
                timeout(RENEWAL_INTERVAL, resets.changed()).await.ok();
            }
        };
        stop.run_until_cancelled(renewals).await;
    }

    async fn renew(&self, redis: &Redis) -> Result<(), Unavailable> {
        let closed = std::mem::take(&mut self.own.lock().closed);
        for routes in closed.chunks(ROUTES_PER_CALL) {
            self.delete(redis, routes).await;
        }
        let daemons: Vec<Daemon> = self.own.lock().open.keys().copied().collect();
        for daemons in daemons.chunks(ROUTES_PER_CALL) {
            let open = |daemon: &Daemon| Some((*daemon, self.own.lock().open.get(daemon)?.clone()));
            let mut routes: Vec<_> = daemons.iter().filter_map(open).collect();
            write(redis, &REGISTER, &routes).await?;
            // A socket may have closed meanwhile, and its deletion have overtaken this write.
            routes.retain(|(daemon, route)| self.own.lock().open.get(daemon) != Some(route));
            self.delete(redis, &routes).await;
        }
        Ok(())
    }

    async fn delete(&self, redis: &Redis, routes: &[(Daemon, Route)]) {
        if write(redis, &UNREGISTER, routes).await.is_err() {
            let closed = &mut self.own.lock().closed;
            closed.extend_from_slice(routes);
            closed.truncate(MAX_CLOSED);
        }
    }
}

fn key((instance, daemon): &Daemon) -> String {
    format!("agenthub:route:{instance}:{daemon}")
}

async fn write(redis: &Redis, script: &Script, routes: &[(Daemon, Route)]) -> Result<(), Unavailable> {
    if routes.is_empty() {
        return Ok(());
    }
    let mut call = script.prepare_invoke();
    for (daemon, route) in routes {
        call.key(key(daemon)).arg(route.encode());
    }
    call.arg(LIFETIME.as_secs());
    redis.call(|mut connection| async move { call.invoke_async(&mut connection).await }).await
}
