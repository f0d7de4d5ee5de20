//! An instance's address, and the HTTP plumbing that every client shares.

use std::time::{Duration, SystemTime};

use agenthub_protocol::Discovery;
use agenthub_protocol::credential::Token;
use agenthub_protocol::owner::Daemon;
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use reqwest::{Certificate, Method, Response};
use serde::de::DeserializeOwned;
use url::Url;

use crate::Error;
use crate::call::{Call, Transport};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Shorter than the hub's own idle timeout, so that no request is sent on a closing connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A hub that stalls is given up on much sooner.
const LONGEST_DOWNLOAD: Duration = Duration::from_hours(24);

/// Makes `ring` the process's TLS provider, unless the program already chose one.
pub fn install_crypto_provider() {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// One instance, hosted or self-hosted. Clones share a connection pool.
///
/// An `https` URL is reached through `HTTPS_PROXY` unless `NO_PROXY` names it, and is checked against
/// the system's certificates.
#[derive(Debug, Clone)]
pub struct Hub {
    url: Url,
    http: reqwest::Client,
    transport: Option<Transport>,
}

impl Hub {
    pub fn new(instance_url: &str) -> Result<Self, Error> {
        Self::with_roots(instance_url, None)
    }

    /// An instance on a private network. It is reached without a proxy, and checked against the
    /// certificates in `pem` alone: its own if that is self-signed, or else its authority's.
    pub fn trusting(instance_url: &str, pem: &[u8]) -> Result<Self, Error> {
        Self::with_roots(instance_url, Some(Certificate::from_pem_bundle(pem)?))
    }

    fn with_roots(instance_url: &str, roots: Option<Vec<Certificate>>) -> Result<Self, Error> {
        let url = Url::parse(instance_url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| Error::InvalidUrl(instance_url.to_owned()))?;
        install_crypto_provider();
        let mut http = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .read_timeout(TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        // Over `http`, a proxy would see the token in clear, and the system's roots are slow to load.
        if roots.is_some() || url.scheme() == "http" {
            http = http.no_proxy().tls_certs_only(roots.unwrap_or_default());
        }
        Ok(Self { url, http: http.build()?, transport: None })
    }

    /// The same instance, for a program that has the hub in its own process. A daemon's socket cannot go this way.
    pub fn through(&self, transport: Transport) -> Self {
        Self { transport: Some(transport), ..self.clone() }
    }

    /// The instance at another path of the same server, such as `/t/alice`. The two share their connections.
    pub fn at_path(&self, path: &str) -> Self {
        let mut other = self.clone();
        other.url.set_path(path);
        other
    }

    /// The instance URL, without a trailing slash.
    pub fn url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub async fn discover(&self) -> Result<Discovery, Error> {
        send(self.request(Method::GET, &[])).await
    }

    /// The hub's time, to the second, where its answer has a `Date`.
    pub async fn clock(&self) -> Result<Option<SystemTime>, Error> {
        let answer = self.request(Method::GET, &[]).send().await?;
        let date = answer.headers().get(http::header::DATE).and_then(|date| date.to_str().ok());
        Ok(date.and_then(|date| httpdate::parse_http_date(date).ok()))
    }

    /// Trades a one-time code for its daemon and a new token, which revokes the daemon's older ones.
    pub async fn pair(&self, code: Token) -> Result<Daemon, Error> {
        send(self.request(Method::POST, &["pair"]).bearer_auth(code.expose())).await
    }

    /// The URL of `/v1/<segments…>`, each segment escaped.
    fn endpoint(&self, segments: &[&str]) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().push("v1").extend(segments);
        url
    }

    pub(crate) fn request(&self, method: Method, segments: &[&str]) -> Call {
        Call {
            request: self.http.request(method, self.endpoint(segments)),
            transport: self.transport.clone(),
        }
    }
}

/// A successful answer, whose body is yet to be read.
pub(crate) async fn start(request: Call) -> Result<Response, Error> {
    let answer = request.send().await?;
    match answer.status() {
        status if status.is_success() => Ok(answer),
        status => Err(Error::from_answer(status, &answer.bytes().await?)),
    }
}

/// An answer that may take long, piece by piece.
pub(crate) async fn download(request: Call) -> Result<impl Stream<Item = Result<Bytes, Error>>, Error> {
    Ok(start(request.timeout(LONGEST_DOWNLOAD)).await?.bytes_stream().map_err(Error::from))
}

pub(crate) async fn send<T: DeserializeOwned>(request: Call) -> Result<T, Error> {
    let body = start(request).await?.bytes().await?;
    Ok(serde_json::from_slice(if body.is_empty() { b"null" } else { &body })?)
}

/// Sends a request that the hub deduplicates, again and again for about 25 seconds while it fails
/// for a passing reason. That outlasts a restart of the hub.
pub(crate) async fn send_retrying<T: DeserializeOwned>(
    request: impl Fn() -> Result<Call, Error>,
) -> Result<T, Error> {
    retrying(|| async { send(request()?).await }).await
}

pub(crate) async fn retrying<T, Try: Future<Output = Result<T, Error>>>(
    call: impl Fn() -> Try,
) -> Result<T, Error> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(3))
        .with_max_times(10)
        .with_jitter();
    call.retry(backoff).when(Error::is_transient).await
}
