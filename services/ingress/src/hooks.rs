//! Webhooks in a platform's own format, which its connector verifies and turns into events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use agenthub_connectors::{Hook, Site};
use agenthub_protocol::json;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::tenancy::InstanceName;
use agenthub_rpc::FindConnectorRequest;
use agenthub_rpc::call::{Request, SubmitEvent};
use agenthub_rpc::ingress_client::IngressClient;
use agenthub_telemetry::Span;
use agenthub_web::{Addressed, Path, RawBody, Refusal};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;

use crate::Ingress;

/// After this long a connector's settings are read again.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// By instance and platform.
pub(crate) type Receivers = quick_cache::sync::Cache<(InstanceName, String), Arc<Receiver>>;

pub(crate) struct Receiver {
    connector: agenthub_rpc::Connector,
    site: Arc<Site>,
    read_at: Instant,
}

/// Take a webhook from a platform that has a connector, signed in that platform's way
#[utoipa::path(
    post, path = "/v1/hooks/{name}", tag = "platform", security(("webhook" = [])), params(("name" = String, Path)),
    request_body = Object, responses((status = 200, description = "Committed, or of no interest", body = Object)),
)]
pub(crate) async fn take_hook(
    State(ingress): State<Ingress>,
    Addressed(name): Addressed,
    Path(platform): Path,
    headers: HeaderMap,
    RawBody(body): RawBody,
) -> Result<Response, Refusal> {
    let (key, hook) = ((name, platform), Hook::new(&headers, &body));
    let known = ingress.receivers.get(&key);
    if let Some(known) = known.as_ref().filter(|it| it.read_at.elapsed() < FRESH_FOR) {
        match ingress.receive(&key.0, known, &hook).await {
            // Its settings may have changed within that second.
            Err(Refusal(problem)) if problem.code == Code::Unauthorized => {}
            answer => return answer,
        }
    }
    let receiver = ingress.read_receiver(&key, known).await?;
    ingress.receive(&key.0, &receiver, &hook).await
}

impl Ingress {
    async fn read_receiver(
        &self,
        key: &(InstanceName, String),
        known: Option<Arc<Receiver>>,
    ) -> Result<Arc<Receiver>, Refusal> {
        let mut hub = IngressClient::new(self.calls.links.channel(key.0.as_str()).await?);
        let request = FindConnectorRequest { instance_name: key.0.to_string(), platform: key.1.clone() };
        let connector = hub.find_connector(request).await?.into_inner();
        // It remembers roles and tokens.
        let site = match known
            .or_else(|| self.receivers.get(key))
            .filter(|it| it.connector.json == connector.json)
        {
            Some(known) => known.site.clone(),
            None => Arc::new(Site::new(json::parse(connector.json.as_bytes())?, self.outbound.clone())?),
        };
        let receiver = Arc::new(Receiver { connector, site, read_at: Instant::now() });
        self.receivers.insert(key.clone(), receiver.clone());
        Ok(receiver)
    }

    async fn receive(
        &self,
        name: &InstanceName,
        receiver: &Receiver,
        hook: &Hook<'_>,
    ) -> Result<Response, Refusal> {
        let Receiver { connector, site, .. } = receiver;
        let verified = site.verify(hook)?;
        self.admit(connector.instance, connector.events_per_second).await?;
        let span = Span::root("ingress.hook");
        span.set("agenthub.instance", name.as_str());
        let received = site.receive(verified).await.map_err(|error| {
            Problem::new(Code::Unavailable, format_args!("the platform could not be asked about it: {error}"))
        })?;
        for event in received.events {
            let event = SubmitEvent {
                instance: connector.instance,
                key_id: connector.key_id.clone(),
                webhook_id: agenthub_rpc::new_webhook_id(),
                json: json::encode(&event).into(),
                traceparent: span.traceparent(),
            };
            self.calls.call(name.as_str(), Request::Event(event)).await?;
        }
        Ok(agenthub_web::json(
            StatusCode::OK,
            received.answer.map_or_else(|| "{}".to_owned(), |it| it.to_string()),
        ))
    }
}
