//! A cluster under steady load while weeks pass on its clock, so that it prunes as much as it writes.

mod calendar;

use std::fmt;
use std::time::Duration;

use agenthub_protocol::provider::InstanceQuery;
use agenthub_protocol::tenancy::Plan;
use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde::Serialize;
use walkdir::WalkDir;

use self::calendar::Calendar;
use super::history::Verdict;
use super::report::{ByRole, Timing, mib};
use super::rig::{Rig, drain};
use super::roamer;
use super::traffic::Pace;
use super::workload::Workload;
use crate::cluster::{Cluster, Role};
use crate::parties::Parties;

/// A round's ledger and runs expire in the next round, and its dedupe keys three rounds after that.
const DAYS_A_ROUND: u32 = 2;

#[derive(Debug, Args)]
#[group(skip)]
#[command(
    mut_arg("cluster", |it| it.default_value("true").hide(true)),
    mut_arg("duration", |it| it.default_value("1800").help("Seconds of load, over all rounds")),
    mut_arg("rate", |it| it.default_value("500")),
)]
pub struct Options {
    #[command(flatten)]
    load: super::Options,
    /// Rounds, with two days between them on the cluster's clock
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
}

#[derive(Serialize)]
pub struct Report {
    rounds: Vec<Round>,
    /// How often a daemon had to connect again.
    reconnections: usize,
    pub check: Verdict,
}

#[derive(Serialize)]
struct Round {
    day: u32,
    #[serde(flatten)]
    timing: Timing,
    private_mib: ByRole,
    /// Of all instances, as their plans count it.
    stored_bytes: i64,
    postgres_bytes: u64,
}

pub async fn run(options: &Options, parties: &Parties) -> Result<Report> {
    let (load, calendar) = (&options.load, Calendar::new()?);
    let rig = Rig::start_with(load, parties, calendar.environment()).await?;
    let cluster = rig.server.cluster()?;
    let plan = Plan { retention_days: Some(1), ..Plan::default() };
    cluster.provider.put_plan(&"forgetful".parse()?, &plan).await?;
    let owners = rig.server.tenants("busy", load.instances(), Some("forgetful")).await?;
    let (traffic, logins) = rig.stage(Workload::new(load, owners.len())?, owners).await?;

    // When the clock leaps, the cluster may take its own parts for dead, and close their sockets.
    let gateways = rig.server.endpoints(Role::Gateway);
    let daemons = logins.into_iter().zip(gateways.iter().map(|gateway| [gateway; 2]).cycle());
    let returned = roamer::start(&rig.parties, &traffic.scene, daemons, Duration::ZERO).await?;

    let mut rounds = Vec::new();
    for day in (0..options.rounds).map(|round| round * DAYS_A_ROUND) {
        if day > 0 {
            calendar.turn_to(day, &rig.clock).await?;
        }
        let timing = traffic.time(Pace::PerSecond(load.rate), load.duration() / options.rounds).await?;
        drain(&traffic.owners).await?;
        let round = Round {
            day,
            timing,
            private_mib: ByRole::new(rig.usage()?.private_kib(), mib),
            stored_bytes: stored_bytes(cluster).await?,
            postgres_bytes: postgres_bytes(cluster).await?,
        };
        eprintln!("{round}");
        rounds.push(round);
    }
    let report = Report { rounds, reconnections: returned.len(), check: traffic.verdict() };
    let traces = rig.stop().await?;
    ensure!(!load.tracing || traces.requests > 0, "the collector got no traces");
    Ok(report)
}

async fn stored_bytes(cluster: &Cluster) -> Result<i64> {
    let (mut query, mut bytes) = (InstanceQuery::default(), 0);
    loop {
        let page = cluster.provider.instances(&query).await?;
        bytes += page.items.iter().map(|instance| instance.stored_bytes).sum::<i64>();
        let Some(next) = page.next else { return Ok(bytes) };
        query.cursor = Some(next.parse()?);
    }
}

/// Its tables and indexes, without the write-ahead log.
async fn postgres_bytes(cluster: &Cluster) -> Result<u64> {
    let data = cluster.process("postgres").await?.data.context("the cluster lists no folder for Postgres")?;
    // A file may go while the folder is read.
    let files = WalkDir::new(data.join("base")).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    Ok(files.map(|file| file.len()).sum())
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { day, timing, private_mib, .. } = self;
        let [stored, postgres] =
            [self.stored_bytes.cast_unsigned(), self.postgres_bytes].map(|it| mib(it / 1024));
        write!(
            f,
            "Day {day:>2}: event to run, ms p50/90/99: {}. MiB stored: {stored:.1}; in Postgres: {postgres:.1}; \
             of private memory: {private_mib}.",
            timing.event_to_run_ms,
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Daemons connected again {} times.\n{}", self.reconnections, self.check)
    }
}
