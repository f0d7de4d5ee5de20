//! SDK clients whose requests go straight to the API's routes.

use std::sync::OnceLock;
use std::time::Duration;

use agenthub_control::Vouched;
use agenthub_protocol::credential::Token;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::tenancy::InstanceName;
use agenthub_sdk::{Hub, Owner, Provider, Transport};
use agenthub_web::{Addressed, ReadTimeout};
use axum::Router;
use axum::http::{Extensions, HeaderMap};
use tower::ServiceExt;

/// Never dialled.
const NOWHERE: &str = "http://console.invalid";

pub(crate) struct Api {
    routes: Router,
    /// Each has an HTTP client, which is slow to make, and only builds the requests.
    hub: OnceLock<Option<Hub>>,
    provider: OnceLock<Option<Provider>>,
}

impl Api {
    pub(crate) fn new(routes: Router) -> Self {
        Self { routes, hub: OnceLock::new(), provider: OnceLock::new() }
    }

    /// `called_with` tells a self-hosted hub its own URL.
    pub(crate) fn owner(
        &self,
        name: &InstanceName,
        caller: Vouched,
        called_with: &HeaderMap,
    ) -> Result<Owner, Problem> {
        let mut extensions = Extensions::new();
        extensions.insert(Addressed(name.clone()));
        extensions.insert(caller);
        let address =
            called_with.iter().filter(|(name, _)| ["host", "x-forwarded-proto"].contains(&name.as_str()));
        let transport =
            self.transport(extensions, address.map(|(name, value)| (name.clone(), value.clone())).collect());
        let hub =
            self.hub.get_or_init(|| Hub::new(NOWHERE).ok()).as_ref().ok_or_else(Problem::unavailable)?;
        Ok(Owner::new(hub.through(transport), Token::new("vouched")))
    }

    pub(crate) fn provider(&self, token: &Token) -> Result<Provider, Problem> {
        let new = || {
            Some(
                Provider::new(NOWHERE, token.clone())
                    .ok()?
                    .through(self.transport(Extensions::new(), HeaderMap::new())),
            )
        };
        self.provider.get_or_init(new).clone().ok_or_else(Problem::unavailable)
    }

    fn transport(&self, mut extensions: Extensions, headers: HeaderMap) -> Transport {
        let routes = self.routes.clone();
        extensions.insert(ReadTimeout(Duration::from_secs(10)));
        Transport::new(move |mut request| {
            request.extensions_mut().extend(extensions.clone());
            request.headers_mut().extend(headers.clone());
            let answer = routes.clone().oneshot(request);
            async {
                let Ok(answer) = answer.await;
                answer.map(|body| reqwest::Body::wrap_stream(body.into_data_stream()))
            }
        })
    }
}
