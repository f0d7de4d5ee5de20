//! A platform's callback server, which verifies every signature.

use std::sync::Arc;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::callback::{CallbackBody, Reply};
use agenthub_protocol::owner::{AgentPattern, PlatformSpec, Visibility};
use agenthub_protocol::signature::Secret;
use agenthub_sdk::{Owner, Platform};
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

use crate::scene::Scene;

struct Receiver {
    scene: Arc<Scene>,
    platform: Platform,
}

/// Registers a platform, starts its callback server and returns its secret.
pub async fn start(scene: &Arc<Scene>, owner: &Owner, index: u32) -> Result<Secret> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let spec = PlatformSpec {
        callback: format!("http://{}/", listener.local_addr()?).parse()?,
        visibility: Visibility::Private,
        agents: [AgentPattern::All].into(),
        actions: [ActionType::Reply].into(),
        roles: Default::default(),
        users: Default::default(),
    };
    let created = owner.put_platform(&format!("platform-{index}").parse()?, &spec).await?;
    let secret = created.secret.context("the new platform has no secret")?;
    let platform = Platform::new(owner.hub().clone(), secret.clone());
    let receiver = Arc::new(Receiver { scene: Arc::clone(scene), platform });
    scene.spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.context("a platform cannot accept a connection")?;
            stream.set_nodelay(true)?;
            tokio::spawn(Arc::clone(&receiver).serve(stream));
        }
    });
    Ok(secret)
}

impl Receiver {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| self.answer(request));
        // A broken connection is the hub's to retry; the history shows whether it did.
        let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(&self, request: Request<Incoming>) -> hyper::Result<Response<Empty<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        self.record(&head.headers, &body).unwrap_or_else(|error| self.scene.fail(error));
        Ok(Response::default())
    }

    fn record(&self, headers: &hyper::HeaderMap, body: &[u8]) -> Result<()> {
        let callback = self.platform.callback(headers, body).context("a callback does not verify")?;
        let (CallbackBody::Reply(Reply { text, notice: None, .. }), Some(run)) =
            (&callback.body, &callback.run)
        else {
            bail!("expected an agent's reply, got {callback:?}");
        };
        for number in self.scene.workload.cycles_of_reply(text)? {
            let thread = self.scene.workload.thread(number);
            ensure!(callback.thread.as_str() == thread, "a reply for {thread} came to {}", callback.thread);
            self.scene.history().answered(number, run.clone(), callback.id.clone());
        }
        Ok(())
    }
}
