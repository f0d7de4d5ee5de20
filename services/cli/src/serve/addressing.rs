//! Which instance a request to a cluster is for: `/t/NAME/…`, or the subdomain `NAME`.

use std::sync::Arc;

use agenthub_protocol::problem::{Code, Problem};
use agenthub_web::{Addressed, Refusal};
use anyhow::Result;
use axum::Router;
use axum::extract::Request;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::middleware::map_request;
use tower::Layer;
use url::Url;

use super::config::ServerConfig;

pub(super) struct Addressing {
    /// The root's host with a dot before it, unless that is an IP address.
    subdomain_of: Option<String>,
}

impl Addressing {
    pub(super) fn new(config: &ServerConfig) -> Result<Self> {
        config.urls()?;
        Ok(Self {
            subdomain_of: config.public_url.as_ref().and_then(Url::domain).map(|domain| format!(".{domain}")),
        })
    }

    /// Has `routes` see every instance's requests as a self-hosted hub would.
    pub(super) fn around(self: Arc<Self>, routes: Router) -> Router {
        // A layer on a router runs after routing, too late to change the path.
        let address = map_request(move |request| std::future::ready(self.address(request).map_err(Refusal)));
        Router::new().fallback_service(address.layer(routes))
    }

    fn address(&self, mut request: Request) -> Result<Request, Problem> {
        let name = if let Some(name) = self.subdomain(&request) {
            name.parse()
        } else if let Some(below) =
            request.uri().path_and_query().and_then(|target| target.as_str().strip_prefix("/t/"))
        {
            let (name, rest) = below.split_at(below.find('/').ok_or_else(Problem::no_instance)?);
            let (name, rest) = (name.parse(), rest.parse().map_err(|_| Problem::no_instance())?);
            *request.uri_mut() = rest;
            name
        } else {
            return Ok(request);
        };
        // The console must never be served from a tenant's subdomain, whose cookies its neighbours can set.
        let path = request.uri().path();
        if path == "/" || path.starts_with("/provider/") || path.starts_with("/console") {
            return Err(Problem::new(
                Code::NotFound,
                "an instance's API is under /v1. The console and the provider API are at the root of the cluster",
            ));
        }
        request.extensions_mut().insert(Addressed(name.map_err(|_| Problem::no_instance())?));
        Ok(request)
    }

    fn subdomain(&self, request: &Request) -> Option<String> {
        let suffix = self.subdomain_of.as_ref()?;
        let from_header = || Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok();
        let host = request.uri().authority().cloned().or_else(from_header)?.host().to_ascii_lowercase();
        host.trim_end_matches('.').strip_suffix(suffix).map(str::to_owned)
    }
}
