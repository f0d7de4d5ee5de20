//! `/provider/v1/audit`

use agenthub_protocol::owner::Page;
use agenthub_protocol::provider::{AuditEntry, AuditQuery};
use agenthub_web::Query;
use utoipa_axum::routes;

use super::Routes;
use super::caller::{Provider, bad_cursor, refused};
use crate::Reply;
use crate::owner::show;
use crate::paging::Paging;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(read_audit))
}

/// Read the audit trail
#[utoipa::path(
    get, path = "/provider/v1/audit", tag = "provider", security(("provider" = [])), params(AuditQuery),
    responses((status = 200, description = "OK", body = Page<AuditEntry>)),
)]
async fn read_audit(Provider(api): Provider, Query(query): Query<AuditQuery>) -> Reply {
    let paging = Paging::new(query.limit)?;
    let after = query.cursor.map(|cursor| cursor.as_str().parse()).transpose().map_err(bad_cursor)?;
    let entries =
        api.store.audit(query.instance.as_ref(), after, query.order.unwrap_or_default(), paging.to_fetch());
    show(&paging.page(entries.await.map_err(refused)?, |entry| entry.seq.to_string()))
}
