//! `/v1/platforms`

use agenthub_connectors::Site;
use agenthub_domain::view;
use agenthub_protocol::connector::{CheckRequest, Checkup};
use agenthub_protocol::json;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{NameQuery, Page, Platform, PlatformSpec, Rotation};
use agenthub_protocol::problem::{Code, Problem};
use agenthub_rpc::{Answer, Operation};
use agenthub_store::unavailable;
use agenthub_web::{Path, Query, RawBody};
use axum::extract::State;
use axum::http::HeaderMap;
use url::Url;
use utoipa_axum::routes;

use crate::owner::{Owner, named, show};
use crate::paging::by_name;
use crate::{Control, Reply, Routes, respond};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_platforms))
        .routes(routes!(get_platform, put_platform, delete_platform))
        .routes(routes!(rotate_platform))
        .routes(routes!(check_platform))
}

/// List platforms
#[utoipa::path(
    get, path = "/v1/platforms", tag = "owner", security(("owner" = [])), params(NameQuery),
    responses((status = 200, description = "OK", body = Page<Platform>)),
)]
async fn list_platforms(owner: Owner, headers: HeaderMap, Query(query): Query<NameQuery>) -> Reply {
    let mut page = by_name(owner.catalog().platforms(), &query, |platform| view::platform(platform))?;
    complete(&owner, &headers, &mut page.items).await?;
    show(&page)
}

/// Show a platform
#[utoipa::path(
    get, path = "/v1/platforms/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    responses((status = 200, description = "OK", body = Platform)),
)]
async fn get_platform(owner: Owner, headers: HeaderMap, Path(name): Path) -> Reply {
    let mut platform = view::platform(named(owner.catalog().platforms(), "platform", &name)?);
    complete(&owner, &headers, std::slice::from_mut(&mut platform)).await?;
    show(&platform)
}

/// Create or replace a platform
#[utoipa::path(
    put, path = "/v1/platforms/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    request_body = PlatformSpec, responses((status = 200, description = "Replaced", body = Platform), (status = 201, description = "Created", body = Platform)),
)]
async fn put_platform(owner: Owner, headers: HeaderMap, Path(name): Path, body: RawBody) -> Reply {
    let answer = owner.commit(Operation::PutPlatform, name, Some(body)).await?;
    let mut platform: Platform = json::parse(&answer.json)?;
    platform.hook_url = hook_url(&owner.url(&headers), &platform.name, &platform.spec);
    Ok(respond(Answer { json: json::encode(&platform).into(), ..answer }))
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
    request_body = Option<Rotation>, responses((status = 200, description = "OK", body = Platform)),
)]
async fn rotate_platform(owner: Owner, Path(name): Path, body: RawBody) -> Reply {
    owner.change(Operation::RotatePlatform, name, Some(body)).await
}

/// Try a connector's credentials on its platform
#[utoipa::path(
    post, path = "/v1/platforms/{name}/check", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    request_body = Option<CheckRequest>, responses((status = 200, description = "OK", body = Checkup)),
)]
async fn check_platform(
    State(control): State<Control>,
    owner: Owner,
    headers: HeaderMap,
    Path(name): Path,
    RawBody(body): RawBody,
) -> Reply {
    let CheckRequest { set_up, connector: proposed } = json::parse(json::or_defaults(&body))?;
    let platform = named(owner.catalog().platforms(), "platform", &name)?;
    let mut connector = platform
        .spec
        .connector
        .clone()
        .ok_or_else(|| Problem::new(Code::Conflict, "this platform has no connector"))?;
    if let Some(mut proposed) = proposed {
        proposed.keep_secrets(Some(&connector));
        proposed.validate(&platform.spec)?;
        connector = proposed;
    }
    let (site, _turn) =
        (Site::new(connector, control.outbound.clone())?, control.lookups.take(owner.id().0).await);
    let hook_url = hook_url(&owner.url(&headers), &platform.name, &platform.spec).unwrap_or_default();
    show(&site.check(&hook_url, set_up).await)
}

fn hook_url(instance_url: &str, name: &Name, spec: &PlatformSpec) -> Option<String> {
    let mut url = Url::parse(instance_url)
        .ok()
        .filter(|_| spec.connector.as_ref().is_some_and(|it| it.kind.has_webhooks()))?;
    url.path_segments_mut().ok()?.pop_if_empty().extend(["v1", "hooks", name.as_str()]);
    Some(url.into())
}

/// Adds what the catalog does not know of a connector.
async fn complete(owner: &Owner, headers: &HeaderMap, shown: &mut [Platform]) -> Result<(), Problem> {
    let connectors = shown.iter_mut().filter(|it| it.spec.connector.is_some());
    let (ids, connectors): (Vec<_>, Vec<_>) =
        connectors.filter_map(|it| Some((owner.catalog().platforms().get(&it.name)?.id, it))).unzip();
    let (url, mut connections) =
        (owner.url(headers), owner.tenant.connections(&ids).await.map_err(unavailable)?);
    for (id, platform) in ids.iter().zip(connectors) {
        platform.hook_url = hook_url(&url, &platform.name, &platform.spec);
        platform.health = Some(view::health(connections.remove(id).unwrap_or_default()));
    }
    Ok(())
}
