//! A thread with a long past, which should slow neither its next run nor its owner's questions.

use std::fmt;
use std::time::Instant;

use agenthub_protocol::ledger::WhyQuery;
use agenthub_protocol::limits::PAGE_ITEMS;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::{LedgerQuery, Page, RunQuery};
use agenthub_sdk::Owner;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tokio::time::timeout;

use super::history::Verdict;
use super::report::{Latency, Timing};
use super::rig::{Rig, drain};
use super::traffic::PATIENCE;
use super::workload::Workload;
use crate::cluster::Role;

const CYCLES_AT_EACH_END: usize = 500;
const QUESTIONS: usize = 20;

#[derive(Serialize)]
pub struct LongThread {
    first: Timing,
    last: Timing,
    runs: Listing,
    ledger: Listing,
    why_ms: Latency,
}

#[derive(Serialize)]
struct Listing {
    items: usize,
    first_page_ms: f64,
    all_pages_ms: f64,
}

pub async fn measure(rig: &Rig<'_>, check: &mut Verdict) -> Result<LongThread> {
    let (traffic, logins) =
        rig.stage(Workload::one_thread(rig.options)?, rig.server.instances(1).await?).await?;
    rig.serve(&traffic, &logins, &rig.server.endpoints(Role::Gateway)).await?;
    let count = rig.options.past_runs as usize;
    for number in 0..count {
        let cycle = timeout(PATIENCE, traffic.cycle(Instant::now()));
        cycle.await.with_context(|| format!("run {number} of the thread was never answered"))??;
    }
    drain(&traffic.owners).await?;
    check.add(traffic.verdict());

    let (owner, limit) = (&traffic.owners[0], Some(PAGE_ITEMS));
    let thread: Option<Key> = Some(traffic.scene.workload.thread(0).parse()?);
    let runs = Listing::of(async |cursor| {
        Ok(owner.runs(&RunQuery { thread: thread.clone(), cursor, limit, ..RunQuery::default() }).await?)
    });
    let ledger = Listing::of(async |cursor| {
        Ok(owner
            .ledger(&LedgerQuery { thread: thread.clone(), cursor, limit, ..LedgerQuery::default() })
            .await?)
    });
    let (runs, ledger, why_ms) = (runs.await?, ledger.await?, time_why(owner, count).await?);
    ensure!(runs.items == count, "the owner API lists {} of the thread's {count} runs", runs.items);

    let (history, end) = (traffic.scene.history(), CYCLES_AT_EACH_END.min(count / 2));
    let (first, last) = (Timing::of(&history.cycles()[..end]), Timing::of(&history.cycles()[count - end..]));
    Ok(LongThread { first, last, runs, ledger, why_ms })
}

/// Of comments from all over the thread.
async fn time_why(owner: &Owner, comments: usize) -> Result<Latency> {
    let mut times = Vec::new();
    for number in (0..QUESTIONS).map(|step| step * comments / QUESTIONS) {
        let query = WhyQuery { id: number.to_string().parse()?, platform: None, thread: None };
        let asked = Instant::now();
        let found = owner.why(&query).await?;
        times.push(asked.elapsed());
        ensure!(found.stories.first().is_some_and(|story| story.runs.len() == 1), "why told {found:?}");
    }
    Ok(Latency::of(times))
}

impl Listing {
    async fn of<T>(fetch: impl AsyncFn(Option<Key>) -> Result<Page<T>>) -> Result<Self> {
        let began = Instant::now();
        let ms = || began.elapsed().as_secs_f64() * 1e3;
        let mut page = fetch(None).await?;
        let (first_page_ms, mut items) = (ms(), page.items.len());
        while let Some(cursor) = page.next {
            page = fetch(Some(cursor.parse()?)).await?;
            items += page.items.len();
        }
        Ok(Self { items, first_page_ms, all_pages_ms: ms() })
    }
}

impl fmt::Display for LongThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "A thread of {} runs, ms p50/90/99:", self.runs.items)?;
        for (end, Timing { cycles, event_to_run_ms, whole_cycle_ms, .. }) in
            [("first", &self.first), ("last", &self.last)]
        {
            writeln!(f, "  {end} {cycles}: event to run {event_to_run_ms}, whole cycle {whole_cycle_ms}")?;
        }
        for (what, Listing { items, first_page_ms, all_pages_ms }) in
            [("runs", &self.runs), ("ledger entries", &self.ledger)]
        {
            writeln!(
                f,
                "  listing its {items} {what}: {all_pages_ms:.1}, the first page {first_page_ms:.1}"
            )?;
        }
        write!(f, "  why: {}", self.why_ms)
    }
}
