//! `/v1/transfer`: the calls with which a client copies an instance out of one hub and into another.

mod check;
mod spool;

use agenthub_domain::transfer::conflict;
use agenthub_protocol::json;
use agenthub_protocol::transfer::{
    Contents, PAGE_BYTES, PageLabel, PageQuery, TransferState, TransferStatus, TransferStep,
};
use agenthub_rpc::Operation;
use agenthub_store::{Page, unavailable};
use agenthub_web::RawBody;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use utoipa_axum::routes;

pub(crate) use self::spool::tend;
use crate::owner::{AnyOwner, show};
use crate::{Reply, Routes, now};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(transfer_status, take_transfer_step))
        .routes(routes!(transfer_contents))
        .routes(routes!(read_page))
        .routes(routes!(write_page))
        .merge(check::routes())
        .merge(spool::routes())
}

/// Show whether the instance is being copied, is arriving, or has moved
#[utoipa::path(
    get, path = "/v1/transfer", tag = "transfer", security(("owner" = [])),
    responses((status = 200, description = "OK", body = TransferStatus)),
)]
async fn transfer_status(AnyOwner(owner): AnyOwner) -> Reply {
    show(&owner.state.standing.transfer().status(
        &owner.tenant.identity().await.map_err(unavailable)?,
        owner.state.keys.lineage(),
        now(),
    ))
}

/// Take one step of an export, an import or a migration
#[utoipa::path(
    post, path = "/v1/transfer", tag = "transfer", security(("owner" = [])),
    request_body = TransferStep, responses((status = 200, description = "OK", body = TransferStatus)),
)]
async fn take_transfer_step(AnyOwner(owner): AnyOwner, body: RawBody) -> Reply {
    let (step, before, tenant) =
        (json::parse(&body.0)?, owner.state.standing.transfer(), owner.tenant.clone());
    let lineage = owner.state.keys.lineage();
    let is_clearing = matches!(step, TransferStep::Clear { .. });
    match step {
        // No callback begins under a hold, so one that has ended by now is the last.
        TransferStep::Freeze { .. }
            if !before.holds_callbacks(now())
                || tenant.has_callback_under_way(now()).await.map_err(unavailable)? =>
        {
            return Err(conflict("callbacks are under way, or not held").into());
        }
        TransferStep::Clear { .. } if before.state(now()) == TransferState::Clearing => {}
        TransferStep::Clear { discard_history } => {
            check::emptiness(&owner, discard_history).await?.map_or(Ok(()), |why| Err(conflict(why)))?;
            owner.change(Operation::Transfer, String::new(), Some(body)).await?;
        }
        _ => _ = owner.change(Operation::Transfer, String::new(), Some(body)).await?,
    }
    let after =
        if is_clearing { tenant.tidy_transfer(now(), now(), |_| {}).await } else { tenant.transfer().await };
    show(&after.map_err(unavailable)?.status(&tenant.identity().await.map_err(unavailable)?, lineage, now()))
}

/// Count what the instance holds
#[utoipa::path(
    get, path = "/v1/transfer/contents", tag = "transfer", security(("owner" = [])),
    responses((status = 200, description = "OK", body = Contents)),
)]
async fn transfer_contents(AnyOwner(owner): AnyOwner) -> Reply {
    let _turn = owner.turn_at_heavy_work().await;
    show(&owner.tenant.contents().await.map_err(unavailable)?)
}

/// Read a page of a copy. It holds secrets and text in clear
#[utoipa::path(
    post, path = "/v1/transfer/read", tag = "transfer", security(("owner" = [])),
    request_body = PageQuery, responses((status = 200, description = "One line of JSON, with these fields among others", body = PageLabel)),
)]
async fn read_page(AnyOwner(owner): AnyOwner, RawBody(body): RawBody) -> Reply {
    let (query, _turn) = (json::parse(&body)?, owner.turn_at_heavy_work().await);
    Ok(agenthub_web::json(StatusCode::OK, owner.tenant.read_page(&query, now()).await.map_err(unavailable)?))
}

/// Take a page of another instance's copy, of up to 8 MiB. The first one needs a cleared instance
#[utoipa::path(
    post, path = "/v1/transfer/write", tag = "transfer", security(("owner" = [])),
    request_body = PageLabel, responses((status = 204, description = "Committed")),
)]
async fn write_page(AnyOwner(owner): AnyOwner, request: Request) -> Reply {
    let (parts, body) = request.into_parts();
    let RawBody(body) = RawBody::within(&parts, body, PAGE_BYTES).await?;
    let id = owner.id();
    let page = owner.in_turn(move || Page::parse(id, &body, now())).await??;
    owner.tenant.write_page(page, now()).await.map_err(unavailable)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
