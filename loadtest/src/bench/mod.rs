//! The benchmark: what whole cycles cost, and what tenancy costs a cluster.

mod backlog;
mod collector;
pub mod connectors;
pub mod console;
mod crowd;
mod curve;
mod daemon;
mod embedded;
mod history;
mod long_thread;
pub mod migration;
mod options;
mod postgres;
pub mod progress;
mod reconnect;
mod report;
mod rig;
mod roamer;
mod scene;
mod sender;
mod server;
pub mod soak;
mod start;
mod tenancy;
mod traffic;
pub mod triggers;
mod usage;
mod workload;

use agenthub_protocol::owner::{LedgerQuery, Order};
use agenthub_sdk::Owner;
use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use self::options::Mode;
pub use self::options::Options;
use self::report::{Figures, Report, mib};
use self::rig::Rig;
use self::traffic::Pace;
use crate::parties::Parties;

const SET_UP_AT_ONCE: usize = 32;

pub async fn measure<'a>(options: &'a Options, parties: &Parties) -> Result<Report<'a>> {
    let mut report = Report::new(options);
    // First, while nothing else is running.
    if !options.no_baseline {
        eprintln!("Measuring the pgbench baseline.");
        report.baseline_per_second = Some(postgres::baseline().await?);
    }

    let paces: Vec<_> = options.modes.iter().filter_map(|&mode| Some((mode, pace(mode, options)?))).collect();
    if !paces.is_empty() {
        let rig = Rig::start(options, parties).await?;
        let traffic = rig.main_traffic().await?;
        report.idle_memory_mib = Some(mib(rig.usage()?.memory_kib()));
        for (mode, pace) in paces {
            eprintln!("Measuring the {mode} mode.");
            report.modes.push(rig.measure(mode, &traffic, pace).await?);
        }
        report.check.add(traffic.verdict());
        report.add_traces(rig.stop().await?);
    }
    let closed = report.modes.iter().find(|measured| measured.mode == Mode::Closed);
    report.ratio =
        closed.zip(report.baseline_per_second).map(|(closed, baseline)| closed.timing.per_second / baseline);

    // Each gets a fresh server, so that none finds the rows or the freed memory of another.
    for &mode in options.modes.iter().filter(|&&mode| pace(mode, options).is_none()) {
        eprintln!("Measuring the {mode} mode.");
        let (mut rig, check) = (Rig::start(options, parties).await?, &mut report.check);
        let figures = match mode {
            Mode::Provisioning => Figures::of(tenancy::provisioning(&rig).await?),
            Mode::Neighbour => Figures::of(tenancy::neighbour(&rig, check).await?),
            Mode::IdleInstances => Figures::of(tenancy::idle_instances(&rig, check).await?),
            Mode::Sockets => Figures::of(tenancy::sockets(&rig).await?),
            Mode::Curve => Figures::of(curve::measure(&rig, check).await?),
            Mode::Backlog => Figures::of(backlog::measure(&rig, check).await?),
            Mode::LongThread => Figures::of(long_thread::measure(&rig, check).await?),
            Mode::Start => Figures::of(start::measure(&mut rig, check).await?),
            Mode::Reconnect => Figures::of(reconnect::measure(&rig, check).await?),
            Mode::Crowd => Figures::of(crowd::measure(&rig, check).await?),
            Mode::Idle | Mode::Closed | Mode::Fixed => unreachable!("it has a pace"),
        };
        report.figures.push((mode, figures?));
        report.add_traces(rig.stop().await?);
    }
    ensure!(report.traces.as_ref().is_none_or(|it| it.requests > 0), "the collector got no traces");
    Ok(report)
}

/// Of the modes that share a server.
fn pace(mode: Mode, options: &Options) -> Option<Pace> {
    match mode {
        Mode::Idle => Some(Pace::OneAtATime),
        Mode::Closed => Some(Pace::InFlight(options.concurrency)),
        Mode::Fixed => Some(Pace::PerSecond(options.rate)),
        _ => None,
    }
}

/// Sets up many things, some at a time, and keeps their order.
async fn each<Item, T>(
    items: impl IntoIterator<Item = Item>,
    set_up: impl AsyncFn(Item) -> Result<T>,
) -> Result<Vec<T>> {
    stream::iter(items).map(|item| set_up(item)).buffered(SET_UP_AT_ONCE).try_collect().await
}

async fn ledger_length(owner: &Owner) -> Result<i64> {
    let last = LedgerQuery { order: Some(Order::Desc), limit: Some(1), ..LedgerQuery::default() };
    Ok(owner.ledger(&last).await?.items.first().map_or(0, |entry| entry.seq))
}
