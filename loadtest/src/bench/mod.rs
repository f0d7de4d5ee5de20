//! The benchmark: what whole cycles cost, and what tenancy costs a cluster.

pub mod connectors;
pub mod console;
mod daemon;
mod history;
pub mod migration;
mod options;
mod postgres;
pub mod progress;
mod report;
mod rig;
mod scene;
mod sender;
mod server;
mod tenancy;
mod traffic;
pub mod triggers;
mod usage;
mod workload;

use agenthub_protocol::owner::{LedgerQuery, Order};
use agenthub_sdk::Owner;
use anyhow::Result;

use self::options::Mode;
pub use self::options::Options;
use self::report::{Report, mib};
use self::rig::Rig;
use self::traffic::Pace;
use crate::parties::Parties;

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
        rig.stop().await?;
    }
    let closed = report.modes.iter().find(|measured| measured.mode == Mode::Closed);
    report.ratio =
        closed.zip(report.baseline_per_second).map(|(closed, baseline)| closed.per_second / baseline);

    // Each gets a fresh cluster, so that none finds the rows or the freed memory of another.
    for &mode in options.modes.iter().filter(|mode| mode.needs_cluster()) {
        eprintln!("Measuring the {mode} mode.");
        let (rig, check) = (Rig::start(options, parties).await?, &mut report.check);
        match mode {
            Mode::Provisioning => report.provisioning = Some(tenancy::provisioning(&rig).await?),
            Mode::Neighbour => report.neighbour = Some(tenancy::neighbour(&rig, check).await?),
            Mode::IdleInstances => report.idle_instances = Some(tenancy::idle_instances(&rig, check).await?),
            Mode::Sockets => report.sockets = Some(tenancy::sockets(&rig).await?),
            Mode::Idle | Mode::Closed | Mode::Fixed => {}
        }
        rig.stop().await?;
    }
    Ok(report)
}

fn pace(mode: Mode, options: &Options) -> Option<Pace> {
    match mode {
        Mode::Idle => Some(Pace::OneAtATime),
        Mode::Closed => Some(Pace::InFlight(options.concurrency)),
        Mode::Fixed => Some(Pace::PerSecond(options.rate)),
        Mode::Provisioning | Mode::Neighbour | Mode::IdleInstances | Mode::Sockets => None,
    }
}

async fn ledger_length(owner: &Owner) -> Result<i64> {
    let last = LedgerQuery { order: Some(Order::Desc), limit: Some(1), ..LedgerQuery::default() };
    Ok(owner.ledger(&last).await?.items.first().map_or(0, |entry| entry.seq))
}
