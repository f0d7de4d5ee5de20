//! One measurement, from setting the scene to the verdict.

use std::sync::Arc;
use std::time::{Duration, Instant};

use agenthub_protocol::owner::{DeliveryQuery, DeliveryState, SettingsPatch};
use anyhow::{Context, Result, ensure};
use tokio::time::timeout;

use crate::options::{Mode, Options};
use crate::report::{Cost, ModeReport, Report, mib};
use crate::scene::Scene;
use crate::sender::Sender;
use crate::server::Server;
use crate::traffic::{PATIENCE, Traffic};
use crate::{daemon, platform, postgres, usage};

const WARM_UP: Duration = Duration::from_secs(1);
const MEMORY_SAMPLE: Duration = Duration::from_millis(250);

pub async fn measure<'a>(options: &'a Options, scene: Arc<Scene>) -> Result<Report<'a>> {
    // First, while nothing else is running.
    let baseline = if options.no_baseline {
        None
    } else {
        eprintln!("Measuring the pgbench baseline.");
        Some(postgres::baseline().await?)
    };

    let setting_up = timeout(PATIENCE, Bench::set_up(options, Arc::clone(&scene)));
    let bench = setting_up.await.context("the hub was not ready in time")??;
    let idle_memory_mib = mib(usage::of_families(&bench.server.pids())?.memory_kib);
    let mut modes = Vec::new();
    for &mode in &options.modes {
        eprintln!("Measuring the {mode} mode.");
        bench.run(mode, WARM_UP).await?;
        modes.push(bench.run(mode, Duration::from_secs(options.duration)).await?);
    }

    let closed = modes.iter().find(|report| report.mode == Mode::Closed);
    let ratio = closed.zip(baseline).map(|(closed, baseline)| closed.per_second / baseline);
    let check = scene.history().verdict();
    Ok(Report { options, idle_memory_mib, modes, baseline_per_second: baseline, ratio, check })
}

struct Bench<'a> {
    options: &'a Options,
    server: Server,
    traffic: Traffic,
}

impl<'a> Bench<'a> {
    async fn set_up(options: &'a Options, scene: Arc<Scene>) -> Result<Self> {
        let server = Server::start(options).await?;
        // A reused thread would spend the default budget in its first second.
        let budget = SettingsPatch { thread_wakes_per_hour: Some(1_000_000), ..SettingsPatch::default() };
        server.owner.patch_settings(&budget).await?;
        for agent in &scene.workload.agents {
            daemon::start(&scene, &server.owner, agent, options.slots).await?;
        }
        let mut secrets = Vec::new();
        for index in 0..options.platforms {
            secrets.push(platform::start(&scene, &server.owner, index).await?);
        }
        let sender = Arc::new(Sender::new(server.address, secrets, options.concurrency)?);
        Ok(Self { options, server, traffic: Traffic { scene, sender } })
    }

    async fn run(&self, mode: Mode, duration: Duration) -> Result<ModeReport> {
        let pids = self.server.pids();
        let first = self.traffic.scene.history().cycles().len();
        let (before, generator_before) = (usage::of_families(&pids)?, usage::generator_cpu()?);

        let mut peak_memory_kib = 0;
        let mut samples = tokio::time::interval(MEMORY_SAMPLE);
        let mut traffic = std::pin::pin!(self.traffic.run(mode, duration, self.options));
        loop {
            tokio::select! {
                ended = &mut traffic => break ended?,
                _ = samples.tick() => peak_memory_kib = peak_memory_kib.max(usage::of_families(&pids)?.memory_kib),
            }
        }
        self.drain().await?;

        let after = usage::of_families(&pids)?;
        let cost = Cost {
            server_cpu: after.cpu.saturating_sub(before.cpu),
            generator_cpu: usage::generator_cpu()? - generator_before,
            peak_memory_kib: peak_memory_kib.max(after.memory_kib),
        };
        Ok(ModeReport::new(mode, &self.traffic.scene.history().cycles()[first..], &cost))
    }

    /// Waits for an empty outbox, so that a late double is seen and the hub's last work is counted.
    async fn drain(&self) -> Result<()> {
        let pending = DeliveryQuery { state: Some(DeliveryState::Pending), limit: Some(1), cursor: None };
        let deadline = Instant::now() + PATIENCE;
        while !self.server.owner.deliveries(&pending).await?.items.is_empty() {
            ensure!(Instant::now() < deadline, "the hub's outbox does not empty");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}
