use agenthub_protocol::id::EventId;
use agenthub_protocol::ledger::WhyQuery;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::{LedgerQuery, Order};
use axum::body::Body;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;

use super::Member;
use crate::Routes;
use crate::input::{Query, ROWS};
use crate::page::{Page, download, view};

/// Of all the stories on a page. Each links to the rest of its own.
const STEPS: usize = 100;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/ledger", get(index))
        .route("/ledger/why", get(why))
        .route("/ledger/export", get(export))
        .route("/ledger/verify", post(verify))
}

#[derive(Deserialize)]
struct Filter {
    thread: Option<Key>,
    correlation: Option<EventId>,
    cursor: Option<Key>,
}

async fn index(member: Member, Query(Filter { thread, correlation, cursor }): Query<Filter>) -> Page {
    let query = LedgerQuery {
        thread,
        correlation,
        cursor,
        order: Some(Order::Desc),
        limit: Some(2 * ROWS),
        ..LedgerQuery::default()
    };
    view("instance/ledger.html", json!({"page": member.api.ledger(&query).await?}))
}

#[derive(Deserialize)]
struct Question {
    id: Key,
}

async fn why(member: Member, Query(Question { id }): Query<Question>) -> Page {
    let mut stories = member.api.why(&WhyQuery { id, platform: None, thread: None }).await?.stories;
    let steps_each = STEPS / stories.len().max(1);
    for story in &mut stories {
        story.complete &= story.steps.len() <= steps_each;
        story.steps.truncate(steps_each);
        story.runs.truncate(steps_each / 5);
    }
    view("instance/why.html", json!({"stories": stories}))
}

async fn export(member: Member) -> Page {
    let lines = member.api.export_ledger(&LedgerQuery::default()).await?;
    download(&format!("{}-ledger.jsonl", member.name), "application/jsonl", Body::from_stream(lines))
}

async fn verify(member: Member) -> Page {
    view("instance/verified.html", json!({"verification": member.api.verify_ledger(None).await?}))
}
