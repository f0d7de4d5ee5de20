//! A platform's registration and its callback server, which verifies every signature.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::callback::Callback;
use agenthub_protocol::event::Author;
use agenthub_protocol::owner::{NamePattern, PlatformSpec, SettingsPatch, Visibility};
use agenthub_protocol::signature::{self, KEY_HEADER, Secret};
use agenthub_sdk::Owner;
use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use crate::clock::Clock;
use crate::parties::Parties;

/// Somebody who may wake an agent on these platforms.
pub fn member() -> Result<Author> {
    Ok(Author { id: "u7".parse()?, name: Some("bob".into()), role: Some("member".into()), bot: false })
}

/// A reused thread would spend the default budget in its first seconds.
pub async fn lift_wake_budget(owner: &Owner) -> Result<()> {
    let budget = SettingsPatch { thread_wakes_per_hour: Some(1_000_000), ..SettingsPatch::default() };
    owner.patch_settings(&budget).await?;
    Ok(())
}

/// For a mode whose daemons are away for long. The check takes no callback but a reply.
pub async fn delay_offline_notice(owner: &Owner) -> Result<()> {
    let delay = SettingsPatch { offline_notice_secs: Some(86_400), ..SettingsPatch::default() };
    owner.patch_settings(&delay).await?;
    Ok(())
}

/// A platform that takes replies and one other kind of callback.
pub fn spec(address: SocketAddr, other: ActionType) -> Result<PlatformSpec> {
    Ok(PlatformSpec {
        actions: [ActionType::Reply, other].into(),
        ..PlatformSpec::new(
            Some(format!("http://{address}/").parse()?),
            Visibility::Private,
            [NamePattern::All],
        )
    })
}

/// Registers a platform that is called back at `address`, and returns its secret.
pub async fn register(owner: &Owner, name: &str, address: SocketAddr) -> Result<Secret> {
    let spec = spec(address, ActionType::Status)?;
    owner.put_platform(&name.parse()?, &spec).await?.secret.context("the new platform has no secret")
}

/// The callback server of one platform, or of many.
pub struct Receiver<Record> {
    parties: Parties,
    /// By key id.
    secrets: HashMap<String, Secret>,
    clock: Clock,
    record: Record,
}

impl<Record: Fn(Callback) -> Result<()> + Send + Sync + 'static> Receiver<Record> {
    /// `record` gets each verified callback before it is answered.
    pub fn new(parties: &Parties, secrets: impl IntoIterator<Item = Secret>, record: Record) -> Self {
        let secrets = secrets.into_iter().map(|secret| (secret.key_id().to_owned(), secret)).collect();
        Self { parties: parties.clone(), secrets, clock: Clock::default(), record }
    }

    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    pub fn listen(self, listener: TcpListener) {
        let receiver = Arc::new(self);
        receiver.parties.clone().spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.context("a platform cannot accept a connection")?;
                stream.set_nodelay(true)?;
                tokio::spawn(Arc::clone(&receiver).serve(stream));
            }
        });
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| self.answer(request));
        // A broken connection is the hub's to retry; the history shows whether it did.
        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, request: Request<Incoming>) -> hyper::Result<Response<Empty<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let callback = self.verify(&head.headers, &body).context("a callback does not verify");
        callback.and_then(&self.record).unwrap_or_else(|error| self.parties.fail(error));
        Ok(Response::default())
    }

    fn verify(&self, headers: &HeaderMap, body: &[u8]) -> Result<Callback> {
        let key: String = signature::header(headers, KEY_HEADER)?;
        let secret = self.secrets.get(&key).context("it has the key of another platform")?;
        secret.verify(headers, body, self.clock.unix_secs())?;
        Ok(serde_json::from_slice(body)?)
    }
}
