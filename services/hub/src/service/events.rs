//! Takes an event, whether a platform, a connector or the console brought it.

use std::sync::Arc;

use agenthub_domain::command::{Answer, Command, Notification};
use agenthub_domain::record::InstanceId;
use agenthub_domain::routing::Routed;
use agenthub_protocol::event::AnyEvent;
use agenthub_protocol::name::Key;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::signature::ID_HEADER;
use agenthub_rpc as rpc;
use agenthub_rpc::call::SubmitEvent;
use agenthub_telemetry::Span;

use super::{Service, encode, unavailable};

enum Parsed {
    InThread(Box<Notification>),
    Trigger(Box<Routed>),
}

impl Service {
    pub(super) async fn submit_event(&self, request: SubmitEvent) -> Result<rpc::Answer, Problem> {
        let SubmitEvent { instance, key_id, webhook_id, json, traceparent } = request;
        let span = Span::child("hub.accept", traceparent.as_deref());
        let (instance, trace) = (InstanceId(instance), span.traceparent().map(Arc::from));
        let keys = self.store.keys(instance).await.map_err(unavailable)?;
        let webhook_id: Key = webhook_id.parse().map_err(|why| Problem::invalid(ID_HEADER, why))?;

        let (key, id, body) = (key_id.clone(), webhook_id.clone(), json.clone());
        let parsed = self.parse(json.len(), move || {
            Ok(match AnyEvent::parse(&body)? {
                AnyEvent::InThread(it) => Parsed::InThread(Box::new(Notification {
                    trace,
                    ..Notification::new(it, key, id, &keys)
                })),
                AnyEvent::Trigger(it) => {
                    Parsed::Trigger(Box::new(Routed { trace, ..Routed::new(Arc::new(it), &keys) }))
                }
            })
        });
        let answer = match parsed.await? {
            Parsed::InThread(event) => self.commands.call(instance, Command::Event(event)).await?,
            Parsed::Trigger(routed) => self.submit_trigger(instance, &key_id, &webhook_id, *routed).await?,
        };
        if !matches!(answer, Answer::ToSpool) {
            return Ok(encode(answer));
        }
        let body = String::from_utf8_lossy(&json).into_owned();
        self.call(instance, Command::Spool { key_id, webhook_id, body }).await
    }
}
