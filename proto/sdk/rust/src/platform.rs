use std::time::{SystemTime, UNIX_EPOCH};

use agenthub_protocol::callback::Callback;
use agenthub_protocol::event::{Accepted, Event};
use agenthub_protocol::json;
use agenthub_protocol::signature::{Secret, signed_headers};
use agenthub_protocol::trigger::Trigger;
use http::{HeaderMap, Method};

use crate::hub::send_retrying;
use crate::{Error, Hub};

/// A platform's side of the protocol: it sends events and checks callbacks.
#[derive(Debug, Clone)]
pub struct Platform {
    hub: Hub,
    secret: Secret,
}

impl Platform {
    pub fn new(hub: Hub, secret: Secret) -> Self {
        Self { hub, secret }
    }

    /// Sends an event, retrying passing failures under one `webhook-id`.
    pub async fn notify(&self, event: &Event) -> Result<Accepted, Error> {
        self.send(json::encode(event)).await
    }

    /// Sends a trigger, likewise.
    pub async fn trigger(&self, trigger: &Trigger) -> Result<Accepted, Error> {
        self.send(json::encode(trigger)).await
    }

    async fn send(&self, body: String) -> Result<Accepted, Error> {
        let id = format!("msg_{}", uuid::Uuid::new_v4().simple());

        send_retrying(|| {
            let headers =
                signed_headers(std::slice::from_ref(&self.secret), &id, unix_now(), body.as_bytes())?;
            Ok(self.hub.request(Method::POST, &["events"]).headers(headers).body(body.clone()))
        })
        .await
    }

    /// Verifies and parses a callback. The same callback can arrive twice, with the same `id`.
    pub fn callback(&self, headers: &HeaderMap, body: &[u8]) -> Result<Callback, Error> {
        self.secret.verify(headers, body, unix_now())?;
        Ok(serde_json::from_slice(body)?)
    }
}

fn unix_now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().cast_signed()
}
