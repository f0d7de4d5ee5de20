//! The hub's configuration. `docs/configuration.md` describes each key.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use serde::Deserialize;

/// Not `Debug`: the database section holds secrets.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub server: ServerConfig,
    pub database: DatabaseConfig,
    pub courier: agenthub_courier::Config,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub listen: SocketAddr,
    pub data: Option<PathBuf>,
    pub read_timeout_secs: NonZeroU16,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7420).into(),
            data: None,
            read_timeout_secs: const { NonZeroU16::new(10).unwrap() },
            tls_cert: None,
            tls_key: None,
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatabaseConfig {
    pub url: Option<String>,
    pub master_key: Option<String>,
}

impl Config {
    /// Makes the paths in a config file mean the same from any working directory.
    pub fn resolve_paths(&mut self, config_dir: &Path) {
        let ServerConfig { data, tls_cert, tls_key, .. } = &mut self.server;
        for path in [data, tls_cert, tls_key].into_iter().flatten() {
            *path = match (path.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => config_dir.join(&path),
            };
        }
    }
}
