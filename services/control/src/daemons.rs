//! `/v1/daemons`

use agenthub_domain::view;
use agenthub_protocol::owner::{Daemon, DaemonSpec, NameQuery, Page, Rotation};
use agenthub_rpc::Operation;
use agenthub_store::unavailable;
use agenthub_web::{Path, Query, RawBody};
use utoipa_axum::routes;

use crate::owner::{Owner, named, show};
use crate::paging::by_name;
use crate::{Reply, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_daemons))
        .routes(routes!(get_daemon, put_daemon, delete_daemon))
        .routes(routes!(rotate_daemon))
}

/// List daemons
#[utoipa::path(
    get, path = "/v1/daemons", tag = "owner", security(("owner" = [])), params(NameQuery),
    responses((status = 200, description = "OK", body = Page<Daemon>)),
)]
async fn list_daemons(owner: Owner, Query(query): Query<NameQuery>) -> Reply {
    let Page { items, next } = by_name(owner.catalog().daemons(), &query, |daemon| daemon)?;
    let ids: Vec<_> = items.iter().map(|daemon| daemon.id).collect();
    let links = owner.tenant.links(&ids).await.map_err(unavailable)?;
    show(&Page {
        items: items.iter().map(|daemon| view::daemon(daemon, links.get(&daemon.id))).collect(),
        next,
    })
}

/// Show a daemon
#[utoipa::path(
    get, path = "/v1/daemons/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    responses((status = 200, description = "OK", body = Daemon)),
)]
async fn get_daemon(owner: Owner, Path(name): Path) -> Reply {
    let daemon = named(owner.catalog().daemons(), "daemon", &name)?;
    let links = owner.tenant.links(&[daemon.id]).await.map_err(unavailable)?;
    show(&view::daemon(daemon, links.get(&daemon.id)))
}

/// Create or replace a daemon
#[utoipa::path(
    put, path = "/v1/daemons/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    request_body = DaemonSpec, responses((status = 200, description = "Replaced", body = Daemon), (status = 201, description = "Created", body = Daemon)),
)]
async fn put_daemon(owner: Owner, Path(name): Path, body: RawBody) -> Reply {
    owner.change(Operation::PutDaemon, name, Some(body)).await
}

/// Delete a daemon, disconnect it, fail its runs and free its sessions
#[utoipa::path(
    delete, path = "/v1/daemons/{name}", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    responses((status = 204, description = "Deleted")),
)]
async fn delete_daemon(owner: Owner, Path(name): Path) -> Reply {
    owner.change(Operation::DeleteDaemon, name, None).await
}

/// Replace a daemon's token
#[utoipa::path(
    post, path = "/v1/daemons/{name}/rotate", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    request_body = Option<Rotation>, responses((status = 200, description = "OK", body = Daemon)),
)]
async fn rotate_daemon(owner: Owner, Path(name): Path, body: RawBody) -> Reply {
    owner.change(Operation::RotateDaemon, name, Some(body)).await
}
