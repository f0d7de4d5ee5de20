//! A proxy that makes a sound hub misbehave.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::extract::ws::{self, WebSocket, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH, HOST};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use crate::harness::Instance;

/// What the proxy changes on the way.
pub enum Fault {
    Request(fn(&mut Parts, &Instance)),
    Status(fn(u16) -> u16),
    /// The JSON of an answer.
    Answer(fn(&mut Value)),
    DaemonFrame(fn(&mut Value)),
    CloseCode(fn(u16) -> u16),
}

pub struct Proxy {
    pub url: String,
    server: JoinHandle<()>,
}

struct Behind {
    hub: Instance,
    fault: Fault,
}

impl Proxy {
    pub async fn start(hub: &Instance, fault: Fault) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().route("/v1/daemon", get(open_socket)).fallback(forward);
        let routes = routes.with_state(Arc::new(Behind { hub: hub.clone(), fault }));
        Self { url, server: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn forward(State(behind): State<Arc<Behind>>, mut request: Parts, body: Bytes) -> Response {
    if let Fault::Request(spoil) = behind.fault {
        spoil(&mut request, &behind.hub);
    }
    request.headers.remove(HOST);
    let onward = behind.hub.anonymous().request(request.method, &request.uri.to_string());
    let answer = onward.headers(request.headers).body(body).send().await.unwrap();
    let (mut status, mut headers) = (answer.status(), answer.headers().clone());
    if let Fault::Status(spoil) = behind.fault {
        status = spoil(status.as_u16()).try_into().unwrap();
    }
    let mut body = answer.bytes().await.unwrap();
    if let (Fault::Answer(spoil), Ok(mut json)) = (&behind.fault, serde_json::from_slice(&body)) {
        spoil(&mut json);
        headers.remove(CONTENT_LENGTH);
        body = json.to_string().into();
    }
    (status, headers, body).into_response()
}

async fn open_socket(
    State(behind): State<Arc<Behind>>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response {
    let url = format!("{}/v1/daemon", behind.hub.url().replacen("http", "ws", 1));
    let mut request = url.into_client_request().unwrap();
    request.headers_mut().extend(headers.get(AUTHORIZATION).map(|token| (AUTHORIZATION, token.clone())));
    match connect_async(request).await {
        Ok((hub, _)) => upgrade.on_upgrade(async move |daemon| _ = relay(daemon, hub, &behind.fault).await),
        Err(Error::Http(refusal)) => (refusal.status(), refusal.into_body().unwrap()).into_response(),
        Err(error) => panic!("cannot reach the hub: {error}"),
    }
}

/// Until either side goes.
async fn relay(
    mut daemon: WebSocket,
    mut hub: WebSocketStream<MaybeTlsStream<TcpStream>>,
    fault: &Fault,
) -> Option<()> {
    loop {
        tokio::select! {
            message = daemon.recv() => if let ws::Message::Text(text) = message?.ok()? {
                let mut frame = serde_json::from_str(&text).unwrap();
                if let Fault::DaemonFrame(spoil) = fault {
                    spoil(&mut frame);
                }
                hub.send(Message::text(frame.to_string())).await.ok()?;
            },
            message = hub.next() => match message?.ok()? {
                Message::Text(text) => daemon.send(ws::Message::text(text.as_str())).await.ok()?,
                Message::Close(Some(close)) => {
                    let code = close.code.into();
                    let code = if let Fault::CloseCode(spoil) = fault { spoil(code) } else { code };
                    let close = ws::CloseFrame { code, reason: close.reason.as_str().into() };
                    return daemon.send(ws::Message::Close(Some(close))).await.ok();
                }
                _ => {}
            },
        }
    }
}
