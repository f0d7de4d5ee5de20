//! Posts signed events. It uses bare hyper connections, since the generator competes with the hub
//! for the processor, and it never retries, so that no refusal is hidden.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use agenthub_protocol::event::Accepted;
use agenthub_protocol::id::RunId;
use agenthub_protocol::json;
use agenthub_protocol::signature::{Secret, signed_headers};
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Semaphore};

use crate::history::Number;
use crate::workload::Workload;

/// Shorter than the hub's own idle timeout, so that no event is sent on a closing connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

type Connection = SendRequest<Full<Bytes>>;

pub struct Sender {
    hub: SocketAddr,
    host: HeaderValue,
    secrets: Vec<Secret>,
    permits: Semaphore,
    idle: Mutex<Vec<(Instant, Connection)>>,
}

impl Sender {
    pub fn new(hub: SocketAddr, secrets: Vec<Secret>, connections: u32) -> Result<Self> {
        let permits = Semaphore::new(connections as usize);
        Ok(Self { hub, host: hub.to_string().parse()?, secrets, permits, idle: Mutex::default() })
    }

    /// Sends a cycle's event, and returns the run that it woke.
    pub async fn send(&self, workload: &Workload, number: Number) -> Result<RunId> {
        let _permit = self.permits.acquire().await?;
        let body = Bytes::from(json::encode(&workload.event(number)?));
        let now = jiff::Timestamp::now().as_second();
        let secret = std::slice::from_ref(&self.secrets[workload.platform(number)]);
        let headers = signed_headers(secret, &format!("msg_{number}"), now, &body)?;
        let mut request = Request::post("/v1/events").body(Full::new(body))?;
        *request.headers_mut() = headers;
        request.headers_mut().insert(HOST, self.host.clone());

        let mut connection = self.connection().await?;
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        self.idle.lock().await.push((Instant::now(), connection));

        let answer = || format!("the hub answered {}: {}", head.status, String::from_utf8_lossy(&body));
        ensure!(head.status == StatusCode::ACCEPTED, answer());
        let mut accepted: Accepted = serde_json::from_slice(&body)?;
        accepted.wakes.pop().and_then(|wake| wake.run).with_context(answer)
    }

    async fn connection(&self) -> Result<Connection> {
        let last_used = self.idle.lock().await.pop();
        if let Some((_, connection)) = last_used.filter(|(since, _)| since.elapsed() < IDLE_TIMEOUT) {
            return Ok(connection);
        }
        let stream = TcpStream::connect(self.hub).await?;
        stream.set_nodelay(true)?;
        let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(connection)
    }
}
