//! Requests to addresses that a tenant chose: callbacks, connectors' platforms, and the other hub of a migration.

mod answer;
mod guard;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ipnet::IpNet;
use reqwest::dns::Resolve;
use reqwest::{Client, ClientBuilder, Method, RequestBuilder};
use url::{Host, Url};

pub use crate::answer::{read_up_to, retry_after, unanswered};
use crate::guard::Guard;
pub use crate::guard::{Refused, loopback_and_private};

/// Below the 5 s after which Node and others close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error("the name cannot be looked up")]
    Unresolved,
    #[error("no HTTP client")]
    NoClient,
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Outbound {
    guard: Guard,
    /// Made on first use: the system's certificates are slow to load, and most roles never call out.
    client: Arc<OnceLock<Option<Client>>>,
}

impl Outbound {
    /// `allow` has the ranges that may be dialled although they are not public.
    pub fn new(allow: &[IpNet]) -> Self {
        Self { guard: Guard::new(allow), client: Arc::default() }
    }

    /// The caller sets its timeout.
    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, Error> {
        self.guard.check_literal(&url)?;
        let client = self.client.get_or_init(|| client().dns_resolver(self.guard.clone()).build().ok());
        Ok(client.as_ref().ok_or(Error::NoClient)?.request(method, url))
    }

    /// What the guard would say, without calling.
    pub async fn check(&self, url: &Url) -> Result<(), Error> {
        self.guard.check_literal(url)?;
        let Some(Host::Domain(name)) = url.host() else { return Ok(()) };
        let found = self.guard.resolve(name.parse().map_err(|_| Error::Unresolved)?).await;
        found
            .map(drop)
            .map_err(|error| if error.is::<Refused>() { Refused.into() } else { Error::Unresolved })
    }
}

/// With no guard yet. A redirect or a proxy would dial an address that the guard has not seen.
pub fn client() -> ClientBuilder {
    Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .pool_idle_timeout(IDLE_TIMEOUT)
        .user_agent(concat!("AgentHub/", env!("CARGO_PKG_VERSION")))
}

/// `path`, which begins with `/v1` and may have a query, under an instance's URL.
pub fn under(instance: &Url, path: &str) -> Option<Url> {
    let base = &instance[..url::Position::AfterPath];
    format!("{}{path}", base.trim_end_matches('/')).parse().ok()
}
