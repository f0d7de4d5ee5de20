use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{RunQuery, RunState};
use agenthub_store::console::Role;
use axum::routing::{get, post};
use serde_json::json;

use super::Member;
use crate::Routes;
use crate::input::{Cursor, Id, Query};
use crate::page::{Page, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/approvals", get(index))
        .route("/approvals/{id}", get(show))
        .route("/approvals/{id}/approve", post(approve))
        .route("/approvals/{id}/deny", post(deny))
}

async fn index(member: Member, Query(cursor): Query<Cursor>) -> Page {
    let asking = member
        .api
        .runs(&RunQuery { state: Some(RunState::Waiting), limit: Some(10), ..RunQuery::default() })
        .await?;
    view(
        "instance/approvals.html",
        json!({"page": member.api.approvals(&cursor.by_name()).await?, "asking": asking}),
    )
}

async fn show(member: Member, Id(code): Id<Name>) -> Page {
    member.require(Role::Admin)?;
    view("instance/approval.html", json!({"approval": member.api.approval(&code).await?}))
}

async fn approve(member: Member, Id(code): Id<Name>) -> Page {
    member.api.approve(&code).await?;
    member.back_to(&["approvals"], "approved")
}

async fn deny(member: Member, Id(code): Id<Name>) -> Page {
    member.api.deny(&code).await?;
    member.back_to(&["approvals"], "denied")
}
