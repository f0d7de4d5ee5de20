//! What an instance has one of: settings, an owner token and a ledger.

use agenthub_protocol::ledger::LedgerEntry;
use agenthub_protocol::owner::{LedgerQuery, OwnerToken, Page, Rotation, Settings, SettingsPatch};
use agenthub_protocol::problem::Problem;
use agenthub_rpc::Operation;
use agenthub_web::{Query, RawBody};
use utoipa_axum::routes;

use crate::owner::{Owner, show, unavailable};
use crate::paging::Paging;
use crate::{Reply, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_settings, patch_settings))
        .routes(routes!(rotate_owner_token))
        .routes(routes!(read_ledger))
}

/// Show the settings
#[utoipa::path(
    get, path = "/v1/settings", tag = "owner", security(("owner" = [])),
    responses((status = 200, description = "OK", body = Settings)),
)]
async fn get_settings(owner: Owner) -> Reply {
    show(owner.catalog.settings())
}

/// Change some settings
#[utoipa::path(
    patch, path = "/v1/settings", tag = "owner", security(("owner" = [])),
    request_body = SettingsPatch, responses((status = 200, description = "OK", body = Settings)),
)]
async fn patch_settings(owner: Owner, body: RawBody) -> Reply {
    owner.change(Operation::PatchSettings, String::new(), Some(body)).await
}

/// Replace the owner token
#[utoipa::path(
    post, path = "/v1/owner/rotate", tag = "owner", security(("owner" = [])),
    request_body = Rotation, responses((status = 200, description = "OK", body = OwnerToken)),
)]
async fn rotate_owner_token(owner: Owner, body: RawBody) -> Reply {
    owner.change(Operation::RotateOwner, String::new(), Some(body)).await
}

/// Read the ledger
#[utoipa::path(
    get, path = "/v1/ledger", tag = "owner", security(("owner" = [])), params(LedgerQuery),
    responses((status = 200, description = "OK", body = Page<LedgerEntry>)),
)]
async fn read_ledger(owner: Owner, Query(query): Query<LedgerQuery>) -> Reply {
    let paging = Paging::new(query.limit)?;
    let after = query.cursor.map(|cursor| cursor.as_str().parse()).transpose();
    let after = after.map_err(|_| Problem::invalid("cursor", "must be the `next` of an earlier page"))?;
    let (thread, run, order) = (query.thread.as_ref(), query.run.as_ref(), query.order.unwrap_or_default());
    let entries =
        owner.tenant.ledger(thread, run, after, order, paging.to_fetch()).await.map_err(unavailable)?;
    show(&paging.page(entries, |entry| entry.seq.to_string()))
}
