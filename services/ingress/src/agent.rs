//! Calls made with a run's token.

use agenthub_protocol::action::{Action, ActionAccepted, IDEMPOTENCY_HEADER};
use agenthub_protocol::frame::Assignment;
use agenthub_protocol::problem::Problem;
use agenthub_rpc::{ActRequest, FetchRunRequest};
use agenthub_web::{Bearer, Edge, RawBody, Refusal};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;

use crate::Ingress;

/// The whole run, with the text that did not fit in its frame
#[utoipa::path(
    get, path = "/v1/run", tag = "agent", security(("run" = [])),
    responses((status = 200, description = "OK", body = Assignment)),
)]
pub(crate) async fn fetch_run(
    State(mut ingress): State<Ingress>,
    Edge { instance, .. }: Edge,
    Bearer(token): Bearer,
) -> Result<Response, Refusal> {
    let answer =
        ingress.hub.fetch_run(FetchRunRequest { instance, token: token.expose().to_owned() }).await?;
    Ok(agenthub_web::json(StatusCode::OK, answer.into_inner().json))
}

/// Take an action in the run's thread
#[utoipa::path(
    post, path = "/v1/run/actions", tag = "agent", security(("run" = [])), request_body = Action,
    params(("idempotency-key" = Option<String>, Header, description = "Within a run, a key takes effect once")),
    responses((status = 202, description = "Committed", body = ActionAccepted)),
)]
pub(crate) async fn act(
    State(mut ingress): State<Ingress>,
    Edge { instance, .. }: Edge,
    Bearer(token): Bearer,
    headers: HeaderMap,
    RawBody(json): RawBody,
) -> Result<Response, Refusal> {
    let key =
        headers.get(IDEMPOTENCY_HEADER).map(|key| String::from_utf8(key.as_bytes().to_vec())).transpose();
    let idempotency_key = key.map_err(|why| Problem::invalid(IDEMPOTENCY_HEADER, why))?;
    let answer = ingress
        .hub
        .act(ActRequest { instance, token: token.expose().to_owned(), idempotency_key, json })
        .await?;
    Ok(agenthub_web::json(StatusCode::ACCEPTED, answer.into_inner().json))
}
