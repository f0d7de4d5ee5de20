//! `/v1/deliveries`

use agenthub_domain::view;
use agenthub_protocol::owner::{Delivery, DeliveryQuery, Page};
use agenthub_protocol::problem::Problem;
use agenthub_rpc::Operation;
use agenthub_web::{Path, Query};
use utoipa_axum::routes;

use crate::owner::{Owner, show, unavailable};
use crate::paging::Paging;
use crate::{Reply, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_deliveries))
        .routes(routes!(get_delivery, delete_delivery))
        .routes(routes!(resend_delivery))
}

/// List undelivered callbacks, oldest first
#[utoipa::path(
    get, path = "/v1/deliveries", tag = "owner", security(("owner" = [])), params(DeliveryQuery),
    responses((status = 200, description = "OK", body = Page<Delivery>)),
)]
async fn list_deliveries(owner: Owner, Query(query): Query<DeliveryQuery>) -> Reply {
    let paging = Paging::new(query.limit)?;
    let deliveries = owner.tenant.deliveries(&query, paging.to_fetch()).await.map_err(unavailable)?;
    show(&paging.page(deliveries.iter().map(view::delivery), |delivery| delivery.id.to_string()))
}

/// Show an undelivered callback
#[utoipa::path(
    get, path = "/v1/deliveries/{id}", tag = "owner", security(("owner" = [])), params(("id" = String, Path)),
    responses((status = 200, description = "OK", body = Delivery)),
)]
async fn get_delivery(owner: Owner, Path(id): Path) -> Reply {
    let missing = || Problem::not_found("undelivered callback", &id);
    let delivery = owner.tenant.delivery(&id.parse().map_err(|_| missing())?).await.map_err(unavailable)?;
    show(&view::delivery(&delivery.ok_or_else(missing)?))
}

/// Erase an undelivered callback
#[utoipa::path(
    delete, path = "/v1/deliveries/{id}", tag = "owner", security(("owner" = [])), params(("id" = String, Path)),
    responses((status = 204, description = "Deleted")),
)]
async fn delete_delivery(owner: Owner, Path(id): Path) -> Reply {
    owner.change(Operation::DeleteDelivery, id, None).await
}

/// Queue a dead letter again, or try a pending callback now
#[utoipa::path(
    post, path = "/v1/deliveries/{id}/resend", tag = "owner", security(("owner" = [])), params(("id" = String, Path)),
    responses((status = 200, description = "OK", body = Delivery)),
)]
async fn resend_delivery(owner: Owner, Path(id): Path) -> Reply {
    owner.change(Operation::ResendDelivery, id, None).await
}
