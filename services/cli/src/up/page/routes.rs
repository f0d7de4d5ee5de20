//! The page's HTTP routes: its files, the browser's two calls, and the hub's callback.

use std::sync::Arc;
use std::time::Duration;

use agenthub_sdk::Error;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::board::NoSuchThread;
use super::notifier::COMMENT_BYTES;
use super::thread::Number;
use super::{CALLBACK_PATH, Page, guard, view};

const LONG_POLL: Duration = Duration::from_secs(20);

type Refusal = (StatusCode, String);

pub fn router(page: Arc<Page>) -> Router {
    Router::new()
        .route("/api/view", get(view))
        .route("/api/comments", post(comment))
        .route_layer(from_fn_with_state(page.clone(), guard::has_key))
        .route(CALLBACK_PATH, post(callback))
        .route("/", file("text/html; charset=utf-8", include_str!("assets/index.html")))
        .route("/page.css", file("text/css; charset=utf-8", include_str!("assets/page.css")))
        .route("/page.js", file("text/javascript; charset=utf-8", include_str!("assets/page.js")))
        .route("/icon.svg", file("image/svg+xml", include_str!("assets/icon.svg")))
        .layer(from_fn(guard::same_origin))
        .with_state(page)
}

fn file(media_type: &'static str, contents: &'static str) -> MethodRouter<Arc<Page>> {
    get(move || async move { ([(CONTENT_TYPE, media_type)], contents) })
}

#[derive(Deserialize)]
struct ViewQuery {
    thread: Option<Number>,
    /// The version that the browser has. The answer waits for another.
    after: Option<u64>,
}

async fn view(State(page): State<Arc<Page>>, Query(query): Query<ViewQuery>) -> Result<Json<Value>, Refusal> {
    let mut changes = page.board.changes.clone();
    let _ = tokio::time::timeout(LONG_POLL, changes.wait_for(|&version| Some(version) != query.after)).await;
    let shown = page.clone();
    page.board.with(move |board| Ok(Json(view::render(&shown, board, query.thread)))).await.map_err(refusal)
}

#[derive(Deserialize)]
struct NewComment {
    /// Absent to start a new thread.
    thread: Option<Number>,
    text: String,
}

async fn comment(
    State(page): State<Arc<Page>>,
    Json(NewComment { thread, text }): Json<NewComment>,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    if text.len() > COMMENT_BYTES {
        let limit = format!("A comment holds up to {} KiB.", COMMENT_BYTES / 1024);
        return Err((StatusCode::PAYLOAD_TOO_LARGE, limit));
    }
    if text.trim().is_empty() || text.contains('\0') {
        let rule = "A comment needs some text, and cannot hold a NUL character.";
        return Err((StatusCode::UNPROCESSABLE_ENTITY, rule.to_owned()));
    }
    let thread = page.board.with(move |board| board.comment(thread, text)).await.map_err(refusal)?;
    Ok((StatusCode::CREATED, Json(json!({"thread": thread}))))
}

async fn callback(
    State(page): State<Arc<Page>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<StatusCode, Refusal> {
    let callback = page.platform.callback(&headers, &body).map_err(|error| match error {
        Error::Signature(_) => (StatusCode::UNAUTHORIZED, error.to_string()),
        _ => (StatusCode::BAD_REQUEST, error.to_string()),
    })?;
    page.board.with(move |board| board.receive(callback)).await.map_err(refusal)?;
    Ok(StatusCode::NO_CONTENT)
}

fn refusal(error: anyhow::Error) -> Refusal {
    if error.is::<NoSuchThread>() {
        return (StatusCode::NOT_FOUND, error.to_string());
    }
    tracing::error!("{error:#}");
    (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
}
