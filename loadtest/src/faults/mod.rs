//! The fault test: traffic over many instances, one fault after another, then a check of the history.
//!
//! The seed fixes the faults' order, victims and lengths, and the commenters' pace. The machine
//! decides how they interleave.

mod check;
mod daemon;
mod fault;
mod history;
mod relay;
mod report;
mod stage;
mod tenant;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use agenthub_protocol::json;
use agenthub_protocol::owner::DeliveryQuery;
use agenthub_protocol::provider::UsageQuery;
use anyhow::{Context, Result};
use clap::value_parser;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use self::check::{Bill, Violation};
use self::fault::Fault;
use self::history::{History, Step, Time};
use self::relay::State;
use self::report::{Inflicted, Report};
use self::stage::{Path, Stage};
use self::tenant::{Audience, Tenant};
use crate::cluster::Folder;
use crate::parties::Parties;
use crate::programs::Programs;

/// How long the cluster has to recover from a fault, and to finish its work at the end.
const PATIENCE: Duration = Duration::from_secs(60);
const BILLING_PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    programs: Programs,
    /// Decides the faults' order, victims and lengths [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// Seconds after which no more faults start. Each is inflicted once, whatever this says
    #[arg(long, default_value_t = 600, value_parser = value_parser!(u64).range(..=3000))]
    duration: u64,
    /// Seconds that a pause or a cut lasts at least, unless that is more than --longest
    #[arg(long, default_value_t = 2)]
    shortest: u32,
    /// Seconds that a pause or a cut lasts at most
    #[arg(long, default_value_t = 12, value_parser = value_parser!(u32).range(1..=12))]
    longest: u32,
    /// Instances, each with a platform, three busy threads and two daemons
    #[arg(long, default_value_t = 24, value_parser = value_parser!(u32).range(1..=500))]
    instances: u32,
    /// Only these faults, such as kill-hub,cut-postgres
    #[arg(long, value_delimiter = ',', value_name = "FAULTS")]
    only: Vec<Fault>,
    /// Delete a callback before it arrives, to show that the check then fails
    #[arg(long)]
    plant_loss: bool,
    /// Keep the cluster's data and logs, and each instance's history, in this new folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

pub async fn run(options: &Options, parties: &Parties) -> Result<Report> {
    let seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let mut rng = StdRng::seed_from_u64(seed);
    let folder = options.keep.as_deref().map_or_else(Folder::temporary, Folder::kept)?;
    let stage = Stage::start(&options.programs, folder, parties).await?;
    let audience = Audience {
        stage: &stage,
        events_address: stage.relay(Path::Events, stage.cluster.address).await?,
        daemons_address: stage.relay(Path::Daemons, stage.cluster.address).await?,
        enough: Default::default(),
        commenters: Default::default(),
    };

    let mut test =
        Test { stage: &stage, began: Instant::now(), tenants: Vec::new(), report: Report::new(seed) };
    eprintln!("Seed {seed}. Times count from {}.", jiff::Timestamp::now());
    let mut traffic_rng = StdRng::from_rng(&mut rng);
    for number in 0..options.instances {
        let (name, history) = (format!("tenant-{number}"), History::new(test.began));
        test.tenants.push(Tenant::start(&audience, name, history, &mut traffic_rng).await?);
    }
    test.recovers(0.0).await.then_some(()).context("the cluster does not work even without faults")?;

    test.inflict_faults(options, &mut rng).await?;
    if options.plant_loss {
        test.plant_loss().await?;
    }
    audience.enough.cancel();
    audience.commenters.close();
    // A comment that is still not accepted then is for the check to name.
    let _ = timeout(PATIENCE, audience.commenters.wait()).await;
    test.settle().await;
    if options.keep.is_some() {
        test.write_histories()?;
    }
    let report = test.check().await?;
    stage.cluster.stop().await?;
    Ok(report)
}

struct Test<'a> {
    stage: &'a Stage,
    began: Instant,
    tenants: Vec<Tenant>,
    report: Report,
}

impl Test<'_> {
    fn now(&self) -> Time {
        self.began.elapsed().as_secs_f64()
    }

    /// Goes through the faults in rounds, each in an order of its own.
    async fn inflict_faults(&mut self, options: &Options, rng: &mut StdRng) -> Result<()> {
        let mut faults = if options.only.is_empty() { Fault::all() } else { options.only.clone() };
        let seconds = f64::from(options.shortest.min(options.longest))..=f64::from(options.longest);
        for round in 0.. {
            faults.shuffle(rng);
            for fault in &faults {
                if round > 0 && self.began.elapsed().as_secs() >= options.duration {
                    return Ok(());
                }
                let began = self.now();
                let span = Duration::from_secs_f64(rng.random_range(seconds.clone()));
                let inflicting = fault.inflict(self.stage, span, rng);
                let chosen = inflicting.await.with_context(|| format!("cannot inflict {fault}"))?;
                let ended = self.now();
                let has_recovered = self.recovers(ended).await;
                let recovered = self.now();
                let silence = |tenant: &Tenant| {
                    history::longest_silence(&tenant.history.entries(), &(began..recovered))
                };
                let longest_silence = self.tenants.iter().map(silence).fold(0.0, Time::max);
                let inflicted =
                    Inflicted { fault: fault.to_string(), chosen, began, ended, recovered, longest_silence };
                eprintln!("{inflicted}");
                self.report.faults.push(inflicted);
                if !has_recovered {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Waits until every instance has done a whole cycle since `time`.
    async fn recovers(&self, time: Time) -> bool {
        let is_back = |tenant: &Tenant| {
            history::first_whole_cycle(history::since(&tenant.history.entries(), time)).is_some()
        };
        retry(PATIENCE, async || self.tenants.iter().all(is_back).then_some(()).context("stalled"))
            .await
            .is_ok()
    }

    async fn plant_loss(&self) -> Result<()> {
        let (Tenant { owner, history, .. }, link) = (&self.tenants[0], self.stage.link(Path::Callbacks));
        link.set(State::Broken);
        let erased = retry(PATIENCE, async || {
            let deliveries = owner.deliveries(&DeliveryQuery::default()).await?.items;
            let has_arrived = |delivery| {
                history
                    .entries()
                    .iter()
                    .any(|entry| matches!(&entry.step, Step::Called { id, .. } if id == delivery))
            };
            let id = deliveries
                .iter()
                .map(|it| &it.id)
                .find(|id| !has_arrived(*id))
                .context("no callback waits")?;
            owner.delete_delivery(id).await?;
            Ok(id.clone())
        });
        eprintln!("Planted the loss of {}.", erased.await?);
        link.set(State::Open);
        Ok(())
    }

    /// Waits until the hub itself has nothing left to do, so that a late double is seen too.
    async fn settle(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        for tenant in &self.tenants {
            let is_settled =
                async || tenant.unfinished().await?.map_or(Ok(()), |it| Err(anyhow::Error::msg(it)));
            if let Err(left) = retry(deadline.saturating_duration_since(Instant::now()), is_settled).await {
                self.report.add_findings(&tenant.name, vec![(Violation::Unsettled, format!("{left:#}"))]);
            }
        }
    }

    fn write_histories(&self) -> Result<()> {
        for Tenant { name, history, .. } in &self.tenants {
            let mut file =
                BufWriter::new(File::create(self.stage.cluster.folder.path().join(format!("{name}.jsonl")))?);
            history.entries().iter().try_for_each(|entry| writeln!(file, "{}", json::encode(entry)))?;
            file.flush()?;
        }
        Ok(())
    }

    async fn check(mut self) -> Result<Report> {
        let calms: Vec<_> = self.report.faults.iter().map(|fault| fault.ended..fault.recovered).collect();
        let deadline = Instant::now() + BILLING_PATIENCE;
        for tenant in &self.tenants {
            let billed = self.bill(tenant, deadline).await?;
            let entries = tenant.history.entries();
            self.report.add_traffic(&entries);
            self.report.add_findings(&tenant.name, check::check(&entries, &calms, billed));
        }
        // A process that panics is restarted, and the history need not show it.
        for process in &self.stage.processes {
            let log = fs::read(&process.log)?;
            let log = String::from_utf8_lossy(&log);
            let panics = log.lines().filter(|line| line.contains("panicked at"));
            self.report.add_findings(
                &process.name,
                panics.map(|line| (Violation::Panicked, line.to_owned())).collect(),
            );
        }
        Ok(self.report)
    }

    /// The provider's usage for an instance, which has until `deadline` to catch up.
    async fn bill(&self, tenant: &Tenant, deadline: Instant) -> Result<Bill> {
        let query = UsageQuery { instance: Some(tenant.name.parse()?), ..UsageQuery::default() };
        loop {
            let days = retry(PATIENCE, async || Ok(self.stage.cluster.provider.usage(&query).await?)).await?;
            let billed = days.items.iter().fold(Bill::default(), |sum, day| Bill {
                events: sum.events + day.events,
                runs: sum.runs + day.runs,
                deliveries: sum.deliveries + day.deliveries,
            });
            if billed == Bill::owed(&tenant.history.entries()) || Instant::now() > deadline {
                return Ok(billed);
            }
            sleep(POLL).await;
        }
    }
}

/// Tries until it works or `patience` is spent, and then gives the last error.
async fn retry<T>(patience: Duration, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(POLL).await,
            outcome => return outcome,
        }
    }
}
