use agenthub_protocol::problem::{Code, Problem};
use axum::body::Bytes;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

/// A problem on its way to the caller.
#[derive(Debug)]
pub struct Refusal(pub Problem);

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl From<tonic::Status> for Refusal {
    fn from(status: tonic::Status) -> Self {
        Self(agenthub_rpc::problem(status.details()))
    }
}

impl IntoResponse for Refusal {
    fn into_response(mut self) -> Response {
        let forward_to = self.0.forward_to.take();
        let mut response = json(self.0.code.status(), agenthub_protocol::json::encode(&self.0));
        let mut set = |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(CONTENT_TYPE, "application/problem+json");
        match self.0.code {
            Code::Unauthorized => set(WWW_AUTHENTICATE, "Bearer"),
            Code::Unavailable | Code::RateLimited => set(RETRY_AFTER, "1"),
            Code::PlanLimit => set(RETRY_AFTER, "60"),
            _ => None,
        };
        forward_to.map(|url| response.extensions_mut().insert(crate::forward::ForwardTo(*url)));
        response
    }
}

/// Some answers hold a secret or someone's text, so none may be cached.
pub fn json(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let headers = [
        (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ];
    (status, headers, axum::body::Body::from(body.into())).into_response()
}

pub async fn not_found() -> Refusal {
    Problem::new(Code::NotFound, "there is nothing at this path; the API is under /v1").into()
}

pub async fn method_not_allowed() -> Refusal {
    Problem::new(Code::MethodNotAllowed, "this path does not take that method").into()
}
