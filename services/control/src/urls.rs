//! The addresses by which people and platforms reach this hub.

use agenthub_protocol::tenancy::InstanceName;
use axum::http::HeaderMap;
use axum::http::uri::Authority;
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstanceUrls {
    Path,
    Subdomain,
}

#[derive(Clone)]
pub struct Urls {
    /// Scheme, host and port. Without it, a self-hosted hub goes by the address that was just called.
    pub public_root: Option<String>,
    pub has_tls: bool,
    /// Only a cluster has these.
    pub instances: Option<InstanceUrls>,
}

impl Urls {
    /// With no slash at the end.
    pub fn root(&self, called_with: &HeaderMap) -> String {
        self.public_root.clone().unwrap_or_else(|| {
            let header = |name| called_with.get(name).and_then(|value| value.to_str().ok());
            let is_secure =
                self.has_tls || header("x-forwarded-proto").is_some_and(|it| it.starts_with("https"));
            let host = header("host").filter(|it| it.parse::<Authority>().is_ok()).unwrap_or("localhost");
            format!("{}://{host}", if is_secure { "https" } else { "http" })
        })
    }

    pub fn instance(&self, name: &InstanceName, called_with: &HeaderMap) -> String {
        let root = self.root(called_with);
        match self.instances {
            None => root,
            Some(InstanceUrls::Path) => format!("{root}/t/{name}"),
            Some(InstanceUrls::Subdomain) => root.replacen("://", &format!("://{name}."), 1),
        }
    }
}
