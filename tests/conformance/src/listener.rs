//! Takes the callbacks that the hub sends, at a path for each platform.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::inbox::{Inbox, Reaction, Received};

type Inboxes = Arc<Mutex<HashMap<String, Inbox>>>;

pub struct Listener {
    /// As the hub sees it.
    pub url: String,
    inboxes: Inboxes,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Listener {
    pub async fn start(address: SocketAddr, public_url: Option<&Url>) -> io::Result<Self> {
        let socket = TcpListener::bind(address).await?;
        let url = match public_url {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None => format!("http://{}", socket.local_addr()?),
        };
        let inboxes = Inboxes::default();
        let routes = Router::new().route("/{*path}", post(receive)).with_state(inboxes.clone());
        let server = tokio::spawn(axum::serve(socket, routes).into_future());
        Ok(Self { url, inboxes, _server: AbortOnDropHandle::new(server) })
    }

    /// Returns the callback URL that leads to `inbox`.
    pub fn admit(&self, name: &str, inbox: &Inbox) -> String {
        self.inboxes.lock().insert(name.to_owned(), inbox.clone());
        format!("{}/{name}", self.url)
    }
}

async fn receive(
    State(inboxes): State<Inboxes>,
    Path(path): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    // A tunnel may or may not strip the public URL's own path.
    let inbox = path.rsplit('/').next().and_then(|name| inboxes.lock().get(name).cloned());
    let reaction = inbox.map_or(Reaction::status(404), |inbox| inbox.receive(Received::new(headers, &body)));
    let status = StatusCode::from_u16(reaction.status).unwrap_or_default();
    let retry_after = AppendHeaders(reaction.retry_after_secs.map(|secs| (RETRY_AFTER, secs)));
    (status, retry_after, Json(reaction.body)).into_response()
}
