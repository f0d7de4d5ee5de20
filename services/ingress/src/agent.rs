//! Calls made with a run's token.

use agenthub_protocol::action::{Action, ActionAccepted, IDEMPOTENCY_HEADER};
use agenthub_protocol::frame::Assignment;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::question::{Question, QuestionStatus};
use agenthub_rpc::call::{Act, Ask, FetchRun, Request};
use agenthub_web::{Addressed, Bearer, Path, RawBody, Refusal};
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
    State(ingress): State<Ingress>,
    Addressed(name): Addressed,
    Bearer(token): Bearer,
) -> Result<Response, Refusal> {
    let fetch = FetchRun { instance_name: name.to_string(), token: token.expose().to_owned() };
    let answer = ingress.calls.call(name.as_str(), Request::FetchRun(fetch)).await?;
    Ok(agenthub_web::json(StatusCode::OK, answer.json))
}

/// Take an action in the run's thread
#[utoipa::path(
    post, path = "/v1/run/actions", tag = "agent", security(("run" = [])), request_body = Action,
    params(("idempotency-key" = Option<String>, Header, description = "Within a run, a key takes effect once")),
    responses((status = 202, description = "Committed", body = ActionAccepted)),
)]
pub(crate) async fn act(
    State(ingress): State<Ingress>,
    Addressed(name): Addressed,
    Bearer(token): Bearer,
    headers: HeaderMap,
    RawBody(json): RawBody,
) -> Result<Response, Refusal> {
    let key =
        headers.get(IDEMPOTENCY_HEADER).map(|key| String::from_utf8(key.as_bytes().to_vec())).transpose();
    let idempotency_key = key.map_err(|why| Problem::invalid(IDEMPOTENCY_HEADER, why))?;
    let act =
        Act { instance_name: name.to_string(), token: token.expose().to_owned(), idempotency_key, json };
    let answer = ingress.calls.call(name.as_str(), Request::Act(act)).await?;
    Ok(agenthub_web::json(StatusCode::ACCEPTED, answer.json))
}

/// Ask for an approval or an answer in the run's thread, or see what became of the question
#[utoipa::path(
    put, path = "/v1/run/questions/{key}", tag = "agent", security(("run" = [])), request_body = Question,
    params(("key" = String, Path, description = "The asker's own name for the question. Only the first call with it asks.")),
    responses((status = 200, description = "OK", body = QuestionStatus)),
)]
pub(crate) async fn ask(
    State(ingress): State<Ingress>,
    Addressed(name): Addressed,
    Bearer(token): Bearer,
    Path(key): Path,
    RawBody(json): RawBody,
) -> Result<Response, Refusal> {
    let ask = Ask { instance_name: name.to_string(), token: token.expose().to_owned(), key, json };
    let answer = ingress.calls.call(name.as_str(), Request::Ask(ask)).await?;
    Ok(agenthub_web::json(StatusCode::OK, answer.json))
}
