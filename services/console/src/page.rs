//! What a handler answers with, and the layer that makes a page of it.
//!
//! Handlers and extractors only say what is to be shown. Rendering it in one place gives a refusal the same
//! frame and language as any page, and leaves no answer without the security headers.

use std::sync::Arc;

use agenthub_protocol::limits;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_store::provider::ProviderError;
use agenthub_web::{RawBody, Refusal};
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use url::form_urlencoded;

use crate::Console;
use crate::visit::Visit;

const HEADERS: [(HeaderName, &str); 6] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub(crate) type Page = Result<Response, Failure>;

pub(crate) enum Failure {
    Problem(Box<Problem>),
    /// The path to come back to, if there is one.
    SignedOut(Option<String>),
}

#[derive(Clone)]
struct View {
    template: &'static str,
    context: Value,
}

/// What the layout shows around a page. Each extractor adds what it has learnt.
#[derive(Clone, Default)]
pub(crate) struct Frame(Arc<Mutex<Map<String, Value>>>);

impl Frame {
    pub(crate) fn add(&self, more: Value) {
        if let Value::Object(more) = more {
            self.0.lock().extend(more);
        }
    }
}

pub(crate) fn view(template: &'static str, context: Value) -> Page {
    Ok(axum::Extension(View { template, context }).into_response())
}

pub(crate) fn go_to(path: &str) -> Page {
    Ok(Redirect::to(path).into_response())
}

/// `name` is ours, and needs no quoting.
pub(crate) fn download(name: &str, content_type: &'static str, body: Body) -> Page {
    let disposition = format!("attachment; filename=\"{name}\"");
    Ok(([(header::CONTENT_TYPE, content_type), (header::CONTENT_DISPOSITION, &disposition)], body)
        .into_response())
}

/// For one segment of a path, or one value of a query.
pub(crate) fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// The catalogue of translations is checked against the calls of this.
pub(crate) fn refusal(code: Code, why: &'static str) -> Failure {
    Problem::new(code, why).into()
}

pub(crate) fn not_found() -> Failure {
    refusal(Code::NotFound, "There is no such page, or it is not yours to see.")
}

/// The API's `PUT` would replace it without a word.
pub(crate) fn check_new(exists: bool) -> Result<(), Failure> {
    if exists {
        Err(refusal(Code::Conflict, "That name is taken. Choose another.").at("name"))
    } else {
        Ok(())
    }
}

impl Failure {
    /// The field of the form that is at fault.
    pub(crate) fn at(mut self, field: &str) -> Self {
        if let Self::Problem(problem) = &mut self {
            problem.field = Some(field.to_owned());
        }
        self
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Problem(Box::new(problem))
    }
}

impl From<agenthub_store::Error> for Failure {
    fn from(error: agenthub_store::Error) -> Self {
        agenthub_control::unavailable(error).into()
    }
}

impl From<ProviderError> for Failure {
    fn from(error: ProviderError) -> Self {
        agenthub_control::provider::refused(error).into()
    }
}

impl From<agenthub_sdk::Error> for Failure {
    fn from(error: agenthub_sdk::Error) -> Self {
        if let agenthub_sdk::Error::Refused(problem) = error {
            return problem.into();
        }
        tracing::error!(%error, "the console cannot call the API");
        Problem::unavailable().into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self {
            Self::Problem(problem) => {
                (problem.code.status(), view("error.html", json!({"problem": problem}))).into_response()
            }
            Self::SignedOut(next) => {
                let query = next.map(|path| format!("?next={}", encoded(&path))).unwrap_or_default();
                Redirect::to(&format!("/console/sign-in{query}")).into_response()
            }
        }
    }
}

pub(crate) async fn finish(State(console): State<Console>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let visit = Visit::new(console, &parts);
    parts.extensions.insert(visit.clone());
    // First, because a refusal that left it unread would close a connection that the proxy goes on using.
    let mut response = match RawBody::within(&parts, body, limits::BODY).await {
        Ok(RawBody(body)) => next.run(Request::from_parts(parts, body.into())).await,
        Err(Refusal(problem)) => Failure::from(problem).into_response(),
    };
    if let Some(View { template, context }) = response.extensions_mut().remove() {
        visit.frame.add(context);
        let context = std::mem::take(&mut *visit.frame.0.lock());
        match visit.console.templates.render(visit.language, template, &context) {
            Ok(html) => {
                *response.body_mut() = html.into();
                response.headers_mut().remove(header::CONTENT_LENGTH);
                response
                    .headers_mut()
                    .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
            }
            Err(error) => {
                // Its details can quote the page's data.
                tracing::error!(template = error.name(), line = error.line(), kind = %error.kind(), "cannot render a page");
                response = axum::http::StatusCode::INTERNAL_SERVER_ERROR.into_response();
            }
        }
    }
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
