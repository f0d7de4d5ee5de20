//! `/v1/ledger/replay`

use std::sync::Arc;
use std::time::{Duration, Instant};

use agenthub_domain::replay::{Rehearsal, opens_an_event};
use agenthub_protocol::id::EventId;
use agenthub_protocol::ledger::LedgerEntry;
use agenthub_protocol::owner::{Order, Page};
use agenthub_protocol::problem::Problem;
use agenthub_protocol::replay::{Replay, Replayed, Reran, Rerun};
use agenthub_protocol::{json, limits};
use agenthub_rpc::Operation;
use agenthub_store::{Search, unavailable};
use agenthub_web::{Path, RawBody};
use utoipa_axum::routes;

use crate::ledger::entries_of;
use crate::owner::{Owner, show};
use crate::paging::{Paging, seq_in};
use crate::{Reply, Routes, now};

/// A page ends early after this, since rules can be costly and events far between.
const TIME_FOR_A_PAGE: Duration = Duration::from_secs(2);
const ENTRIES_A_QUERY: usize = 500;

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(replay)).routes(routes!(rerun))
}

/// Show what past events would do under today's or a proposed policy and rules. It changes nothing
#[utoipa::path(
    post, path = "/v1/ledger/replay", tag = "owner", security(("owner" = [])),
    request_body = Option<Replay>, responses((status = 200, description = "OK", body = Page<Replayed>)),
)]
async fn replay(owner: Owner, RawBody(body): RawBody) -> Reply {
    if body.len() > limits::RULES_BODY {
        return Err(Problem::too_large("body", limits::RULES_BODY).into());
    }
    let request: Arc<Replay> = Arc::new(json::parse(json::or_defaults(&body))?);
    let (paging, after) = (Paging::new(request.limit)?, seq_in(request.cursor.as_ref())?);

    let (instance, token, proposal) = (owner.state.clone(), owner.token_hash(), request.clone());
    let rehearsal = owner.in_turn(move || Rehearsal::new(instance, token, &proposal, now())).await??;
    let (rehearsal, tenant, started) = (Arc::new(rehearsal), &owner.tenant, Instant::now());

    if let Some(event) = request.id.as_ref().and_then(|id| id.as_str().parse().ok()) {
        return show(&Page {
            items: Vec::from_iter(replay_one(&owner, &rehearsal, &event, None).await?),
            next: None,
        });
    }
    let (thread, comment) = (request.thread.clone(), request.id.clone());
    let mut search = Search { thread, comment, after, order: Order::Desc, ..Search::default() };
    let mut items = Vec::new();
    loop {
        let entries = tenant
            .ledger(&search, ENTRIES_A_QUERY)
            .await
            .and_then(|rows| entries_of(&rows))
            .map_err(unavailable)?;
        for LedgerEntry { seq, decision, .. } in &entries {
            if request.since.is_some_and(|since| decision.at < since) {
                return show(&Page { items, next: None });
            } else if items.len() == paging.limit
                || (search.after != after && started.elapsed() > TIME_FOR_A_PAGE)
            {
                return show(&Page { items, next: search.after.map(|seq| seq.to_string()) });
            }
            search.after = Some(*seq);
            if let Some(event) = decision.event.as_ref().filter(|_| opens_an_event(decision)) {
                items.extend(replay_one(&owner, &rehearsal, event, Some(*seq)).await?);
            }
        }
        if entries.len() < ENTRIES_A_QUERY {
            return show(&Page { items, next: None });
        }
    }
}

/// An event can have several entries by which it is found. Only the first counts, so that no page repeats it.
async fn replay_one(
    owner: &Owner,
    rehearsal: &Arc<Rehearsal>,
    event: &EventId,
    found_at: Option<i64>,
) -> Result<Option<Replayed>, Problem> {
    let entries = owner.tenant.entries_of_event(event).await.map_err(unavailable)?;
    if found_at.is_some()
        && found_at != entries.iter().find(|it| opens_an_event(&it.decision)).map(|it| it.seq)
    {
        return Ok(None);
    }
    let (kept, rehearsal) = (owner.tenant.kept_event(event).await.map_err(unavailable)?, rehearsal.clone());
    owner
        .in_turn(move || rehearsal.replay(&Vec::from_iter(entries.into_iter().map(|it| it.decision)), kept))
        .await
}

/// Decide a past event again, for real. That needs its text
#[utoipa::path(
    post, path = "/v1/ledger/replay/{event}", tag = "owner", security(("owner" = [])), params(("event" = String, Path)),
    request_body = Option<Rerun>, responses((status = 200, description = "OK", body = Reran)),
)]
async fn rerun(owner: Owner, Path(event): Path, body: RawBody) -> Reply {
    owner.change(Operation::Rerun, event, Some(body)).await
}
