//! `/v1/ledger`: its entries, their stories, and their verification.

use std::collections::BTreeSet;

use agenthub_domain::ledger::Head;
use agenthub_domain::{explain, view};
use agenthub_protocol::ledger::{
    Decision, LedgerEntry, Step, Stories, Story, Verification, VerifyQuery, WhyQuery,
};
use agenthub_protocol::limits::PAGE_ITEMS;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::{LedgerQuery, Order, Page};
use agenthub_protocol::problem::Problem;
use agenthub_store::{Error, LedgerRow, Search, Tenant, unavailable};
use agenthub_web::Query;
use axum::body::Body;
use axum::http::Version;
use futures_util::stream;
use utoipa_axum::routes;

use crate::owner::{Owner, show};
use crate::paging::{Paging, export, seq_in};
use crate::{Reply, Routes, now};

const STORIES: usize = 20;
const STORY_ENTRIES: usize = 1000;
/// The entries with one id among which those stories are looked for.
const NAMESAKES: usize = 200;
/// A second or two of work, well within any proxy's patience.
const VERIFIED_AT_ONCE: i64 = 200_000;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(read_ledger))
        .routes(routes!(export_ledger))
        .routes(routes!(why))
        .routes(routes!(verify_ledger))
}

/// Read the ledger
#[utoipa::path(
    get, path = "/v1/ledger", tag = "owner", security(("owner" = [])), params(LedgerQuery),
    responses((status = 200, description = "OK", body = Page<LedgerEntry>)),
)]
async fn read_ledger(owner: Owner, Query(query): Query<LedgerQuery>) -> Reply {
    let (paging, after) = (Paging::new(query.limit)?, seq_in(query.cursor.as_ref())?);
    let rows = find(&owner.tenant, &query, after, paging.to_fetch()).await;
    let entries = rows.and_then(|rows| entries_of(&rows)).map_err(unavailable)?;
    show(&paging.page(entries, |entry| entry.seq.to_string()))
}

/// Export the ledger as JSON Lines. If it fails midway, the transfer breaks off without its last chunk
#[utoipa::path(
    get, path = "/v1/ledger/export", tag = "owner", security(("owner" = [])),
    params(
        ("thread" = Option<String>, Query), ("run" = Option<String>, Query),
        ("comment" = Option<String>, Query), ("correlation" = Option<String>, Query),
    ),
    responses((status = 200, description = "OK", body = String, content_type = "application/jsonl")),
)]
async fn export_ledger(owner: Owner, version: Version, Query(query): Query<LedgerQuery>) -> Reply {
    let is_paged = query.limit.is_some() || query.cursor.is_some();
    let pages = stream::try_unfold((owner.tenant, query, None), |(tenant, query, after)| async move {
        let rows = find(&tenant, &query, after, PAGE_ITEMS as usize).await.map_err(unavailable)?;
        let lines: String = rows.iter().map(LedgerRow::line).collect();
        Ok::<_, Problem>(rows.last().map(|last| (lines, (tenant, query, Some(last.seq)))))
    });
    export(version, is_paged, "application/jsonl", Body::from_stream(pages))
}

async fn find(
    tenant: &Tenant,
    query: &LedgerQuery,
    after: Option<i64>,
    limit: usize,
) -> Result<Vec<LedgerRow>, Error> {
    let LedgerQuery { thread, run, comment, correlation, order, .. } = query.clone();
    let search = Search { thread, run, comment, cause: None, after, order: order.unwrap_or_default() };
    match correlation {
        Some(event) => tenant.chains(&[event].into(), &search, limit).await,
        None => tenant.ledger(&search, limit).await,
    }
}

pub(crate) fn entries_of(rows: &[LedgerRow]) -> Result<Vec<LedgerEntry>, Error> {
    rows.iter().map(LedgerRow::entry).collect()
}

/// Tell the whole story of a comment, a trigger, an event or a run
#[utoipa::path(
    get, path = "/v1/ledger/why", tag = "owner", security(("owner" = [])), params(WhyQuery),
    responses((status = 200, description = "OK, with no story where the hub knows no such id", body = Stories)),
)]
async fn why(owner: Owner, Query(query): Query<WhyQuery>) -> Reply {
    show(&stories(&owner.tenant, &query).await.map_err(unavailable)?)
}

async fn stories(tenant: &Tenant, WhyQuery { id, platform, thread }: &WhyQuery) -> Result<Stories, Error> {
    let search = Search { thread: thread.clone(), order: Order::Desc, ..Search::default() };
    let mut named =
        entries_of(&tenant.ledger(&Search { comment: Some(id.clone()), ..search }, NAMESAKES).await?)?;
    if named.is_empty() {
        named = by_our_id(tenant, id).await?;
    }
    named.retain(|entry| platform.is_none() || entry.decision.platform == *platform);
    let (mut stories, mut told) = (Vec::new(), BTreeSet::new());
    for first in &named {
        if stories.len() < STORIES && !told.contains(&first.seq) {
            // A comment, its edits and its deletion are several events.
            let place =
                |entry: &LedgerEntry| (entry.decision.platform.clone(), entry.decision.thread.clone());
            let same: Vec<_> = named.iter().filter(|entry| place(entry) == place(first)).collect();
            let story = story_of(tenant, same.iter().map(|entry| &entry.decision).collect()).await?;
            told.extend(same.iter().map(|it| it.seq).chain(story.steps.iter().map(|step| step.entry.seq)));
            stories.push(story);
        }
    }
    Ok(Stories { stories })
}

/// The first entry of the event or the run with this id.
async fn by_our_id(tenant: &Tenant, id: &Key) -> Result<Vec<LedgerEntry>, Error> {
    match (id.as_str().parse(), id.as_str().parse()) {
        (Ok(event), _) => Ok(tenant.entries_of_event(&event).await?.into_iter().take(1).collect()),
        (_, Ok(run)) => entries_of(&tenant.ledger(&Search { run: Some(run), ..Search::default() }, 1).await?),
        _ => Ok(Vec::new()),
    }
}

async fn story_of(tenant: &Tenant, named: Vec<&Decision>) -> Result<Story, Error> {
    let mut causes: BTreeSet<_> =
        named.iter().flat_map(|it| it.event.iter().chain(&it.correlation)).cloned().collect();
    let runs = tenant
        .runs_with(named.iter().filter_map(|entry| entry.run.as_ref()).collect::<BTreeSet<_>>())
        .await?;
    causes.extend(runs.into_iter().map(|run| run.chain.correlation));
    let mut entries = entries_of(&tenant.chains(&causes, &Search::default(), STORY_ENTRIES + 1).await?)?;
    let complete = entries.len() <= STORY_ENTRIES;
    entries.truncate(STORY_ENTRIES);
    let ids: BTreeSet<_> = entries.iter().filter_map(|entry| entry.decision.run.as_ref()).collect();
    let runs = tenant.runs_with(ids).await?.iter().map(|run| view::run(run, now())).collect();
    let steps =
        entries.into_iter().map(|entry| Step { says: explain::sentence(&entry.decision), entry }).collect();
    Ok(Story { steps, runs, complete })
}

/// Check a stretch of the hash chain. Call again with `next` until that is null
#[utoipa::path(
    get, path = "/v1/ledger/verify", tag = "owner", security(("owner" = [])), params(VerifyQuery),
    responses((status = 200, description = "OK, with or without faults", body = Verification)),
)]
async fn verify_ledger(owner: Owner, Query(query): Query<VerifyQuery>) -> Reply {
    let head = |field, given: Option<Key>| {
        given.map(|it| it.as_str().parse::<Head>()).transpose().map_err(|why| Problem::invalid(field, why))
    };
    let (after, expected) = (head("cursor", query.cursor)?, head("expect", query.expect)?);
    let _turn = owner.turn_at_heavy_work().await;
    show(
        &owner
            .tenant
            .verify(after.unwrap_or_default(), expected, VERIFIED_AT_ONCE)
            .await
            .map_err(unavailable)?,
    )
}
