//! The hub's configuration. `docs/configuration.md` describes each key.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agenthub_control::{InstanceUrls, Urls};
use agenthub_rpc::{Certificates, Role};
use agenthub_store::Location;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use url::Url;

use crate::files;

/// Not `Debug`: the database section holds secrets.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub server: ServerConfig,
    pub database: DatabaseConfig,
    pub courier: agenthub_courier::Config,
    pub telemetry: agenthub_telemetry::Config,
    pub internal: InternalConfig,
    pub nats: agenthub_bus::NatsConfig,
    pub redis: agenthub_bus::RedisConfig,
    pub provider: agenthub_control::provider::Config,
    pub console: agenthub_console::Config,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub listen: SocketAddr,
    pub data: Option<PathBuf>,
    pub read_timeout_secs: NonZeroU16,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    /// With any, the process is part of a cluster.
    pub roles: BTreeSet<Role>,
    pub public_url: Option<Url>,
    pub instance_urls: InstanceUrls,
    pub drain_delay_secs: u16,
}

impl ServerConfig {
    pub fn urls(&self) -> Result<Urls> {
        let is_cluster = !self.roles.is_empty();
        let public_root = self.public_url.as_ref().map(|url| url.origin().ascii_serialization());
        if let Some((url, root)) = self.public_url.as_ref().zip(public_root.as_ref()) {
            let is_bare = matches!(url.scheme(), "http" | "https") && url.as_str() == format!("{root}/");
            ensure!(is_bare, "`server.public_url` must be http or https, with a host and no path");
            ensure!(
                url.domain().is_some() || self.instance_urls == InstanceUrls::Path,
                "subdomains need a domain name in `server.public_url`"
            );
        }
        ensure!(
            public_root.is_some() || !is_cluster,
            "set `server.public_url` to the cluster's address, such as https://hub.example.com"
        );
        Ok(Urls {
            public_root,
            has_tls: self.tls_cert.is_some(),
            instances: is_cluster.then_some(self.instance_urls),
        })
    }

    pub(super) fn read_timeout(&self) -> Duration {
        Duration::from_secs(self.read_timeout_secs.get().into())
    }
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7420).into(),
            data: None,
            read_timeout_secs: const { NonZeroU16::new(10).unwrap() },
            tls_cert: None,
            tls_key: None,
            roles: BTreeSet::new(),
            public_url: None,
            instance_urls: InstanceUrls::Path,
            drain_delay_secs: 5,
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatabaseConfig {
    pub url: Option<String>,
    pub master_key: Option<String>,
    /// During a rotation.
    pub old_master_key: Option<String>,
}

impl DatabaseConfig {
    pub(super) fn postgres(&self) -> Result<Option<Location>> {
        match &self.url {
            Some(url) if !url.starts_with("postgres://") && !url.starts_with("postgresql://") => {
                bail!("`database.url` must begin with postgres://; a self-hosted hub uses SQLite without it")
            }
            url => Ok(url.clone().map(Location::Postgres)),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InternalConfig {
    pub listen: Option<SocketAddr>,
    pub hubs: Vec<String>,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl InternalConfig {
    pub(super) fn certificates(&self) -> Result<Certificates> {
        let read = |path: &Option<PathBuf>| {
            files::read(path.as_ref().context(
                "roles talk over mutual TLS only; set `internal.ca`, `internal.cert` and `internal.key`",
            )?)
        };
        Ok(Certificates { ca: read(&self.ca)?, cert: read(&self.cert)?, key: read(&self.key)? })
    }
}

impl Config {
    /// Makes the paths in a config file mean the same from any working directory.
    pub fn resolve_paths(&mut self, config_dir: &Path) {
        let resolve = |path: &mut PathBuf| {
            *path = match (path.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => config_dir.join(&path),
            };
        };
        let ServerConfig { data, tls_cert, tls_key, .. } = &mut self.server;
        let InternalConfig { ca, cert, key, .. } = &mut self.internal;
        [data, tls_cert, tls_key, ca, cert, key].into_iter().flatten().for_each(resolve);
        self.nats.resolve_paths(resolve);
        self.redis.resolve_paths(resolve);
    }

    /// A cluster's process that lost its roles would otherwise take the cluster's database over.
    pub(super) fn refuse_cluster_keys(&self) -> Result<()> {
        for (key, is_set) in [
            ("internal.listen", self.internal.listen.is_some()),
            ("internal.hubs", !self.internal.hubs.is_empty()),
            ("nats.urls", !self.nats.urls.is_empty()),
            ("redis.url", self.redis.url.is_some()),
            ("provider.token", self.provider.token.is_some()),
        ] {
            ensure!(!is_set, "`{key}` is for a cluster; say which roles to run, with --roles");
        }
        Ok(())
    }
}
