//! The ingress role: it checks the size, pace and signature of what platforms and agents send, and
//! passes it to the hub. It has no database.

mod agent;
mod calls;
mod events;
mod hooks;
mod watch;

use std::sync::Arc;

use agenthub_bus::RateLimiter;
use agenthub_outbound::Outbound;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::{Discovery, VERSION};
use agenthub_rpc::Hubs;
use axum::routing::options;
use axum::{Json, Router};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::calls::Calls;

const FEATURES: [&str; 19] = [
    "events",
    "connectors",
    "pull",
    "transfer",
    "triggers",
    "replay",
    "daemon",
    "actions",
    "owner",
    "questions",
    "attachments",
    "pairing",
    "commands",
    "history",
    "handoffs",
    "custom_actions",
    "suggestions",
    "schedules",
    "watch",
];
const CACHED_SECRETS: usize = 50_000;

#[derive(Clone)]
pub struct Ingress {
    calls: Arc<Calls>,
    senders: Arc<events::Senders>,
    receivers: Arc<hooks::Receivers>,
    rates: RateLimiter,
    /// For connectors to ask their platforms about an author.
    outbound: Outbound,
}

impl Ingress {
    pub fn new(hubs: &Hubs, rates: RateLimiter, outbound: Outbound) -> Self {
        Self {
            calls: Arc::new(Calls::new(hubs)),
            senders: Arc::new(events::Senders::new(CACHED_SECRETS)),
            receivers: Arc::new(hooks::Receivers::new(CACHED_SECRETS)),
            rates,
            outbound,
        }
    }

    pub fn is_linked(&self) -> bool {
        self.calls.links.any()
    }

    /// Call it only after the signature, so that a stranger cannot use an instance's allowance up.
    async fn admit(&self, instance: i64, events_per_second: Option<u32>) -> Result<(), Problem> {
        match events_per_second {
            Some(limit) if !self.rates.admit(instance, limit).await => Err(Problem::new(
                Code::RateLimited,
                format_args!("this instance's plan allows {limit} events a second"),
            )),
            _ => Ok(()),
        }
    }

    pub fn router(&self) -> Router {
        Router::from(routes()).with_state(self.clone())
    }
}

pub fn openapi() -> utoipa::openapi::OpenApi {
    routes().into_openapi()
}

fn routes() -> OpenApiRouter<Ingress> {
    OpenApiRouter::new()
        .routes(routes!(discover))
        .routes(routes!(events::send_event))
        .routes(routes!(hooks::take_hook))
        .routes(routes!(agent::fetch_run))
        .routes(routes!(agent::act))
        .routes(routes!(agent::ask))
        .routes(routes!(watch::watch))
        .route("/v1/run/watch", options(watch::preflight))
}

/// The protocol version and the features of this hub
#[utoipa::path(get, path = "/v1", tag = "platform", responses((status = 200, description = "OK", body = Discovery)))]
async fn discover() -> Json<Discovery> {
    Json(Discovery { protocol: VERSION, features: FEATURES.map(str::to_owned).into() })
}
