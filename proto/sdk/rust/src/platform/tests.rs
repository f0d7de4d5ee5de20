use agenthub_protocol::signature::Secret;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{Hub, Platform};

#[tokio::test]
async fn only_a_refused_wake_is_warned_of() {
    let answer = json!({"event": "evt_1", "duplicate": false, "wakes": [
        {"agent": "codex", "outcome": "queued", "run": "run_1"},
        {"agent": "claude", "outcome": "refused", "reason": "not_allowed"},
    ]});
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hub = Hub::new(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
    let routes = Router::new().route("/v1/events", post(|| async { Json(answer) }));
    tokio::spawn(axum::serve(listener, routes).into_future());

    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _logging = tracing::subscriber::set_default(subscriber);
    let event = json!({"type": "comment", "thread": "t", "author": {"id": 7}, "text": "@claude @codex"});
    let platform = Platform::new(hub, Secret::from_bytes(&[7; 32]));
    let accepted = platform.notify(&serde_json::from_value(event).unwrap()).await.unwrap();

    assert_eq!(accepted.wakes.len(), 2);
    let log = std::fs::read_to_string(log.path()).unwrap();
    assert!(["WARN", "claude", "not_allowed"].iter().all(|word| log.contains(word)), "{log}");
    assert!(!log.contains("codex"), "{log}");
}
