//! The routes that belong to no role: probes, metrics and the OpenAPI document.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use agenthub_protocol::problem::Problem;
use agenthub_store::Store;
use agenthub_telemetry::{Telemetry, metrics};
use agenthub_web::{ReadTimeout, Refusal};
use axum::extract::{MatchedPath, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use tokio_util::sync::CancellationToken;

const PING_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Readiness {
    pub draining: CancellationToken,
    pub store: Option<Store>,
    /// For each role that calls the hub: whether it has a link to one.
    pub links: Vec<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Readiness {
    pub(super) fn needs(&mut self, is_linked: impl Fn() -> bool + Send + Sync + 'static) {
        self.links.push(Arc::new(is_linked));
    }

    pub(super) fn is_linked(&self) -> bool {
        self.links.iter().all(|is_linked| is_linked())
    }

    async fn is_ready(&self) -> bool {
        let has_database = async {
            match &self.store {
                Some(store) => matches!(tokio::time::timeout(PING_TIMEOUT, store.ping()).await, Ok(Ok(()))),
                None => true,
            }
        };
        !self.draining.is_cancelled() && self.is_linked() && has_database.await
    }

    fn route(self) -> Router {
        let answer =
            async move || self.is_ready().await.then_some("ready\n").ok_or(Refusal(Problem::unavailable()));
        Router::new().route("/readyz", get(answer))
    }
}

pub(super) fn public(
    roles: Router,
    readiness: Readiness,
    read_timeout: Duration,
    is_measured: bool,
) -> Router {
    let roles = if is_measured { roles.route_layer(from_fn(measure)) } else { roles };
    roles
        .merge(readiness.route())
        .fallback(agenthub_web::not_found)
        .method_not_allowed_fallback(agenthub_web::method_not_allowed)
        .layer(Extension(ReadTimeout(read_timeout)))
}

pub(super) fn private(readiness: Readiness, telemetry: Telemetry) -> Router {
    let prometheus = async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], telemetry.prometheus());
    readiness.route().route("/livez", get(async || "alive\n")).route("/metrics", get(prometheus))
}

/// One document for every deployment, so that clients can be generated from any.
pub(super) fn openapi() -> Router {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
        let paths = agenthub_ingress::openapi()
            .merge_from(agenthub_gateway::openapi())
            .merge_from(agenthub_control::openapi())
            .merge_from(agenthub_control::provider::openapi());
        agenthub_web::document(paths)
    });
    Router::new()
        .route("/v1/openapi.json", get(async || agenthub_web::json(StatusCode::OK, DOCUMENT.as_str())))
}

/// By the route's pattern, which holds no instance's name or id.
async fn measure(route: MatchedPath, request: Request, next: Next) -> Response {
    let started = Instant::now();
    let response = next.run(request).await;
    metrics::http_request(route.as_str(), response.status().as_u16(), started.elapsed());
    response
}
