//! `/v1/schedules`

use agenthub_domain::view;
use agenthub_protocol::owner::{NameQuery, Page};
use agenthub_protocol::problem::Problem;
use agenthub_protocol::schedule::{Schedule, ScheduleSpec};
use agenthub_rpc::Operation;
use agenthub_store::unavailable;
use agenthub_web::{Path, Query, RawBody};
use utoipa_axum::routes;

use crate::owner::{Owner, show};
use crate::paging::Paging;
use crate::{Reply, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(list_schedules)).routes(routes!(get_schedule, put_schedule, delete_schedule))
}

/// List schedules, and agents' reminders
#[utoipa::path(
    get, path = "/v1/schedules", tag = "owner", security(("owner" = [])), params(NameQuery),
    responses((status = 200, description = "OK", body = Page<Schedule>)),
)]
async fn list_schedules(owner: Owner, Query(query): Query<NameQuery>) -> Reply {
    let paging = Paging::new(query.limit)?;
    let schedules =
        owner.tenant.schedules(query.cursor.as_ref(), paging.to_fetch()).await.map_err(unavailable)?;
    show(&paging.page(schedules.iter().map(view::schedule), |schedule| schedule.name.to_string()))
}

/// Show a schedule
#[utoipa::path(
    get, path = "/v1/schedules/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    responses((status = 200, description = "OK", body = Schedule)),
)]
async fn get_schedule(owner: Owner, Path(name): Path) -> Reply {
    let missing = || Problem::not_found("schedule", &name);
    let schedule = owner.tenant.schedule(&name.parse().map_err(|_| missing())?).await.map_err(unavailable)?;
    show(&view::schedule(&schedule.ok_or_else(missing)?))
}

/// Create or replace a schedule
#[utoipa::path(
    put, path = "/v1/schedules/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    request_body = ScheduleSpec, responses((status = 200, description = "Replaced", body = Schedule), (status = 201, description = "Created", body = Schedule)),
)]
async fn put_schedule(owner: Owner, Path(name): Path, body: RawBody) -> Reply {
    owner.change(Operation::PutSchedule, name, Some(body)).await
}

/// Delete a schedule or a reminder
#[utoipa::path(
    delete, path = "/v1/schedules/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    responses((status = 204, description = "Deleted")),
)]
async fn delete_schedule(owner: Owner, Path(name): Path) -> Reply {
    owner.change(Operation::DeleteSchedule, name, None).await
}
