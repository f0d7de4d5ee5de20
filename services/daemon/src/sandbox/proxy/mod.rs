//! A confined attempt's way to its model. The agent holds a placeholder, and the key is added here.
//!
//! Each request is built anew from what is allowed, so the provider cannot read it otherwise than we did.

mod allowed;
mod scrub;
mod shape;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any};
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::{OnceCell, Semaphore};
use tracing::warn;

use self::allowed::Route;
use super::model::{ModelApi, Upstream};
use crate::error::{Halt, chain};

const DEFAULT_MOST_REQUESTS: u32 = 200;
const LARGEST_REQUEST: usize = 16 << 20;
/// Bounds the memory that request bodies take.
const REQUESTS_AT_ONCE: usize = 4;
const CONNECT_PATIENCE: Duration = Duration::from_secs(30);
const READ_PATIENCE: Duration = Duration::from_secs(600);
const KEY_HEADERS: [&str; 3] = ["x-api-key", "authorization", "x-goog-api-key"];
/// None that picks an organisation, a project or an account.
const REQUEST_HEADERS: [&str; 5] =
    ["accept", "user-agent", "anthropic-version", "anthropic-beta", "x-openai-internal-codex-responses-lite"];
const ANSWER_HEADERS: [&str; 4] = ["content-type", "retry-after", "retry-after-ms", "x-should-retry"];

pub struct Proxy {
    upstream: Upstream,
    /// Random, since other users of this machine can reach a loopback port.
    pub placeholder: String,
    most_requests: u32,
    requests: AtomicU32,
    turns: Semaphore,
    /// Built on first use, which keeps loading the system's certificates off the agent's start.
    client: OnceCell<reqwest::Client>,
    last_refusal: Mutex<Option<Refusal>>,
}

/// Why a request for the model got no answer from it.
#[derive(Clone)]
enum Refusal {
    Cap(u32),
    TooLarge,
    NotJson,
    /// The way to the part that is not allowed, in the agent's own words.
    Content(String),
    Key,
    Unreachable,
}

impl Proxy {
    pub fn new(upstream: Upstream, most_requests: Option<u32>) -> Arc<Self> {
        Arc::new(Self {
            upstream,
            placeholder: format!("placeholder-{}", uuid::Uuid::new_v4().simple()),
            most_requests: most_requests.unwrap_or(DEFAULT_MOST_REQUESTS),
            requests: AtomicU32::new(0),
            turns: Semaphore::new(REQUESTS_AT_ONCE),
            client: OnceCell::new(),
            last_refusal: Mutex::default(),
        })
    }

    pub fn api(&self) -> ModelApi {
        self.upstream.api
    }

    pub fn service(self: &Arc<Self>) -> MethodRouter {
        any(answer).with_state(self.clone())
    }

    /// Why the latest request failed here, if it did. A CLI would report that as some model error.
    pub fn failure(&self) -> Option<Halt> {
        let refusal = self.last_refusal.lock();
        refusal.as_ref().map(Refusal::describe).map(|(_, code, message)| Halt::failed(code, message))
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let mut shown =
            KEY_HEADERS.iter().filter_map(|name| headers.get(*name)?.to_str().ok()?.rsplit(' ').next());
        shown.any(|key| key.as_bytes().ct_eq(self.placeholder.as_bytes()).into())
    }

    async fn forward(&self, route: Route, path: &str, head: &Parts, body: Body) -> Result<Response, Refusal> {
        // Refused requests count too, since reading them is work.
        let count = |sent| (sent < self.most_requests).then(|| sent + 1);
        self.requests.try_update(Relaxed, Relaxed, count).map_err(Refusal::Cap)?;
        let _turn = self.turns.acquire().await;
        // Copied as it comes: a chunk that is kept holds a whole read buffer, however small it is.
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            let fits = |chunk: &Bytes| bytes.len() + chunk.len() <= LARGEST_REQUEST;
            let chunk = chunk.ok().filter(fits).ok_or(Refusal::TooLarge)?;
            bytes.extend_from_slice(&chunk);
        }
        let body = cut_down(&route, &bytes)?;

        let mut url = self.upstream.url.clone();
        url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        if head.uri.query() == Some(route.query) {
            url.query_pairs_mut().extend_pairs(route.query.split_once('='));
        }
        let unreachable = |error: reqwest::Error| {
            warn!(error = chain(&error.without_url()), "cannot reach the model");
            Refusal::Unreachable
        };
        let client = self.client.get_or_try_init(async || self.build_client()).await.map_err(unreachable)?;
        let key = self.upstream.key.expose();
        let request = client.post(url).headers(pick(&head.headers, &REQUEST_HEADERS, key));
        let request = match self.upstream.api {
            ModelApi::Anthropic => request.header("x-api-key", key),
            ModelApi::OpenAi => request.bearer_auth(key),
            ModelApi::Gemini => request.header("x-goog-api-key", key),
        };
        let request = request.header(header::CONTENT_TYPE, "application/json").body(body);
        let answer = request.send().await.map_err(unreachable)?;
        match answer.status() {
            // Its text may quote a part of the key, which no search would find.
            StatusCode::UNAUTHORIZED => Err(Refusal::Key),
            status if status.is_redirection() || answer.headers().contains_key(header::CONTENT_ENCODING) => {
                warn!(%status, "the model's URL redirects, or compresses without being asked to");
                Err(Refusal::Unreachable)
            }
            status => {
                let headers = pick(answer.headers(), &ANSWER_HEADERS, key);
                let body = Body::from_stream(scrub::without(key.into(), answer.bytes_stream()));
                Ok((status, headers, body).into_response())
            }
        }
    }

    fn build_client(&self) -> reqwest::Result<reqwest::Client> {
        let client = reqwest::Client::builder()
            .connect_timeout(CONNECT_PATIENCE)
            .read_timeout(READ_PATIENCE)
            .redirect(reqwest::redirect::Policy::none());
        // Without TLS, a proxy would see the key.
        if self.upstream.url.scheme() == "http" { client.no_proxy().tls_certs_only([]) } else { client }
            .build()
    }
}

async fn answer(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let path = head.uri.path().strip_prefix(proxy.api().base_path()).unwrap_or_default();
    let Some(route) = allowed::route(proxy.api(), path).filter(|_| head.method == Method::POST) else {
        return error(StatusCode::NOT_FOUND, "The sandbox reaches only the model's own routes.");
    };
    if !proxy.admits(&head.headers) {
        return error(StatusCode::UNAUTHORIZED, &format!("Send the key in {}.", proxy.api().key_variable()));
    }
    let answer = proxy.forward(route, path, &head, body).await;
    *proxy.last_refusal.lock() = answer.as_ref().err().cloned();
    answer.unwrap_or_else(|refusal| match (refusal.describe(), refusal) {
        ((status, _, message), Refusal::Content(way)) => {
            error(status, &format!("{message} See `request{way}`."))
        }
        ((status, _, message), _) => error(status, &message),
    })
}

fn cut_down(route: &Route, body: &[u8]) -> Result<String, Refusal> {
    let mut request = Value::Object(serde_json::from_slice(body).map_err(|_| Refusal::NotJson)?);
    route.shape.enforce(&mut request).map_err(Refusal::Content)?;
    if route.stores {
        request["store"] = false.into();
    }
    Ok(request.to_string())
}

fn pick(headers: &HeaderMap, names: &[&str], key: &str) -> HeaderMap {
    let is_clean = |value: &HeaderValue| value.to_str().is_ok_and(|value| !value.contains(key));
    let picked = headers.iter().filter(|(name, value)| names.contains(&name.as_str()) && is_clean(value));
    picked.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// In a form that the clients of all three APIs understand.
fn error(status: StatusCode, message: &str) -> Response {
    let error = json!({"type": "invalid_request_error", "code": status.as_u16(), "message": message});
    (status, Json(json!({"type": "error", "error": error}))).into_response()
}

impl Refusal {
    /// The status for the agent, and the code and words for the thread. CLIs take 403 for a lost
    /// login and retry after 429, so what will never pass gets 400.
    fn describe(&self) -> (StatusCode, &'static str, String) {
        let refused = |what: &str| format!("The sandbox refused a request to the model that {what}.");
        match self {
            Self::Cap(most) => (
                StatusCode::BAD_REQUEST,
                "model_cap",
                format!(
                    "The run used up its {most} requests to the model. Ask for less, or have the agent's owner raise `sandbox.max_requests`."
                ),
            ),
            Self::TooLarge => {
                let what = format!("was larger than {} MiB", LARGEST_REQUEST >> 20);
                (StatusCode::PAYLOAD_TOO_LARGE, "model_refused", refused(&what))
            }
            Self::NotJson => (StatusCode::BAD_REQUEST, "model_refused", refused("was not a JSON object")),
            Self::Content(_) => (
                StatusCode::BAD_REQUEST,
                "model_refused",
                refused("asked for a hosted tool, a URL, stored data or an unknown kind of content"),
            ),
            Self::Key => (
                StatusCode::UNAUTHORIZED,
                "no_api_key",
                "The model's provider refused the daemon's API key. The agent's owner must replace it."
                    .to_owned(),
            ),
            Self::Unreachable => (
                StatusCode::BAD_GATEWAY,
                "model_unreachable",
                "The daemon could not reach the model. Its log has the details.".to_owned(),
            ),
        }
    }
}
