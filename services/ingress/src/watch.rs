//! `/v1/run/watch`: a run's AG-UI events, as server-sent events.
//!
//! Any web page may call it, since the token is all that counts and no cookie is read.

use std::convert::Infallible;

use agenthub_protocol::problem::Problem;
use agenthub_rpc::WatchRequest;
use agenthub_rpc::ingress_client::IngressClient;
use agenthub_web::{Addressed, Bearer, Query, Refusal};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::Ingress;

const ANY_PAGE: [(header::HeaderName, &str); 2] = [
    (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type"),
];

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct InUrl {
    /// In place of the header, which a browser's `EventSource` cannot send.
    token: Option<String>,
}

/// Watch a run live. AG-UI clients `POST`, and their body is ignored
#[utoipa::path(
    method(get, post), path = "/v1/run/watch", tag = "platform", security(("watch" = [])), params(InUrl),
    responses((status = 200, description = "AG-UI events, until the run ends", content_type = "text/event-stream", body = String)),
)]
pub(crate) async fn watch(
    State(ingress): State<Ingress>,
    Addressed(name): Addressed,
    bearer: Result<Bearer, Refusal>,
    Query(InUrl { token }): Query<InUrl>,
) -> Response {
    let stream = async {
        let token = bearer.map(|Bearer(token)| token.expose().to_owned()).ok().or(token);
        let token = token.ok_or_else(|| Problem::unauthorized("watch token"))?;
        let mut hub = IngressClient::new(ingress.calls.links.channel(name.as_str()).await?);
        let events = hub.watch(WatchRequest { instance_name: name.to_string(), token }).await?.into_inner();
        let events = events
            .filter_map(async |event| Some(Ok::<_, Infallible>(Event::default().data(event.ok()?.json))));
        Ok::<_, Refusal>(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())))
    };
    (ANY_PAGE, stream.await).into_response()
}

pub(crate) async fn preflight() -> impl IntoResponse {
    (StatusCode::NO_CONTENT, ANY_PAGE)
}
