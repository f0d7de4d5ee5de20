use agenthub_protocol::id::DeliveryId;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::{DeliveryQuery, DeliveryState};
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;
use strum::VariantNames;

use super::Member;
use crate::Routes;
use crate::input::{Id, Query, ROWS};
use crate::page::{Page, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/deliveries", get(index))
        .route("/deliveries/{id}/resend", post(resend))
        .route("/deliveries/{id}/delete", post(delete))
}

#[derive(Deserialize)]
struct Filter {
    state: Option<DeliveryState>,
    cursor: Option<Key>,
}

async fn index(member: Member, Query(Filter { state, cursor }): Query<Filter>) -> Page {
    let page = member.api.deliveries(&DeliveryQuery { state, cursor, limit: Some(ROWS) }).await?;
    view("instance/deliveries.html", json!({"page": page, "states": DeliveryState::VARIANTS}))
}

async fn resend(member: Member, Id(id): Id<DeliveryId>) -> Page {
    member.api.resend_delivery(&id).await?;
    member.back_to(&["deliveries"], "queued")
}

async fn delete(member: Member, Id(id): Id<DeliveryId>) -> Page {
    member.api.delete_delivery(&id).await?;
    member.back_to(&["deliveries"], "deleted")
}
