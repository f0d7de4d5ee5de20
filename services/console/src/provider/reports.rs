//! Usage, the audit trail, and the cluster's health.

use std::time::Instant;

use agenthub_control::now;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::Order;
use agenthub_protocol::provider::{AuditQuery, UsageQuery};
use agenthub_protocol::tenancy::InstanceName;
use axum::body::Body;
use axum::routing::get;
use serde::Deserialize;
use serde_json::json;

use super::Operator;
use crate::Routes;
use crate::input::{Query, ROWS};
use crate::page::{Page, download, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/usage", get(usage))
        .route("/usage.csv", get(usage_csv))
        .route("/audit", get(audit))
        .route("/health", get(health))
}

async fn usage(Operator { api, .. }: Operator, Query(query): Query<UsageQuery>) -> Page {
    view(
        "provider/usage.html",
        json!({"page": api.usage(&UsageQuery { limit: Some(2 * ROWS), ..query }).await?}),
    )
}

async fn usage_csv(Operator { api, .. }: Operator, Query(query): Query<UsageQuery>) -> Page {
    download("usage.csv", "text/csv; charset=utf-8", Body::from_stream(api.usage_csv(&query).await?))
}

#[derive(Deserialize)]
struct Filter {
    instance: Option<InstanceName>,
    cursor: Option<Key>,
}

async fn audit(Operator { api, .. }: Operator, Query(Filter { instance, cursor }): Query<Filter>) -> Page {
    let query = AuditQuery { instance, cursor, order: Some(Order::Desc), limit: Some(2 * ROWS) };
    view("provider/audit.html", json!({"page": api.audit(&query).await?}))
}

async fn health(Operator { me, .. }: Operator) -> Page {
    let (console, started) = (&me.console, Instant::now());
    console.store.ping().await?;
    view(
        "provider/health.html",
        json!({
            "database_ms": started.elapsed().as_secs_f64() * 1000.0, "hubs": console.control.linked_hubs(),
            "signs": console.store.vital_signs(now()).await?, "version": env!("CARGO_PKG_VERSION"),
        }),
    )
}
