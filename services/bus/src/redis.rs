//! The connection to Redis or Valkey that routes and rate limits share.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisResult, Script, TlsCertificates};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::health::{CALL_TIMEOUT, Health, PROBE_INTERVAL, SETUP_TIMEOUT};
use crate::{Error, Unavailable};

const EPOCH_KEY: &str = "agenthub:epoch";
static EPOCH: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("scripts/epoch.lua")));

/// The `[redis]` section.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RedisConfig {
    /// `redis://` or `rediss://`, with the user and password if there are any.
    pub url: Option<String>,
    /// Replaces the system's roots for `rediss://`.
    pub ca: Option<PathBuf>,
}

impl RedisConfig {
    pub fn resolve_paths(&mut self, resolve: impl Fn(&mut PathBuf)) {
        self.ca.iter_mut().for_each(resolve);
    }
}

#[derive(Clone)]
pub struct Redis {
    link: Arc<Link>,
    _upkeep: Arc<AbortOnDropHandle<()>>,
}

struct Link {
    connection: RwLock<Option<MultiplexedConnection>>,
    health: Health,
    resets: watch::Sender<()>,
}

impl Redis {
    /// `None` if no server is configured. The server need not be up.
    pub async fn connect(config: &RedisConfig) -> Result<Option<Self>, Error> {
        let Some(url) = config.url.as_deref() else { return Ok(None) };
        let client = match &config.ca {
            Some(ca) => {
                let root_cert = Some(tokio::fs::read(ca).await.map_err(Error::reading(ca))?);
                Client::build_with_tls(url, TlsCertificates { client_tls: None, root_cert })?
            }
            None => Client::open(url)?,
        };
        let (health, resets) = (Health::new("redis"), watch::Sender::new(()));
        let link = Arc::new(Link { connection: RwLock::new(None), health, resets });
        let upkeep = AbortOnDropHandle::new(tokio::spawn(link.clone().keep_connected(client)));
        link.health.settle().await;
        Ok(Some(Self { link, _upkeep: Arc::new(upkeep) }))
    }

    /// Any failure starts an outage, and so leads to a reset.
    pub(crate) async fn call<T, F>(
        &self,
        call: impl FnOnce(MultiplexedConnection) -> F,
    ) -> Result<T, Unavailable>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let connection = self.link.connection.read().clone().ok_or(Unavailable)?;
        match timeout(CALL_TIMEOUT, call(connection)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => self.link.health.down(error),
            Err(_) => self.link.health.down("timed out"),
        }
        Err(Unavailable)
    }

    /// Changes whenever Redis is usable but may lack what this process wrote: after an outage or a wipe.
    pub(crate) fn resets(&self) -> watch::Receiver<()> {
        self.link.resets.subscribe()
    }
}

impl Link {
    /// Each outage gets a new connection, because the old one may lead to a host that is gone, or to a
    /// primary that has become a replica.
    async fn keep_connected(self: Arc<Self>, client: Client) {
        loop {
            if let Err(error) = self.connect_and_watch(&client).await {
                self.health.down(error);
            }
            *self.connection.write() = None;
            sleep(PROBE_INTERVAL).await;
        }
    }

    /// Returns when the probe or a call has failed.
    async fn connect_and_watch(&self, client: &Client) -> RedisResult<()> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(SETUP_TIMEOUT))
            .set_response_timeout(Some(SETUP_TIMEOUT));
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        let probe = EPOCH.key(EPOCH_KEY);
        let mut known: String = probe.invoke_async(&mut connection).await?;
        *self.connection.write() = Some(connection.clone());
        self.health.up();
        self.resets.send_replace(());
        let watch_for_wipes = async {
            loop {
                sleep(PROBE_INTERVAL).await;
                let epoch: String = probe.invoke_async(&mut connection).await?;
                if epoch != known {
                    known = epoch;
                    self.resets.send_replace(());
                }
            }
        };
        tokio::select! {
            () = self.health.until_down() => Ok(()),
            failure = watch_for_wipes => failure,
        }
    }
}
