//! Verifies a callback, drops it if it is a repeat, and decides the answer, for any HTTP server.

use std::fmt::Display;
use std::sync::Arc;

use agenthub_protocol::callback::{Callback, CallbackAnswer, CallbackBody};
use agenthub_protocol::json;
use agenthub_protocol::name::Key;
use agenthub_protocol::signature::Secret;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use crate::platform::unix_now;
use crate::{Claim, DeliveryStore, MemoryStore};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, Clone, PartialEq)]
pub enum Received {
    Callback(Box<Callback>),
    /// A signed body of no known type: a later hub's, or a rule's own.
    Unknown {
        id: Key,
        body: Value,
    },
}

/// Clones share their store.
#[derive(Clone)]
pub struct Receiver {
    secret: Secret,
    store: Arc<dyn DeliveryStore>,
}

impl Receiver {
    /// It holds the largest reply or attachment. Have the server read no more than this.
    pub const MAX_BODY: usize = 2 << 20;

    pub(crate) fn new(secret: Secret) -> Self {
        Self { secret, store: Arc::new(MemoryStore::default()) }
    }

    pub fn with_store(self, store: Arc<dyn DeliveryStore>) -> Self {
        Self { store, ..self }
    }

    /// Gives a new, verified callback to `handler`, and returns what to answer the hub.
    ///
    /// An error or a panic is a 500, which the hub tries again. The handler runs as a task of its own, so
    /// it finishes even if the hub hangs up and the server drops this future.
    pub async fn receive<F>(
        &self,
        headers: &HeaderMap,
        body: &[u8],
        handler: impl FnOnce(Received) -> F + Send + 'static,
    ) -> Response<String>
    where
        F: Future<Output = Result<CallbackAnswer, BoxError>> + Send + 'static,
    {
        self.receive_at(unix_now(), headers, body, handler).await
    }

    async fn receive_at<F>(
        &self,
        now_secs: i64,
        headers: &HeaderMap,
        body: &[u8],
        handler: impl FnOnce(Received) -> F + Send + 'static,
    ) -> Response<String>
    where
        F: Future<Output = Result<CallbackAnswer, BoxError>> + Send + 'static,
    {
        if body.len() > Self::MAX_BODY {
            return refusal(StatusCode::PAYLOAD_TOO_LARGE, "the body is too large");
        }
        let id = match self.secret.verify(headers, body, now_secs) {
            Ok(id) => id,
            Err(error) => return refusal(StatusCode::UNAUTHORIZED, error),
        };
        let Ok(body) = serde_json::from_slice::<Value>(body) else {
            return refusal(StatusCode::BAD_REQUEST, "the body is not JSON");
        };
        let callback = Callback::deserialize(&body).ok();
        // It only reads, and its answer is too large to keep.
        let is_history = matches!(callback, Some(Callback { body: CallbackBody::History { .. }, .. }));
        let received = match callback {
            Some(callback) => Received::Callback(Box::new(callback)),
            None => Received::Unknown { id: id.clone(), body },
        };

        let handling = async move {
            let answer = tokio::spawn(async move { handler(received).await }).await??;
            Ok(json::encode(&answer))
        };
        let outcome = if is_history {
            handling.await.map(|answer| response(StatusCode::OK, answer))
        } else {
            let task = tokio::spawn(once(self.store.clone(), id.clone(), handling));
            task.await.unwrap_or_else(|panic| Err(panic.into()))
        };
        outcome.unwrap_or_else(|error| {
            tracing::error!(%id, %error, "a callback failed");
            refusal(StatusCode::INTERNAL_SERVER_ERROR, "the callback was not handled")
        })
    }
}

async fn once(
    store: Arc<dyn DeliveryStore>,
    id: Key,
    handling: impl Future<Output = Result<String, BoxError>>,
) -> Result<Response<String>, BoxError> {
    match store.claim(id.as_str()).await? {
        Claim::Claimed => {}
        Claim::Handled { answer } => return Ok(response(StatusCode::OK, answer)),
        Claim::Busy => {
            // Not 2xx, since the first try may yet fail; not 409, which counts towards a dead letter.
            let mut busy = refusal(StatusCode::SERVICE_UNAVAILABLE, "this callback is being handled");
            busy.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
            return Ok(busy);
        }
    }
    let answer = handling.await;
    let recording = match &answer {
        Ok(answer) => store.complete(id.as_str(), answer),
        Err(_) => store.release(id.as_str()),
    };
    // The hub must hear how the handler fared, whether or not the store did.
    if let Err(error) = recording.await {
        tracing::error!(%id, %error, "the delivery store failed");
    }
    Ok(response(StatusCode::OK, answer?))
}

fn response(status: StatusCode, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn refusal(status: StatusCode, why: impl Display) -> Response<String> {
    response(status, serde_json::json!({"error": why.to_string()}).to_string())
}

#[cfg(test)]
mod tests;
