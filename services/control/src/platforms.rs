//! `/v1/platforms`

use agenthub_domain::view;
use agenthub_protocol::owner::{NameQuery, Page, Platform, PlatformSpec, Rotation};
use agenthub_rpc::Operation;
use agenthub_web::{Path, Query, RawBody};
use utoipa_axum::routes;

use crate::owner::{Owner, named, show};
use crate::paging::by_name;
use crate::{Reply, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_platforms))
        .routes(routes!(get_platform, put_platform, delete_platform))
        .routes(routes!(rotate_platform))
}

/// List platforms
#[utoipa::path(
    get, path = "/v1/platforms", tag = "owner", security(("owner" = [])), params(NameQuery),
    responses((status = 200, description = "OK", body = Page<Platform>)),
)]
async fn list_platforms(owner: Owner, Query(query): Query<NameQuery>) -> Reply {
    show(&by_name(owner.catalog.platforms(), &query, |platform| view::platform(platform))?)
}

/// Show a platform
#[utoipa::path(
    get, path = "/v1/platforms/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    responses((status = 200, description = "OK", body = Platform)),
)]
async fn get_platform(owner: Owner, Path(name): Path) -> Reply {
    show(&view::platform(named(owner.catalog.platforms(), "platform", &name)?))
}

/// Create or replace a platform
#[utoipa::path(
    put, path = "/v1/platforms/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    request_body = PlatformSpec, responses((status = 200, description = "Replaced", body = Platform), (status = 201, description = "Created", body = Platform)),
)]
async fn put_platform(owner: Owner, Path(name): Path, body: RawBody) -> Reply {
    owner.change(Operation::PutPlatform, name, Some(body)).await
}

/// Delete a platform, cancel its runs and erase its undelivered callbacks
#[utoipa::path(
    delete, path = "/v1/platforms/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    responses((status = 204, description = "Deleted")),
)]
async fn delete_platform(owner: Owner, Path(name): Path) -> Reply {
    owner.change(Operation::DeletePlatform, name, None).await
}

/// Replace a platform's secret
#[utoipa::path(
    post, path = "/v1/platforms/{name}/rotate", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    request_body = Rotation, responses((status = 200, description = "OK", body = Platform)),
)]
async fn rotate_platform(owner: Owner, Path(name): Path, body: RawBody) -> Reply {
    owner.change(Operation::RotatePlatform, name, Some(body)).await
}
