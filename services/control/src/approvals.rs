//! `/v1/approvals`

use agenthub_domain::view;
use agenthub_protocol::owner::{NameQuery, Page};
use agenthub_protocol::problem::Problem;
use agenthub_protocol::rule::Approval;
use agenthub_rpc::Operation;
use agenthub_store::unavailable;
use agenthub_web::{Path, Query};
use utoipa_axum::routes;

use crate::owner::{Owner, show};
use crate::paging::Paging;
use crate::{Reply, Routes};

/// Each can hold a whole trigger.
const MOST_A_PAGE: usize = 100;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_approvals))
        .routes(routes!(get_approval))
        .routes(routes!(approve))
        .routes(routes!(deny))
}

/// List the rules' actions that wait for approval, up to 100 a page
#[utoipa::path(
    get, path = "/v1/approvals", tag = "owner", security(("owner" = [])), params(NameQuery),
    responses((status = 200, description = "OK", body = Page<Approval>)),
)]
async fn list_approvals(owner: Owner, Query(query): Query<NameQuery>) -> Reply {
    let paging = Paging { limit: Paging::new(query.limit)?.limit.min(MOST_A_PAGE) };
    let pending =
        owner.tenant.approvals(query.cursor.as_ref(), paging.to_fetch()).await.map_err(unavailable)?;
    let shown =
        pending.iter().map(view::approval).map(|it| Approval { text: format!("{:.500}", it.text), ..it });
    show(&paging.page(shown, |approval| approval.code.to_string()))
}

/// Show all that one would do
#[utoipa::path(
    get, path = "/v1/approvals/{code}", tag = "owner", security(("owner" = [])), params(("code" = String, Path)),
    responses((status = 200, description = "OK", body = Approval)),
)]
async fn get_approval(owner: Owner, Path(code): Path) -> Reply {
    let missing = || Problem::not_found("open approval", &code);
    let pending = owner.tenant.approval(&code.parse().map_err(|_| missing())?).await.map_err(unavailable)?;
    show(&view::approval(&pending.ok_or_else(missing)?))
}

/// Approve one, which does it
#[utoipa::path(
    post, path = "/v1/approvals/{code}/approve", tag = "owner", security(("owner" = [])), params(("code" = String, Path)),
    responses((status = 204, description = "Done")),
)]
async fn approve(owner: Owner, Path(code): Path) -> Reply {
    owner.change(Operation::Approve, code, None).await
}

/// Deny one
#[utoipa::path(
    post, path = "/v1/approvals/{code}/deny", tag = "owner", security(("owner" = [])), params(("code" = String, Path)),
    responses((status = 204, description = "Denied")),
)]
async fn deny(owner: Owner, Path(code): Path) -> Reply {
    owner.change(Operation::Deny, code, None).await
}
