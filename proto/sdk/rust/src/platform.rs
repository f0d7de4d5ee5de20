use agenthub_protocol::callback::Callback;
use agenthub_protocol::event::{Accepted, Event, WakeOutcome};
use agenthub_protocol::json;
use agenthub_protocol::signature::{Secret, signed_headers};
use agenthub_protocol::trigger::Trigger;
use http::{HeaderMap, Method};
use jiff::Timestamp;

use crate::hub::send_retrying;
use crate::{Error, Hub, Receiver};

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

    /// Sends an event, retrying passing failures under one `webhook-id`, and warns of a refused wake.
    pub async fn notify(&self, event: &Event) -> Result<Accepted, Error> {
        self.send(json::encode(event)).await
    }

    /// Sends a trigger, likewise.
    pub async fn trigger(&self, trigger: &Trigger) -> Result<Accepted, Error> {
        self.send(json::encode(trigger)).await
    }

    async fn send(&self, body: String) -> Result<Accepted, Error> {
        let id = format!("msg_{}", uuid::Uuid::new_v4().simple());

        let accepted: Accepted = send_retrying(|| {
            let headers =
                signed_headers(std::slice::from_ref(&self.secret), &id, unix_now(), body.as_bytes())?;
            Ok(self.hub.request(Method::POST, &["events"]).headers(headers).body(body.clone()))
        })
        .await?;
        for wake in accepted.wakes.iter().filter(|wake| wake.outcome == WakeOutcome::Refused) {
            let reason = wake.reason.as_deref();
            tracing::warn!(event = %accepted.event, agent = %wake.agent, reason, "the hub refused a wake");
        }
        Ok(accepted)
    }

    /// A receiver of this platform's callbacks, which remembers them in memory. Keep it between requests.
    pub fn receiver(&self) -> Receiver {
        Receiver::new(self.secret.clone())
    }

    /// Verifies and parses a callback. The same callback can arrive twice, with the same `id`.
    pub fn callback(&self, headers: &HeaderMap, body: &[u8]) -> Result<Callback, Error> {
        self.secret.verify(headers, body, unix_now())?;
        Ok(serde_json::from_slice(body)?)
    }
}

pub(crate) fn unix_now() -> i64 {
    Timestamp::now().as_second()
}

#[cfg(test)]
mod tests;
