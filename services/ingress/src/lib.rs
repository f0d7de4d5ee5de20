//! The ingress role: it checks the size, pace and signature of what platforms and agents send, and
//! passes it to the hub. It has no database.

mod agent;
mod events;

use std::sync::Arc;

use agenthub_protocol::{Discovery, VERSION};
use agenthub_rpc::Channel;
use agenthub_rpc::ingress_client::IngressClient;
use axum::Json;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

const FEATURES: [&str; 4] = ["events", "daemon", "actions", "owner"];

#[derive(Clone)]
struct Ingress {
    hub: IngressClient<Channel>,
    secrets: Arc<events::Secrets>,
}

pub fn router(hub: Channel) -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(discover))
        .routes(routes!(events::send_event))
        .routes(routes!(agent::fetch_run))
        .routes(routes!(agent::act))
        .with_state(Ingress { hub: IngressClient::new(hub), secrets: Arc::new(events::Secrets::new(50_000)) })
}

/// The protocol version and the features of this hub
#[utoipa::path(get, path = "/v1", tag = "platform", responses((status = 200, description = "OK", body = Discovery)))]
async fn discover() -> Json<Discovery> {
    Json(Discovery { protocol: VERSION, features: FEATURES.map(str::to_owned).into() })
}
