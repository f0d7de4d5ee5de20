//! `/provider/v1/plans`

use agenthub_protocol::json;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{NameQuery, Page};
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::provider::NamedPlan;
use agenthub_protocol::tenancy::Plan;
use agenthub_web::{Path, Query, RawBody};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use utoipa_axum::routes;

use super::Routes;
use super::caller::{Provider, refused};
use crate::owner::show;
use crate::paging::Paging;
use crate::{Reply, now};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_plans)).routes(routes!(get_plan, put_plan, delete_plan))
}

/// List plans
#[utoipa::path(
    get, path = "/provider/v1/plans", tag = "provider", security(("provider" = [])), params(NameQuery),
    responses((status = 200, description = "OK", body = Page<NamedPlan>)),
)]
async fn list_plans(Provider(api): Provider, Query(query): Query<NameQuery>) -> Reply {
    let paging = Paging::new(query.limit)?;
    let after = query.cursor.as_ref().map_or("", |cursor| cursor.as_str());
    let plans = api.store.plans(after, paging.to_fetch()).await.map_err(refused)?;
    show(&paging.page(plans, |plan| plan.name.to_string()))
}

/// Show a plan
#[utoipa::path(
    get, path = "/provider/v1/plans/{name}", tag = "provider", security(("provider" = [])),
    params(("name" = String, Path)), responses((status = 200, description = "OK", body = NamedPlan)),
)]
async fn get_plan(Provider(api): Provider, Path(name): Path) -> Reply {
    let name = plan_name(&name)?;
    let limits = api.store.plan_named(&name).await.map_err(refused)?;
    show(&NamedPlan { limits: limits.ok_or_else(|| Problem::not_found("plan", &name))?, name })
}

/// Create or replace a plan. Its instances have the new limits at once
#[utoipa::path(
    put, path = "/provider/v1/plans/{name}", tag = "provider", security(("provider" = [])),
    params(("name" = String, Path)), request_body = Plan,
    responses((status = 200, description = "Replaced", body = NamedPlan), (status = 201, description = "Created", body = NamedPlan)),
)]
async fn put_plan(Provider(api): Provider, Path(name): Path, RawBody(body): RawBody) -> Reply {
    let name = name.parse().map_err(|why| Problem::invalid("name", why))?;
    let limits = json::parse(&body)?;
    check(&limits)?;
    let is_new = api.store.put_plan(&name, &limits, now()).await.map_err(refused)?;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok(agenthub_web::json(status, json::encode(&NamedPlan { name, limits })))
}

/// Delete a plan that no instance is on
#[utoipa::path(
    delete, path = "/provider/v1/plans/{name}", tag = "provider", security(("provider" = [])),
    params(("name" = String, Path)), responses((status = 204, description = "Deleted")),
)]
async fn delete_plan(Provider(api): Provider, Path(name): Path) -> Reply {
    let name = plan_name(&name)?;
    if name == api.config.default_plan {
        return Err(Problem::new(Code::Conflict, format_args!("`{name}` is the default plan")).into());
    }
    api.store.delete_plan(&name, now()).await.map_err(refused)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn plan_name(name: &str) -> Result<Name, Problem> {
    name.parse().map_err(|_| Problem::not_found("plan", name))
}

/// Someone who takes 0 to mean "no limit" must not silence or empty every instance of the plan.
fn check(plan: &Plan) -> Result<(), Problem> {
    let limits = [
        ("events_per_second", plan.events_per_second.map(u64::from)),
        ("storage_bytes", plan.storage_bytes),
        ("retention_days", plan.retention_days.map(u64::from)),
    ];
    match limits.into_iter().find(|(_, limit)| *limit == Some(0)) {
        Some((field, _)) => Err(Problem::invalid(field, "must be at least 1; leave it out for no limit")),
        None => Ok(()),
    }
}
