//! Events from platforms.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use agenthub_protocol::event::{Accepted, Event};
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::signature::{self, KEY_HEADER, Secret, SignatureError};
use agenthub_rpc::{FindSecretRequest, SubmitEventRequest};
use agenthub_web::{Edge, RawBody, Refusal};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;

use crate::Ingress;

/// Secrets by instance and key id. An entry cannot go stale, since the id is the secret's hash, and
/// it need not expire, since the hub checks at each commit that the secret is still live.
pub(crate) type Secrets = quick_cache::sync::Cache<(i64, String), Arc<Secret>>;

/// Tell the hub about a comment
#[utoipa::path(
    post, path = "/v1/events", tag = "platform", security(("signature" = [])), request_body = Event,
    params(
        ("webhook-id" = String, Header, description = "The same on every retry of one event"),
        ("webhook-timestamp" = i64, Header, description = "Unix seconds, within 5 minutes of the hub's clock"),
        ("agenthub-key" = String, Header, description = "The first 16 hex digits of the SHA-256 of the secret's whole text"),
    ),
    responses((status = 202, description = "Committed", body = Accepted)),
)]
pub(crate) async fn send_event(
    State(mut ingress): State<Ingress>,
    Edge { instance, .. }: Edge,
    headers: HeaderMap,
    RawBody(json): RawBody,
) -> Result<Response, Refusal> {
    let key_id = signature::header::<String>(&headers, KEY_HEADER).map_err(refuse)?.to_ascii_lowercase();
    let secret = ingress.secret(instance, &key_id).await?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().cast_signed();
    let webhook_id = secret.verify(&headers, &json, now).map_err(refuse)?.to_string();
    let answer = ingress.hub.submit_event(SubmitEventRequest { instance, key_id, webhook_id, json }).await?;
    Ok(agenthub_web::json(StatusCode::ACCEPTED, answer.into_inner().json))
}

impl Ingress {
    async fn secret(&mut self, instance: i64, key_id: &str) -> Result<Arc<Secret>, Refusal> {
        let find = async {
            let found =
                self.hub.find_secret(FindSecretRequest { instance, key_id: key_id.to_owned() }).await?;
            Ok(Arc::new(found.into_inner().secret.parse().map_err(|_| Problem::unavailable())?))
        };
        self.secrets.get_or_insert_async(&(instance, key_id.to_owned()), find).await
    }
}

fn refuse(error: SignatureError) -> Problem {
    Problem::new(
        if error == SignatureError::Stale { Code::StaleTimestamp } else { Code::InvalidSignature },
        error,
    )
}
