use agenthub_protocol::id::RunId;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::{LedgerQuery, RunQuery, RunState};
use agenthub_store::console::Role;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;
use strum::VariantNames;

use super::Member;
use crate::Routes;
use crate::input::{Cursor, Id, Query, ROWS};
use crate::page::{Page, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/runs", get(index))
        .route("/runs/{id}", get(show))
        .route("/runs/{id}/cancel", post(cancel))
        .route("/runs/{id}/retry", post(retry))
}

#[derive(Deserialize)]
struct Filter {
    state: Option<RunState>,
    cursor: Option<Key>,
}

async fn index(member: Member, Query(Filter { state, cursor }): Query<Filter>) -> Page {
    let page = member.api.runs(&RunQuery { state, cursor, limit: Some(ROWS), ..RunQuery::default() }).await?;
    view("instance/runs.html", json!({"page": page, "states": RunState::VARIANTS}))
}

async fn show(member: Member, Id(id): Id<RunId>, Query(Cursor { cursor }): Query<Cursor>) -> Page {
    let run = member.api.run(&id).await?;
    let query = LedgerQuery {
        run: Some(id),
        thread: Some(run.thread.clone()),
        cursor,
        limit: Some(2 * ROWS),
        ..LedgerQuery::default()
    };
    // The stream has the agent's words, which are not for a viewer.
    let watch = (run.ended_at.is_none() && member.role >= Role::Admin).then(|| watch_path(&member, &run.id));
    view(
        "instance/run.html",
        json!({"timeline": member.api.ledger(&query).await?, "watch": watch, "run": run}),
    )
}

/// On the console's own origin, since a cluster serves every instance by path too.
pub(super) fn watch_path(member: &Member, run: &RunId) -> String {
    let instance =
        if member.console.provider.is_some() { format!("/t/{}", member.name) } else { String::new() };
    format!("{instance}/v1/run/watch?token={}", member.state.keys.watch_token(run).expose())
}

async fn cancel(member: Member, Id(id): Id<RunId>) -> Page {
    member.api.cancel_run(&id).await?;
    member.back_to(&["runs", id.as_str()], "cancelled")
}

async fn retry(member: Member, Id(id): Id<RunId>) -> Page {
    member.api.retry_run(&id).await?;
    member.back_to(&["runs", id.as_str()], "queued")
}
