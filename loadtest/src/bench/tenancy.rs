//! The modes that only a cluster has: what instances cost, and what they cost each other.

use std::fmt;
use std::time::{Duration, Instant};

use agenthub_protocol::tenancy::Plan;
use anyhow::{Result, ensure};
use serde::Serialize;

use super::history::Verdict;
use super::options::Mode;
use super::report::{ByRole, Latency, ModeReport, mib};
use super::rig::{Rig, drain};
use super::traffic::{Pace, Traffic};
use super::{daemon, each};
use crate::cluster::{Cluster, Role};

#[derive(Serialize)]
pub struct Provisioning {
    instances: usize,
    latency_ms: Latency,
}

/// Creates instances one after another.
pub async fn provisioning(rig: &Rig<'_>) -> Result<Provisioning> {
    let cluster = rig.server.cluster()?;
    let measured_from = Instant::now() + rig.options.warm_up();
    let mut latencies = Vec::new();
    for number in 0.. {
        let start = Instant::now();
        if start > measured_from + rig.options.duration() {
            break;
        }
        cluster.provision(&format!("new-{number}"), None).await?;
        latencies.extend((start >= measured_from).then(|| start.elapsed()));
    }
    Ok(Provisioning { instances: latencies.len(), latency_ms: Latency::of(latencies) })
}

impl fmt::Display for Provisioning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Provisioning, ms p50/90/99: {} ({} instances).", self.latency_ms, self.instances)
    }
}

pub const QUIET_RATE: u32 = 100;
const FLOOD_OVER_LIMIT: u32 = 10;

#[derive(Serialize)]
pub struct Neighbour {
    alone: ModeReport,
    flooded: ModeReport,
    /// The quiet instance's event-to-run p99 in the flood, over the same alone.
    p99_ratio: f64,
    flood_sent: usize,
    flood_accepted: usize,
}

/// Measures a quiet instance alone, and while another sends far more than its plan allows.
pub async fn neighbour(rig: &Rig<'_>, check: &mut Verdict) -> Result<Neighbour> {
    let (cluster, limit) = (rig.server.cluster()?, rig.options.neighbour_limit);
    let plan = Plan { events_per_second: Some(limit), ..Plan::default() };
    cluster.provider.put_plan(&"limited".parse()?, &plan).await?;
    let quiet = rig.traffic(vec![cluster.create_instance("quiet", None).await?]).await?;
    let loud = rig.traffic(vec![cluster.create_instance("loud", Some("limited")).await?]).await?;
    let loud = Traffic { may_be_refused: true, ..loud };

    let measure_quiet = || rig.measure(Mode::Neighbour, &quiet, Pace::PerSecond(QUIET_RATE));
    let alone = measure_quiet().await?;
    // It starts with the quiet instance's warm-up, which absorbs its burst, and ends after it.
    let flood = loud
        .run(Pace::PerSecond(limit * FLOOD_OVER_LIMIT), rig.options.duration() + 2 * rig.options.warm_up());
    let (flooded, ()) = tokio::try_join!(measure_quiet(), flood)?;
    drain(&loud.owners).await?;

    check.add(quiet.verdict());
    check.add(loud.verdict());
    let flood = loud.scene.history();
    Ok(Neighbour {
        p99_ratio: flooded.timing.event_to_run_ms.p99 / alone.timing.event_to_run_ms.p99,
        alone,
        flooded,
        flood_sent: flood.cycles().len(),
        flood_accepted: flood.cycles().iter().filter(|cycle| cycle.accepted.is_some()).count(),
    })
}

impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { alone, flooded, p99_ratio, flood_sent, flood_accepted } = self;
        write!(
            f,
            "A quiet instance's event to run, ms p50/90/99: {} alone, {} in a neighbour's flood \
             ({flood_accepted} of {flood_sent} events accepted). The p99 is {p99_ratio:.2} times as long.",
            alone.timing.event_to_run_ms, flooded.timing.event_to_run_ms,
        )
    }
}

#[derive(Serialize)]
pub struct IdleInstances {
    instances: u32,
    without: Population,
    with: Population,
    /// Cycles a second with the idle instances, over those without.
    throughput_ratio: f64,
}

#[derive(Serialize)]
struct Population {
    /// Percent of one core, with no traffic.
    idle_cpu_percent: ByRole,
    idle_memory_mib: f64,
    closed: ModeReport,
}

/// Measures rest and the closed loop before and after many instances are created.
pub async fn idle_instances(rig: &Rig<'_>, check: &mut Verdict) -> Result<IdleInstances> {
    let (cluster, instances) = (rig.server.cluster()?, rig.options.idle_instances);
    let traffic = rig.main_traffic().await?;
    let without = Population::measure(rig, &traffic).await?;
    create_idle_instances(cluster, instances).await?;
    let with = Population::measure(rig, &traffic).await?;
    check.add(traffic.verdict());
    let throughput_ratio = with.closed.timing.per_second / without.closed.timing.per_second;
    Ok(IdleInstances { instances, without, with, throughput_ratio })
}

pub async fn create_idle_instances(cluster: &Cluster, instances: u32) -> Result<()> {
    eprintln!("Creating {instances} instances.");
    let creating = Instant::now();
    let create = async |number| cluster.provision(&format!("idle-{number}"), None).await.map(drop);
    each(0..instances, create).await?;
    eprintln!("That took {:.0} s.", creating.elapsed().as_secs_f64());
    Ok(())
}

impl Population {
    async fn measure(rig: &Rig<'_>, traffic: &Traffic) -> Result<Self> {
        tokio::time::sleep(rig.options.warm_up()).await;
        let (before, rest) = (rig.usage()?, rig.options.duration() / 2);
        tokio::time::sleep(rest).await;
        let after = rig.usage()?;
        Ok(Self {
            idle_cpu_percent: ByRole::new(&after.cpu_since(&before), |cpu| {
                cpu.div_duration_f64(rest) * 100.0
            }),
            idle_memory_mib: mib(after.memory_kib()),
            closed: rig
                .measure(Mode::IdleInstances, traffic, Pace::InFlight(rig.options.concurrency))
                .await?,
        })
    }
}

impl fmt::Display for IdleInstances {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { instances, without, with, throughput_ratio } = self;
        writeln!(
            f,
            "With {instances} idle instances the closed loop is {throughput_ratio:.2} times as fast."
        )?;
        write!(f, "  Without: {without}\n  With:    {with}")
    }
}

impl fmt::Display for Population {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.0} cycles a second, {:.3} ms of server CPU each. At rest, {:.0} MiB and this percentage of a core: {}.",
            self.closed.timing.per_second,
            self.closed.server_cpu_ms_per_cycle,
            self.idle_memory_mib,
            self.idle_cpu_percent,
        )
    }
}

pub const SOCKETS_PER_INSTANCE: u32 = 10;
/// Lets allocators hand back what the handshakes used.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub struct Sockets {
    sockets: u32,
    instances: u32,
    gateway_kib_per_socket: f64,
    kib_per_socket: ByRole,
}

/// Measures how much private memory each role gains for each daemon that connects and stays idle.
pub async fn sockets(rig: &Rig<'_>) -> Result<Sockets> {
    let instances = rig.options.sockets.div_ceil(SOCKETS_PER_INSTANCE);
    // The first sockets pay for pools, threads and tables that all the others share.
    connect_daemons(rig, "first", instances.div_ceil(10)).await?;
    let before = rig.usage()?;
    connect_daemons(rig, "measured", instances).await?;
    let sockets = instances * SOCKETS_PER_INSTANCE;
    let growth = rig.usage()?.private_kib_since(&before);
    ensure!(growth.contains_key(&Role::Gateway), "the cluster lists no gateway");
    let per_socket = |kib: i64| kib as f64 / f64::from(sockets);
    Ok(Sockets {
        sockets,
        instances,
        gateway_kib_per_socket: per_socket(growth[&Role::Gateway]),
        kib_per_socket: ByRole::new(&growth, per_socket),
    })
}

async fn connect_daemons(rig: &Rig<'_>, prefix: &str, instances: u32) -> Result<()> {
    let gateways = rig.server.endpoints(Role::Gateway);
    let connect = async |number| {
        let owner = rig.server.cluster()?.create_instance(&format!("{prefix}-{number}"), None).await?;
        for (index, gateway) in (0..SOCKETS_PER_INSTANCE).zip(gateways.iter().cycle()) {
            let (entrance, agent) = (gateway.reach(owner.hub())?, format!("agent-{index}").parse()?);
            rig.parties.spawn(daemon::stay_idle(daemon::connect(&owner, &entrance, &agent, 1).await?));
        }
        anyhow::Ok(())
    };
    each(0..instances, connect).await?;
    tokio::time::sleep(SETTLE).await;
    Ok(())
}

impl fmt::Display for Sockets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sockets, instances, gateway_kib_per_socket, kib_per_socket } = self;
        writeln!(
            f,
            "An idle daemon costs its gateway {gateway_kib_per_socket:.1} KiB ({sockets} sockets over {instances} instances)."
        )?;
        write!(f, "  KiB in all: {kib_per_socket}.")
    }
}
