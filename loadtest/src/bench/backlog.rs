//! A long queue of runs, which should leave as fast at its start as at its end.

use std::fmt;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;
use tokio::time::timeout;

use super::each;
use super::history::Verdict;
use super::report::mib;
use super::rig::{Rig, drain};
use super::traffic::PATIENCE;
use super::workload::Workload;
use crate::cluster::Role;
use crate::platform;

#[derive(Serialize)]
pub struct Backlog {
    drained: usize,
    accepted_per_second: f64,
    drained_per_second: f64,
    first_tenth_per_second: f64,
    last_tenth_per_second: f64,
    queueing_peak_mib: f64,
    draining_peak_mib: f64,
}

pub async fn measure(rig: &Rig<'_>, check: &mut Verdict) -> Result<Backlog> {
    let options = rig.options;
    let owners = rig.server.instances(options.instances()).await?;
    each(&owners, platform::delay_offline_notice).await?;
    let (traffic, logins) = rig.stage(Workload::new(options, owners.len())?, owners).await?;

    let began = Instant::now();
    let (replies, queueing_kib) =
        rig.with_peak_kib(traffic.queue(options.backlog, options.concurrency)).await?;
    let mut replies: FuturesUnordered<_> = replies.into_iter().collect();
    let queued = Instant::now();
    let draining = async {
        rig.serve(&traffic, &logins, &rig.server.endpoints(Role::Gateway)).await?;
        // What is left when replies stop coming is for the verdict to name.
        while let Ok(Some(_)) = timeout(PATIENCE, replies.next()).await {}
        drain(&traffic.owners).await
    };
    let ((), draining_kib) = rig.with_peak_kib(draining).await?;
    check.add(traffic.verdict());

    // The time at which 0, 1, 2… had been answered.
    let mut times = vec![queued];
    times.extend(traffic.scene.history().cycles().iter().filter_map(|it| Some(it.answered.as_ref()?.0)));
    times.sort();
    let (drained, tenth) = (times.len() - 1, (times.len() - 1) / 10);
    ensure!(tenth > 0, "only {drained} runs of the backlog were answered");
    let rate = |from: usize, to: usize| (to - from) as f64 / (times[to] - times[from]).as_secs_f64();
    Ok(Backlog {
        drained,
        accepted_per_second: f64::from(options.backlog) / (queued - began).as_secs_f64(),
        drained_per_second: rate(0, drained),
        first_tenth_per_second: rate(0, tenth),
        last_tenth_per_second: rate(drained - tenth, drained),
        queueing_peak_mib: mib(queueing_kib),
        draining_peak_mib: mib(draining_kib),
    })
}

impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "A backlog of {} runs:", self.drained)?;
        writeln!(
            f,
            "  accepted at {:.0} a second, in {:.0} MiB at most",
            self.accepted_per_second, self.queueing_peak_mib
        )?;
        write!(
            f,
            "  drained at {:.0} a second (first tenth {:.0}, last tenth {:.0}), in {:.0} MiB at most",
            self.drained_per_second,
            self.first_tenth_per_second,
            self.last_tenth_per_second,
            self.draining_peak_mib,
        )
    }
}
