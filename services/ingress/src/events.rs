//! Events from platforms.

use std::sync::Arc;

use agenthub_protocol::event::{Accepted, AnyEvent};
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::signature::{self, KEY_HEADER, Secret, SignatureError};
use agenthub_protocol::tenancy::InstanceName;
use agenthub_rpc::FindSecretRequest;
use agenthub_rpc::call::{Request, SubmitEvent};
use agenthub_rpc::ingress_client::IngressClient;
use agenthub_telemetry::Span;
use agenthub_web::{Addressed, RawBody, Refusal};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use jiff::Timestamp;

use crate::Ingress;

/// What an instance's name and a key id stand for. Entries need no expiry: the id is the secret's
/// hash, the hub checks at each commit that the secret is still live, and its answers keep the limit
/// up to date.
pub(crate) type Senders = quick_cache::sync::Cache<(InstanceName, String), Arc<Sender>>;

#[derive(Clone)]
pub(crate) struct Sender {
    instance: i64,
    secret: Secret,
    events_per_second: Option<u32>,
}

/// Tell the hub about a comment
#[utoipa::path(
    post, path = "/v1/events", tag = "platform", security(("signature" = [])), request_body = AnyEvent,
    params(
        ("webhook-id" = String, Header, description = "The same on every retry of one event"),
        ("webhook-timestamp" = i64, Header, description = "Unix seconds, within 5 minutes of the hub's clock"),
        ("agenthub-key" = String, Header, description = "The first 16 hex digits of the SHA-256 of the secret's whole text"),
    ),
    responses((status = 202, description = "Committed", body = Accepted)),
)]
pub(crate) async fn send_event(
    State(ingress): State<Ingress>,
    Addressed(name): Addressed,
    headers: HeaderMap,
    RawBody(json): RawBody,
) -> Result<Response, Refusal> {
    let key_id = signature::header::<String>(&headers, KEY_HEADER).map_err(refuse)?.to_ascii_lowercase();
    let key = (name, key_id);
    let sender = ingress.senders.get_or_insert_async(&key, ingress.find_sender(&key.0, &key.1)).await?;
    let now = Timestamp::now().as_second();
    let webhook_id = sender.secret.verify(&headers, &json, now).map_err(refuse)?.to_string();
    ingress.admit(sender.instance, sender.events_per_second).await.inspect_err(|_| {
        if sender.events_per_second == Some(0) {
            // No event gets through to bring news of a better plan.
            ingress.senders.remove(&key);
        }
    })?;

    let span = Span::root("ingress.event");
    span.set("agenthub.instance", key.0.as_str());
    let event = SubmitEvent {
        instance: sender.instance,
        key_id: key.1.clone(),
        webhook_id,
        json,
        traceparent: span.traceparent(),
    };
    let answer = ingress.calls.call(key.0.as_str(), Request::Event(event)).await.inspect_err(|problem| {
        span.fail(&problem.code.to_string());
        if matches!(problem.code, Code::Unauthorized | Code::Suspended | Code::NotFound) {
            ingress.senders.remove(&key);
        }
    })?;
    if answer.events_per_second != sender.events_per_second {
        ingress.senders.insert(
            key,
            Arc::new(Sender { events_per_second: answer.events_per_second, ..Sender::clone(&sender) }),
        );
    }
    Ok(agenthub_web::json(StatusCode::ACCEPTED, answer.json))
}

impl Ingress {
    async fn find_sender(&self, name: &InstanceName, key_id: &str) -> Result<Arc<Sender>, Refusal> {
        let mut hub = IngressClient::new(self.calls.links.channel(name.as_str()).await?);
        let request = FindSecretRequest { instance_name: name.to_string(), key_id: key_id.to_owned() };
        let found = hub.find_secret(request).await?.into_inner();
        let secret = found.secret.parse().map_err(|_| Problem::unavailable())?;
        Ok(Arc::new(Sender { instance: found.instance, secret, events_per_second: found.events_per_second }))
    }
}

fn refuse(error: SignatureError) -> Problem {
    Problem::new(
        if error == SignatureError::Stale { Code::StaleTimestamp } else { Code::InvalidSignature },
        error,
    )
}
