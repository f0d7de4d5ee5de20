//! Keeps other sites and other users of the machine out. A comment here runs an agent as the owner.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::Page;

const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

/// For every route.
pub async fn same_origin(request: Request, next: Next) -> Response {
    if is_our_origin(request.headers()) {
        (HEADERS, next.run(request).await).into_response()
    } else {
        (StatusCode::FORBIDDEN, HEADERS, "This page answers only to itself, on 127.0.0.1.").into_response()
    }
}

/// A site that points its own name at 127.0.0.1 still sends that name as `Host`. The port is not
/// checked, so that the page can be reached through `ssh -L`.
fn is_our_origin(headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        matches!(host.host(), "127.0.0.1" | "localhost")
            && headers.get(header::ORIGIN).is_none_or(|origin| *origin == format!("http://{host}"))
    })
}

/// For the routes that read or write comments.
pub async fn has_key(State(page): State<Arc<Page>>, request: Request, next: Next) -> Response {
    let key = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    if key.is_some_and(|key| key.ct_eq(page.key.as_bytes()).into()) {
        next.run(request).await
    } else {
        let advice = "Open the link that `agenthub up` printed. It changes at every start.";
        (StatusCode::UNAUTHORIZED, advice).into_response()
    }
}
