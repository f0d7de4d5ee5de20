//! `/v1/runs`

use agenthub_domain::{record, view};
use agenthub_protocol::owner::{Page, Run, RunQuery, WatchToken};
use agenthub_protocol::problem::Problem;
use agenthub_rpc::Operation;
use agenthub_store::unavailable;
use agenthub_web::{Path, Query};
use utoipa_axum::routes;

use crate::owner::{Owner, show};
use crate::paging::Paging;
use crate::{Reply, Routes, now};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_runs))
        .routes(routes!(get_run))
        .routes(routes!(cancel_run))
        .routes(routes!(retry_run))
        .routes(routes!(watch_run))
}

/// List runs, newest first
#[utoipa::path(
    get, path = "/v1/runs", tag = "owner", security(("owner" = [])), params(RunQuery),
    responses((status = 200, description = "OK", body = Page<Run>)),
)]
async fn list_runs(owner: Owner, Query(query): Query<RunQuery>) -> Reply {
    let paging = Paging::new(query.limit)?;
    let runs = owner.tenant.runs(&query, paging.to_fetch()).await.map_err(unavailable)?;
    show(&paging.page(runs.iter().map(shown), |run| run.id.to_string()))
}

/// Show a run
#[utoipa::path(
    get, path = "/v1/runs/{id}", tag = "owner", security(("owner" = [])), params(("id" = String, Path)),
    responses((status = 200, description = "OK", body = Run)),
)]
async fn get_run(owner: Owner, Path(id): Path) -> Reply {
    let missing = || Problem::not_found("run", &id);
    let run = owner.tenant.run(&id.parse().map_err(|_| missing())?).await.map_err(unavailable)?;
    show(&shown(&run.ok_or_else(missing)?))
}

/// Stop a run
#[utoipa::path(
    post, path = "/v1/runs/{id}/cancel", tag = "owner", security(("owner" = [])), params(("id" = String, Path)),
    responses((status = 200, description = "OK", body = Run)),
)]
async fn cancel_run(owner: Owner, Path(id): Path) -> Reply {
    owner.change(Operation::CancelRun, id, None).await
}

/// Queue a failed, cancelled or expired run again
#[utoipa::path(
    post, path = "/v1/runs/{id}/retry", tag = "owner", security(("owner" = [])), params(("id" = String, Path)),
    responses((status = 200, description = "OK", body = Run)),
)]
async fn retry_run(owner: Owner, Path(id): Path) -> Reply {
    owner.change(Operation::RetryRun, id, None).await
}

/// Make a token with which this run, and nothing else, can be watched
#[utoipa::path(
    post, path = "/v1/runs/{id}/watch", tag = "owner", security(("owner" = [])), params(("id" = String, Path)),
    responses((status = 200, description = "OK", body = WatchToken)),
)]
async fn watch_run(owner: Owner, Path(id): Path) -> Reply {
    owner.change(Operation::WatchRun, id, None).await
}

fn shown(run: &record::Run) -> Run {
    view::run(run, now())
}
