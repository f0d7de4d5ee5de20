//! A server under load: how instances are given platforms and daemons, and how a mode is measured.

use std::sync::Arc;
use std::time::{Duration, Instant};

use agenthub_protocol::owner::{DeliveryQuery, DeliveryState};
use agenthub_sdk::{Owner, Platform};
use anyhow::{Result, ensure};
use tokio::net::TcpListener;
use tokio_util::sync::DropGuard;

use super::options::{Mode, Options};
use super::report::{Cost, ModeReport};
use super::scene::Scene;
use super::sender::{Sender, Target};
use super::server::Server;
use super::traffic::{PATIENCE, Pace, Traffic};
use super::usage::{self, Usage};
use super::workload::Workload;
use super::{daemon, ledger_length};
use crate::cluster::Role;
use crate::parties::Parties;
use crate::platform::{self, Receiver};

pub const WARM_UP: Duration = Duration::from_secs(1);
const MEMORY_SAMPLE: Duration = Duration::from_millis(250);

pub struct Rig<'a> {
    pub options: &'a Options,
    // Dropped before the server, so that no party reports its end as a failure.
    dismissal: DropGuard,
    pub parties: Parties,
    pub server: Server,
}

impl<'a> Rig<'a> {
    pub async fn start(options: &'a Options, parties: &Parties) -> Result<Self> {
        let server = Server::start(&options.programs, options.layout()).await?;
        let (parties, dismissal) = parties.group();
        Ok(Self { options, dismissal, parties, server })
    }

    /// Hangs up first, so that the server has no sockets to drain.
    pub async fn stop(self) -> Result<()> {
        drop(self.dismissal);
        self.server.stop().await
    }

    pub fn usage(&self) -> Result<Usage> {
        usage::of_families(&self.server.processes()?)
    }

    /// The traffic that the options describe.
    pub async fn main_traffic(&self) -> Result<Traffic> {
        let owners = self.server.instances(self.options.instances()).await?;
        self.traffic(owners).await
    }

    /// Shares the platforms and daemons out between some instances, and connects them.
    pub async fn traffic(&self, owners: Vec<Owner>) -> Result<Traffic> {
        let scene = Arc::new(Scene::new(Workload::new(self.options, owners.len())?));
        let mut targets = Vec::new();
        for owner in &owners {
            platform::lift_wake_budget(owner).await?;
            for agent in &scene.workload.agents {
                let entrance = self.server.entrance(owner, Role::Gateway)?;
                let socket = daemon::connect(owner, &entrance, agent, self.options.slots).await?;
                self.parties.spawn(daemon::serve(Arc::clone(&scene), owner.hub().clone(), socket));
            }
            for index in 0..scene.workload.platforms {
                targets.push(self.start_platform(&scene, owner, index).await?);
            }
        }
        let sender = Sender::new(self.server.addresses(Role::Ingress), targets, self.options.concurrency)?;
        Ok(Traffic { scene, sender: Arc::new(sender), owners: owners.into(), may_be_refused: false })
    }

    /// Runs whole cycles on one instance until its ledger has that many entries, and counts them.
    ///
    /// Its daemons and platforms then hang up: they would not reconnect after a move, as real ones do.
    pub async fn fill_a_ledger(&mut self, entries: i64) -> Result<(Traffic, i64)> {
        let (fillers, _dismissal) = self.parties.group();
        self.parties = fillers;
        let traffic = self.traffic(self.server.instances(1).await?).await?;
        while ledger_length(&traffic.owners[0]).await? < entries {
            traffic.run(Pace::InFlight(self.options.concurrency), Duration::from_millis(500)).await?;
        }
        drain(&traffic.owners).await?;
        let entries = ledger_length(&traffic.owners[0]).await?;
        Ok((traffic, entries))
    }

    async fn start_platform(&self, scene: &Arc<Scene>, owner: &Owner, index: usize) -> Result<Target> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let secret = platform::register(owner, &format!("platform-{index}"), listener.local_addr()?).await?;
        let (scene, platform) = (Arc::clone(scene), Platform::new(owner.hub().clone(), secret.clone()));
        let record = move |callback| scene.record(&callback);
        Receiver { parties: self.parties.clone(), platform, record }.listen(listener);
        Target::new(owner.hub(), secret)
    }

    /// Warms up, then measures.
    pub async fn measure(&self, mode: Mode, traffic: &Traffic, pace: Pace) -> Result<ModeReport> {
        traffic.run(pace, WARM_UP).await?;
        drain(&traffic.owners).await?;

        let processes = self.server.processes()?;
        let first = traffic.scene.history().cycles().len();
        let (before, generator_before) = (usage::of_families(&processes)?, usage::generator_cpu()?);
        let mut peak_memory_kib = 0;
        let mut samples = tokio::time::interval(MEMORY_SAMPLE);
        let mut running = std::pin::pin!(traffic.run(pace, self.options.duration()));
        loop {
            tokio::select! {
                ended = &mut running => break ended?,
                _ = samples.tick() => peak_memory_kib = peak_memory_kib.max(usage::of_families(&processes)?.memory_kib()),
            }
        }
        drain(&traffic.owners).await?;

        let after = self.usage()?;
        let cost = Cost {
            server_cpu: after.cpu_since(&before),
            generator_cpu: usage::generator_cpu()? - generator_before,
            peak_memory_kib: peak_memory_kib.max(after.memory_kib()),
        };
        Ok(ModeReport::new(mode, &traffic.scene.history().cycles()[first..], &cost))
    }
}

/// Waits for empty outboxes, so that a late double is seen and the hub's last work is counted.
pub async fn drain(owners: &[Owner]) -> Result<()> {
    let pending = DeliveryQuery { state: Some(DeliveryState::Pending), limit: Some(1), cursor: None };
    let deadline = Instant::now() + PATIENCE;
    for owner in owners {
        while !owner.deliveries(&pending).await?.items.is_empty() {
            ensure!(Instant::now() < deadline, "the hub's outbox does not empty");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}
