//! Posts signed events. It uses bare hyper connections, since the generator competes with the hub
//! for the processor, and it never retries, so that no refusal is hidden.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use agenthub_protocol::event::Accepted;
use agenthub_protocol::id::RunId;
use agenthub_protocol::json;
use agenthub_protocol::signature::{Secret, signed_headers};
use agenthub_sdk::Hub;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, StatusCode, Uri};
use tokio::sync::{Mutex, Semaphore};

use super::history::Number;
use super::workload::Workload;
use crate::clock::Clock;
use crate::endpoint::{Connection, Endpoint};

/// Shorter than the hub's own idle timeout, so that no event is sent on a closing connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Where one platform's events go, and what signs them.
pub struct Target {
    host: HeaderValue,
    path: Uri,
    secret: Secret,
}

impl Target {
    pub fn new(instance: &Hub, secret: Secret) -> Result<Self> {
        let url: Uri = format!("{}/v1/events", instance.url()).parse()?;
        let host = url.authority().context("an instance's URL has no host")?.as_str().parse()?;
        Ok(Self { host, path: url.path().parse()?, secret })
    }
}

pub struct Sender {
    /// New connections go to each of these in turn.
    endpoints: Vec<Endpoint>,
    clock: Clock,
    opened: AtomicUsize,
    targets: Vec<Target>,
    permits: Semaphore,
    idle: Mutex<Vec<(Instant, Connection)>>,
}

impl Sender {
    pub fn new(endpoints: Vec<Endpoint>, targets: Vec<Target>, connections: u32) -> Result<Self> {
        ensure!(!endpoints.is_empty(), "the server takes events at no address");
        let permits = Semaphore::new(connections as usize);
        Ok(Self {
            endpoints,
            clock: Clock::default(),
            opened: AtomicUsize::new(0),
            targets,
            permits,
            idle: Mutex::default(),
        })
    }

    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Sends a cycle's event. Returns the run that it woke, or nothing if the answer was 429.
    pub async fn send(&self, workload: &Workload, number: Number) -> Result<Option<RunId>> {
        let accepted =
            self.post(workload.platform(number), number, json::encode(&workload.event(number)?)).await?;
        let woken = |it: Accepted| {
            it.wakes.last().and_then(|wake| wake.run.clone()).with_context(|| format!("no run in {it:?}"))
        };
        accepted.map(woken).transpose()
    }

    /// Sends any event of a platform. Returns nothing if the answer was 429.
    pub async fn post(
        &self,
        platform: usize,
        number: impl Display,
        body: String,
    ) -> Result<Option<Accepted>> {
        let (_permit, body) = (self.permits.acquire().await?, Bytes::from(body));
        let now = self.clock.unix_secs();
        let target = &self.targets[platform];
        let secret = std::slice::from_ref(&target.secret);
        let headers = signed_headers(secret, &format!("msg_{number}"), now, &body)?;
        let mut request = Request::post(&target.path).body(Full::new(body))?;
        *request.headers_mut() = headers;
        request.headers_mut().insert(HOST, target.host.clone());

        let (status, body) = self.exchange(request).await?;
        if status == StatusCode::TOO_MANY_REQUESTS {
            return Ok(None);
        }
        ensure!(
            status == StatusCode::ACCEPTED,
            "the hub answered {}: {}",
            status,
            String::from_utf8_lossy(&body)
        );
        Ok(Some(serde_json::from_slice(&body)?))
    }

    /// Sends a webhook for a connector of the first target's instance.
    pub async fn post_hook(
        &self,
        platform: &str,
        headers: Vec<(&'static str, String)>,
        body: String,
    ) -> Result<()> {
        let (_permit, target) = (self.permits.acquire().await?, &self.targets[0]);
        let request =
            Request::post(target.path.path().replace("/v1/events", &format!("/v1/hooks/{platform}")))
                .header(HOST, &target.host);
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let (status, body) = self.exchange(request.body(Full::new(body.into()))?).await?;
        ensure!(status == StatusCode::OK, "the hub answered {status}: {}", String::from_utf8_lossy(&body));
        Ok(())
    }

    async fn exchange(&self, request: Request<Full<Bytes>>) -> Result<(StatusCode, Bytes)> {
        let mut connection = self.connection().await?;
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        self.idle.lock().await.push((Instant::now(), connection));
        Ok((head.status, body))
    }

    async fn connection(&self) -> Result<Connection> {
        let last_used = self.idle.lock().await.pop();
        if let Some((_, connection)) = last_used.filter(|(since, _)| since.elapsed() < IDLE_TIMEOUT) {
            return Ok(connection);
        }
        let turn = self.opened.fetch_add(1, Ordering::Relaxed);
        self.endpoints[turn % self.endpoints.len()].connect().await
    }
}
