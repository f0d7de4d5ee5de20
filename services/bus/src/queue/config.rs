//! The `[nats]` section.

use std::path::PathBuf;

use async_nats::{ConnectOptions, ServerAddr};
use serde::Deserialize;

use crate::Error;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NatsConfig {
    pub urls: Vec<String>,
    /// How many NATS servers hold the queue.
    pub replicas: usize,
    pub user: Option<String>,
    pub password: Option<String>,
    pub token: Option<String>,
    pub credentials_file: Option<PathBuf>,
    /// Replaces the system's roots. Like `cert` and a `tls://` URL, it makes TLS mandatory.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Default for NatsConfig {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            replicas: 1,
            user: None,
            password: None,
            token: None,
            credentials_file: None,
            ca: None,
            cert: None,
            key: None,
        }
    }
}

impl NatsConfig {
    pub fn resolve_paths(&mut self, resolve: impl Fn(&mut PathBuf)) {
        let paths = [&mut self.credentials_file, &mut self.ca, &mut self.cert, &mut self.key];
        paths.into_iter().flatten().for_each(resolve);
    }

    pub(super) fn servers(&self) -> Result<Vec<ServerAddr>, Error> {
        let parse = |url: &String| match url.parse::<ServerAddr>() {
            // The client logs its servers' addresses.
            Ok(_) if url.contains('@') => Err(Error::Invalid(
                "nats.urls takes no credentials: use nats.user and nats.password, or nats.token",
            )),
            Ok(server) => Ok(server),
            Err(_) => Err(Error::Invalid("nats.urls must be nats:// or tls:// URLs")),
        };
        self.urls.iter().map(parse).collect()
    }

    pub(super) async fn options(&self) -> Result<ConnectOptions, Error> {
        let mut options = match (&self.user, &self.password, &self.token, &self.credentials_file) {
            (None, None, None, None) => ConnectOptions::new(),
            (Some(user), Some(password), None, None) => {
                ConnectOptions::with_user_and_password(user.clone(), password.clone())
            }
            (None, None, Some(token), None) => ConnectOptions::with_token(token.clone()),
            (None, None, None, Some(path)) => {
                ConnectOptions::with_credentials_file(path).await.map_err(Error::reading(path))?
            }
            _ => {
                return Err(Error::Invalid(
                    "[nats] takes one of: user with password, token, credentials_file",
                ));
            }
        };
        // The client reads these at each connection, which picks up renewals but would hide a wrong path.
        for path in [&self.ca, &self.cert, &self.key].into_iter().flatten() {
            tokio::fs::read(path).await.map_err(Error::reading(path))?;
        }
        if let Some(ca) = &self.ca {
            options = options.add_root_certificates(ca.clone());
        }
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => Ok(options.add_client_certificate(cert.clone(), key.clone())),
            (None, None) => Ok(options),
            _ => Err(Error::Invalid("nats.cert and nats.key go together")),
        }
    }
}
