//! A server under load: how instances are given platforms and daemons, and how a mode is measured.

use std::sync::Arc;
use std::time::{Duration, Instant};

use agenthub_protocol::owner::{DeliveryQuery, DeliveryState};
use agenthub_protocol::signature::Secret;
use agenthub_sdk::Owner;
use anyhow::{Result, ensure};
use tokio::net::TcpListener;
use tokio_util::sync::DropGuard;

use super::collector::{Collector, Exported};
use super::daemon::{self, Login};
use super::options::{Mode, Options};
use super::report::{Cost, ModeReport};
use super::scene::Scene;
use super::sender::{Sender, Target};
use super::server::{Extras, Server};
use super::traffic::{PATIENCE, Pace, Traffic};
use super::usage::{self, Usage};
use super::workload::Workload;
use super::{each, ledger_length};
use crate::clock::Clock;
use crate::cluster::Role;
use crate::endpoint::Endpoint;
use crate::parties::Parties;
use crate::platform::{self, Receiver};

const MEMORY_SAMPLE: Duration = Duration::from_millis(250);

pub struct Rig<'a> {
    pub options: &'a Options,
    // Dropped before the server, so that no party reports its end as a failure.
    dismissal: DropGuard,
    pub parties: Parties,
    pub server: Server,
    pub clock: Clock,
    collector: Option<Collector>,
}

impl<'a> Rig<'a> {
    pub async fn start(options: &'a Options, parties: &Parties) -> Result<Self> {
        Self::start_with(options, parties, Vec::new()).await
    }

    /// `environment` is for AgentHub's own processes.
    pub async fn start_with(
        options: &'a Options,
        parties: &Parties,
        mut environment: Vec<(&'static str, String)>,
    ) -> Result<Self> {
        let collector = options.tracing.then(|| Collector::start(parties)).transpose()?;
        environment.extend(collector.iter().flat_map(Collector::environment));
        let extras = Extras { tls: options.tls, environment };
        let server = Server::start(&options.programs, options.layout(), extras).await?;
        let (parties, dismissal) = parties.group();
        Ok(Self { options, dismissal, parties, server, clock: Clock::default(), collector })
    }

    /// Hangs up first, so that the server has no sockets to drain.
    pub async fn stop(mut self) -> Result<Exported> {
        drop(self.dismissal);
        // A hub that is killed keeps its last spans.
        if let (Some(_), Server::Embedded(hub)) = (&self.collector, &mut self.server) {
            hub.shut_down().await?;
        }
        self.server.stop().await?;
        Ok(self.collector.map(|collector| collector.exported()).unwrap_or_default())
    }

    /// The daemons and platforms that start from now on hang up when the guard is dropped.
    pub fn new_shift(&mut self) -> DropGuard {
        let (parties, dismissal) = self.parties.group();
        self.parties = parties;
        dismissal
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
        let (traffic, logins) = self.stage(Workload::new(self.options, owners.len())?, owners).await?;
        self.serve(&traffic, &logins, &self.server.endpoints(Role::Gateway)).await?;
        Ok(traffic)
    }

    /// Starts the platforms, and registers the daemons, which have yet to connect.
    pub async fn stage(&self, workload: Workload, owners: Vec<Owner>) -> Result<(Traffic, Vec<Login>)> {
        let scene = Arc::new(Scene::new(workload));
        let logins = each(&owners, async |owner| {
            platform::lift_wake_budget(owner).await?;
            let mut logins = Vec::new();
            for agent in &scene.workload.agents {
                logins.push(Login::register(owner, agent, self.options.slots).await?);
            }
            Ok(logins)
        });
        let logins = logins.await?.into_iter().flatten().collect();

        let indices = 0..scene.workload.platforms;
        let platforms: Vec<_> =
            owners.iter().flat_map(|owner| indices.clone().map(move |it| (owner, it))).collect();
        let mut targets = Vec::new();
        for sharers in platforms.chunks(if scene.workload.shares_a_server { platforms.len() } else { 1 }) {
            for ((owner, _), secret) in sharers.iter().zip(self.start_platforms(&scene, sharers).await?) {
                targets.push(Target::new(owner.hub(), secret)?);
            }
        }
        let sender = Sender::new(self.server.endpoints(Role::Ingress), targets, self.options.concurrency)?;
        let sender = Arc::new(sender.with_clock(self.clock.clone()));
        Ok((Traffic { scene, sender, owners: owners.into(), may_be_refused: false }, logins))
    }

    /// Connects daemons that answer at once, and that must never lose their connections.
    pub async fn serve(&self, traffic: &Traffic, logins: &[Login], gateways: &[Endpoint]) -> Result<()> {
        let serve = async |(login, gateway): (&Login, _)| {
            let socket = login.enter(gateway).await?;
            self.parties.spawn(daemon::serve(Arc::clone(&traffic.scene), login.instance.clone(), socket));
            Ok(())
        };
        each(logins.iter().zip(gateways.iter().cycle()), serve).await.map(drop)
    }

    /// Runs whole cycles on one instance until its ledger has that many entries, and counts them.
    ///
    /// Its daemons and platforms then hang up: they would not reconnect after a move, as real ones do.
    pub async fn fill_a_ledger(&mut self, entries: i64) -> Result<(Traffic, i64)> {
        let _dismissal = self.new_shift();
        let traffic = self.traffic(self.server.instances(1).await?).await?;
        while ledger_length(&traffic.owners[0]).await? < entries {
            traffic.run(Pace::InFlight(self.options.concurrency), Duration::from_millis(500)).await?;
        }
        drain(&traffic.owners).await?;
        let entries = ledger_length(&traffic.owners[0]).await?;
        Ok((traffic, entries))
    }

    /// Starts one callback server for some platforms, and returns their secrets.
    async fn start_platforms(
        &self,
        scene: &Arc<Scene>,
        platforms: &[(&Owner, usize)],
    ) -> Result<Vec<Secret>> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let register = async |&(owner, index): &(&Owner, usize)| {
            platform::register(owner, &format!("platform-{index}"), listener.local_addr()?).await
        };
        let (secrets, scene) = (each(platforms, register).await?, Arc::clone(scene));
        let receiver = Receiver::new(&self.parties, secrets.clone(), move |callback| scene.record(&callback));
        receiver.with_clock(self.clock.clone()).listen(listener);
        Ok(secrets)
    }

    /// Warms up, then measures.
    pub async fn measure(&self, mode: Mode, traffic: &Traffic, pace: Pace) -> Result<ModeReport> {
        traffic.run(pace, self.options.warm_up()).await?;
        drain(&traffic.owners).await?;

        let (before, generator_before) = (self.usage()?, usage::generator_cpu()?);
        let (timing, peak_memory_kib) =
            self.with_peak_kib(traffic.time(pace, self.options.duration())).await?;
        drain(&traffic.owners).await?;

        let after = self.usage()?;
        let cost = Cost {
            server_cpu: after.cpu_since(&before),
            generator_cpu: usage::generator_cpu()? - generator_before,
            peak_memory_kib: peak_memory_kib.max(after.memory_kib()),
        };
        Ok(ModeReport::new(mode, timing, &cost))
    }

    /// Does some work, and adds the most memory that the server had meanwhile.
    pub async fn with_peak_kib<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, u64)> {
        let (processes, mut work) = (self.server.processes()?, std::pin::pin!(work));
        let (mut samples, mut peak) = (tokio::time::interval(MEMORY_SAMPLE), 0);
        loop {
            tokio::select! {
                _ = samples.tick() => peak = peak.max(usage::of_families(&processes)?.memory_kib()),
                done = &mut work => return Ok((done?, peak)),
            }
        }
    }
}

/// Waits for empty outboxes, so that a late double is seen and the hub's last work is counted.
pub async fn drain(owners: &[Owner]) -> Result<()> {
    let pending = DeliveryQuery { state: Some(DeliveryState::Pending), limit: Some(1), cursor: None };
    let drain = async |owner: &Owner| {
        let deadline = Instant::now() + PATIENCE;
        while !owner.deliveries(&pending).await?.items.is_empty() {
            ensure!(Instant::now() < deadline, "the hub's outbox does not empty");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    };
    each(owners, drain).await.map(drop)
}
