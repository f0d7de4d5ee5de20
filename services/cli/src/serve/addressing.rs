//! Which instance a request to a cluster is for: `/t/NAME/…`, or the subdomain `NAME`.

use std::sync::Arc;

use agenthub_control::UrlOf;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::tenancy::InstanceName;
use agenthub_web::{Addressed, Refusal};
use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::Request;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::middleware::map_request;
use tower::Layer;
use url::Url;

use super::config::{InstanceUrls, ServerConfig};

pub(super) struct Addressing {
    root: Url,
    /// The root's host with a dot before it, unless that is an IP address.
    subdomain_of: Option<String>,
    reported: InstanceUrls,
}

/// A self-hosted hub has no URL of its own, and goes by the one that its owner has just called.
pub(super) fn url_of(config: &ServerConfig) -> UrlOf {
    let (cluster, own_scheme) =
        (Addressing::new(config).ok(), if config.tls_cert.is_some() { "https" } else { "http" });
    Arc::new(move |name, headers| {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let called = || {
            format!(
                "{}://{}",
                header("x-forwarded-proto").unwrap_or(own_scheme),
                header("host").unwrap_or("localhost")
            )
        };
        cluster.as_ref().map_or_else(called, |it| it.url_of(name))
    })
}

impl Addressing {
    pub(super) fn new(config: &ServerConfig) -> Result<Self> {
        let root = config
            .public_url
            .clone()
            .context("set `server.public_url` to the cluster's address, such as https://hub.example.com")?;
        let is_bare = matches!(root.scheme(), "http" | "https")
            && root.as_str() == format!("{}/", root.origin().ascii_serialization());
        ensure!(is_bare, "`server.public_url` must be http or https, with a host and no path");
        let subdomain_of = root.domain().map(|domain| format!(".{domain}"));
        ensure!(
            subdomain_of.is_some() || config.instance_urls == InstanceUrls::Path,
            "subdomains need a domain name in `server.public_url`"
        );
        Ok(Self { root, subdomain_of, reported: config.instance_urls })
    }

    pub(super) fn url_of(&self, name: &InstanceName) -> String {
        match self.reported {
            InstanceUrls::Path => format!("{}t/{name}", self.root),
            InstanceUrls::Subdomain => format!("{}://{name}.{}", self.root.scheme(), self.root.authority()),
        }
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
        if request.uri().path().starts_with("/provider/") {
            return Err(Problem::new(Code::NotFound, "the provider API is at the root of the cluster"));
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
