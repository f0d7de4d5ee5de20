//! Just enough of every platform at once: it says who the bot is, that the author is a member, and pushes events.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use agenthub_protocol::connector::ConnectorKind;
use anyhow::Result;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Request, State};
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};

use crate::parties::Parties;

pub struct Site {
    pub url: String,
    shared: Arc<Shared>,
    senders: [mpsc::UnboundedSender<String>; 2],
}

struct Shared {
    sockets: AtomicUsize,
    mattermost: Mutex<mpsc::UnboundedReceiver<String>>,
    zulip: Mutex<mpsc::UnboundedReceiver<String>>,
}

impl Site {
    pub async fn start(parties: &Parties) -> Result<Self> {
        let ((to_mattermost, mattermost), (to_zulip, zulip)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let shared = Arc::new(Shared {
            sockets: AtomicUsize::new(0),
            mattermost: mattermost.into(),
            zulip: zulip.into(),
        });
        let upgrade = async |State(shared), upgrade: WebSocketUpgrade| {
            upgrade.read_buffer_size(256).on_upgrade(|it| serve_socket(shared, it))
        };
        let routes =
            Router::new().route("/api/v4/websocket", get(upgrade)).route("/api/v1/events", get(long_poll));
        let (routes, listener) =
            (routes.fallback(look_up).with_state(shared.clone()), TcpListener::bind("127.0.0.1:0").await?);
        let url = format!("http://{}", listener.local_addr()?);
        parties.spawn(async {
            Ok(axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes).await?)
        });
        Ok(Self { url, shared, senders: [to_mattermost, to_zulip] })
    }

    /// How many have been opened.
    pub fn sockets(&self) -> usize {
        self.shared.sockets.load(Relaxed)
    }

    pub fn push(&self, kind: ConnectorKind, events: impl Iterator<Item = String>) {
        events.for_each(|event| _ = self.senders[usize::from(kind == ConnectorKind::Zulip)].send(event));
    }
}

async fn serve_socket(shared: Arc<Shared>, mut socket: WebSocket) {
    shared.sockets.fetch_add(1, Relaxed);
    let mut frame = json!({"event": "hello"}).to_string();
    while socket.send(Message::text(frame)).await.is_ok() {
        frame = tokio::select! {
            Some(frame) = async { shared.mattermost.lock().await.recv().await } => frame,
            // Reading answers its pings.
            () = async { while let Some(Ok(_)) = socket.recv().await {} } => return,
        };
    }
}

async fn long_poll(State(shared): State<Arc<Shared>>) -> String {
    let mut events = Vec::new();
    shared.zulip.lock().await.recv_many(&mut events, 256).await;
    format!(r#"{{"events":[{}]}}"#, events.join(","))
}

/// Each platform finds its own fields in the one answer.
async fn look_up(request: Request) -> Json<Value> {
    if request.uri().path() == "/graphql" {
        return Json(
            json!({"data": {"viewer": {"id": "1", "organization": {"id": "team"}}, "user": {"name": "bob"}, "agentActivityCreate": {"success": true}}}),
        );
    }
    Json(json!({
        "ok": true, "code": 0, "id": "1", "user_id": "1", "team_id": "team", "current_user": {"id": 1}, "bot": {"open_id": "1"},
        "roles": "system_user", "permission": "write", "user": {"team_id": "team", "role": 400},
    }))
}
