//! `/v1/deliveries`

use std::time::Duration;

use agenthub_domain::view;
use agenthub_protocol::json;
use agenthub_protocol::owner::{Delivery, DeliveryQuery, Page};
use agenthub_protocol::problem::Problem;
use agenthub_protocol::pull::{Pull, PullReport, Pulled};
use agenthub_rpc::Operation;
use agenthub_store::unavailable;
use agenthub_web::{Path, Query, RawBody};
use tokio::time::{Instant, sleep};
use utoipa_axum::routes;

use crate::owner::{Owner, named, show};
use crate::paging::Paging;
use crate::{Reply, Routes};

const LONGEST_WAIT_SECS: u32 = 20;
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_deliveries))
        .routes(routes!(get_delivery, delete_delivery))
        .routes(routes!(resend_delivery))
        .routes(routes!(pull))
        .routes(routes!(report_pulled))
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

/// Lease the signed callbacks of a platform that has `pull`
#[utoipa::path(
    post, path = "/v1/platforms/{name}/pull", tag = "owner", security(("owner" = [])), params(("name" = String, Path)),
    request_body = Option<Pull>, responses((status = 200, description = "OK", body = Pulled)),
)]
async fn pull(owner: Owner, Path(name): Path, RawBody(body): RawBody) -> Reply {
    let Pull { wait_secs, thread } = json::parse(json::or_defaults(&body))?;
    let platform = named(owner.catalog().platforms(), "platform", &name)?;
    let until = Instant::now() + Duration::from_secs(wait_secs.min(LONGEST_WAIT_SECS).into());
    while platform.spec.pull
        && !owner.tenant.has_pullable(platform.id, thread.as_ref()).await.map_err(unavailable)?
    {
        if Instant::now() < until && !owner.is_stopping() {
            sleep(LOOK_EVERY).await;
        } else if thread.is_some() {
            // Only a pull of every thread has to tell the hub that somebody listens to activities.
            return show(&Pulled { items: Vec::new() });
        } else {
            break;
        }
    }
    owner.change(Operation::Pull, name, Some(RawBody(body))).await
}

/// Report what the platform answered to a pulled callback
#[utoipa::path(
    post, path = "/v1/deliveries/{id}/report", tag = "owner", security(("owner" = [])), params(("id" = String, Path)),
    request_body = PullReport, responses((status = 204, description = "Noted")),
)]
async fn report_pulled(owner: Owner, Path(id): Path, body: RawBody) -> Reply {
    owner.change(Operation::ReportPulled, id, Some(body)).await
}
