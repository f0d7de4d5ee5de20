//! A gateway dies under many daemons, and they all go to the other at once.

use std::collections::HashMap;
use std::fmt;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::history::Verdict;
use super::report::Timing;
use super::rig::{Rig, drain};
use super::tenancy::{QUIET_RATE, SOCKETS_PER_INSTANCE};
use super::traffic::{PATIENCE, Pace};
use super::workload::Workload;
use super::{each, roamer};
use crate::cluster::Role;
use crate::platform;

#[derive(Serialize)]
pub struct Reconnect {
    daemons: usize,
    half_back_secs: f64,
    all_back_secs: f64,
    dials: usize,
    /// Named in a `hello`.
    runs_held: usize,
    /// Runs whose first offer died with the gateway.
    second_attempts: usize,
    stream: Timing,
}

pub async fn measure(rig: &Rig<'_>, check: &mut Verdict) -> Result<Reconnect> {
    let (cluster, options) = (rig.server.cluster()?, rig.options);
    let owners = rig.server.tenants("tenant", options.sockets.div_ceil(SOCKETS_PER_INSTANCE), None).await?;
    each(&owners, platform::delay_offline_notice).await?;
    let workload = Workload::sparse(options, owners.len(), SOCKETS_PER_INSTANCE as usize)?;
    let (traffic, logins) = rig.stage(workload, owners).await?;

    // Not through the proxy, which would need two file descriptors for each daemon.
    let [doomed, other] = &rig.server.replicas(Role::Gateway)[..] else { bail!("expected two gateways") };
    let (daemons, routes) = (logins.len(), logins.into_iter().map(|login| (login, [doomed, other])));
    // Agents take a while, so that some runs are under way at the kill.
    let mut returned = roamer::start(&rig.parties, &traffic.scene, routes, options.warm_up() / 2).await?;

    let outage = async {
        sleep(options.warm_up()).await;
        let killed = Instant::now();
        cluster.take_down("gateway-1", Signal::KILL).await?;
        // A daemon that is dropped again meanwhile counts from its later return.
        let (mut back, mut dials) = (HashMap::new(), 0);
        while back.len() < daemons {
            let next = timeout(PATIENCE, returned.recv()).await.ok().flatten();
            let next = next.with_context(|| format!("only {} of {daemons} daemons came back", back.len()))?;
            dials += next.dials;
            back.insert(next.daemon, next);
        }
        Ok((killed, back.into_values().collect::<Vec<_>>(), dials))
    };
    let stream = traffic.time(Pace::PerSecond(QUIET_RATE), options.warm_up() + options.duration());
    let (stream, (killed, mut back, dials)) = tokio::try_join!(stream, outage)?;
    drain(&traffic.owners).await?;
    check.add(traffic.verdict());

    back.sort_by_key(|it| it.at);
    let secs_until = |count: usize| (back[count - 1].at - killed).as_secs_f64();
    let history = traffic.scene.history();
    let offers = history.cycles().iter().filter_map(|cycle| cycle.offered.as_ref());
    Ok(Reconnect {
        daemons,
        half_back_secs: secs_until(daemons / 2),
        all_back_secs: secs_until(daemons),
        dials,
        runs_held: back.iter().map(|it| it.runs_held).sum(),
        second_attempts: offers.filter(|(_, offer)| offer.attempt > 1).count(),
        stream,
    })
}

impl fmt::Display for Reconnect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { daemons, half_back_secs, all_back_secs, dials, runs_held, second_attempts, stream } = self;
        writeln!(
            f,
            "Of {daemons} daemons, half were back after {half_back_secs:.2} s and all after {all_back_secs:.2} s, in {dials} dials."
        )?;
        write!(
            f,
            "  They held {runs_held} runs, and {second_attempts} came as a second attempt. Event to run, ms p50/90/99: {}.",
            stream.event_to_run_ms,
        )
    }
}
