//! Passes requests for an instance that has moved on to its new hub. A redirect would not do: clients drop
//! credentials at one, and webhook senders do not follow it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use agenthub_outbound::{Outbound, under};
use agenthub_protocol::problem::{Code, Problem};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::{Addressed, RawBody, Refusal};

const HOPS: &str = "agenthub-hops";
/// An instance may have moved several times. While it moves back, two hubs point at each other for a moment.
const MOST_HOPS: u8 = 4;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(25);
/// Of a socket or a stream, which is then opened again, and so notices the end of the grace period.
const LONGEST: Duration = Duration::from_hours(1);
const OPEN_PER_INSTANCE: usize = 1024;
const SENT_ON: [&str; 6] =
    ["authorization", "content-type", "idempotency-key", "agenthub-key", "upgrade", "connection"];
/// Ours, and those of connectors' platforms.
const SENT_ON_BY_PREFIX: [&str; 10] = [
    "webhook-",
    "sec-websocket-",
    "x-hub-",
    "x-github-",
    "x-gitea-",
    "x-forgejo-",
    "x-slack-",
    "linear-",
    "x-discourse-",
    "x-lark-",
];
const SENT_BACK: [&str; 6] = [
    "retry-after",
    "www-authenticate",
    "access-control-allow-origin",
    "upgrade",
    "connection",
    "sec-websocket-accept",
];
/// The new hub is the tenant's, and must not serve a page from this origin.
const CONTENT_TYPES: [&str; 3] = ["application/json", "application/problem+json", "text/event-stream"];

/// On a refusal that is to be replaced by the new hub's answer.
#[derive(Clone)]
pub(crate) struct ForwardTo(pub Url);

#[derive(Clone)]
pub struct Forwarder {
    outbound: Outbound,
    /// Each open request holds a clone.
    open: Arc<Mutex<HashMap<String, Weak<()>>>>,
}

impl Forwarder {
    pub fn new(outbound: Outbound) -> Self {
        Self { outbound, open: Arc::default() }
    }

    pub fn around(&self, routes: Router) -> Router {
        routes.route_layer(from_fn_with_state(self.clone(), serve))
    }

    async fn forward(&self, mut request: Parts, body: Bytes, to: &Url) -> Option<Response> {
        let hops = request.headers.get(HOPS).map_or(Some(0), |it| it.to_str().ok()?.parse::<u8>().ok());
        let hops = hops.filter(|hops| *hops < MOST_HOPS)?;
        let place = self.place_for(request.extensions.get()?)?;
        let url = under(to, request.uri.path_and_query()?.as_str())?;
        let is_sent_on =
            |name: &str| SENT_ON.contains(&name) || SENT_ON_BY_PREFIX.iter().any(|it| name.starts_with(it));
        let onward = self.outbound.request(request.method, url).ok()?;
        let onward =
            onward.headers(only(&request.headers, is_sent_on)).header(HOPS, u16::from(hops) + 1).body(body);
        let answer = timeout(ANSWER_TIMEOUT, onward.send()).await.ok()?.ok()?;

        let (status, mut headers) =
            (answer.status(), only(answer.headers(), |name| SENT_BACK.contains(&name)));
        if status == StatusCode::SWITCHING_PROTOCOLS {
            let ours = request.extensions.remove::<OnUpgrade>()?;
            tokio::spawn(timeout(LONGEST, async move {
                let (_place, mut ours, mut theirs) =
                    (place, TokioIo::new(ours.await.ok()?), answer.upgrade().await.ok()?);
                tokio::io::copy_bidirectional(&mut ours, &mut theirs).await.ok()
            }));
            return Some((status, headers).into_response());
        }
        // Anything else is from a proxy before the new hub, and is no reason for a sender to give up.
        let content_type = answer.headers().get(header::CONTENT_TYPE)?.to_str().ok()?;
        let content_type = CONTENT_TYPES.into_iter().find(|known| content_type.starts_with(known))?;
        for (name, value) in [
            (header::CONTENT_TYPE, content_type),
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ] {
            headers.insert(name, HeaderValue::from_static(value));
        }
        let pieces = answer.bytes_stream().take_until(sleep(LONGEST)).inspect(move |_| _ = &place);
        Some((status, headers, Body::from_stream(pieces)).into_response())
    }

    fn place_for(&self, Addressed(instance): &Addressed) -> Option<Arc<()>> {
        let mut open = self.open.lock();
        let place = open.get(instance.as_str()).and_then(Weak::upgrade).unwrap_or_else(|| {
            open.retain(|_, places| places.strong_count() > 0);
            let place = Arc::new(());
            open.insert(instance.to_string(), Arc::downgrade(&place));
            place
        });
        (Arc::strong_count(&place) <= OPEN_PER_INSTANCE).then_some(place)
    }
}

async fn serve(
    State(forwarder): State<Forwarder>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let RawBody(body) = RawBody::within(&parts, body, agenthub_protocol::limits::BODY).await?;
    let response = next.run(Request::from_parts(parts.clone(), body.clone().into())).await;
    let Some(ForwardTo(to)) = response.extensions().get() else { return Ok(response) };
    let unreachable =
        || Problem::new(Code::Unavailable, "this instance has moved, and its new hub does not answer");
    Ok(forwarder.forward(parts, body, to).await.ok_or_else(unreachable)?)
}

fn only(headers: &HeaderMap, is_wanted: impl Fn(&str) -> bool) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, _)| is_wanted(name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
