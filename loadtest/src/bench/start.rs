//! What a hub costs somebody who hardly uses it: the wait for its start, and its memory at rest.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use procfs::process::Process;
use serde::Serialize;
use tokio::time::sleep;

use super::history::Verdict;
use super::report::{Latency, mib};
use super::rig::{Rig, drain};
use super::traffic::Pace;

const STARTS: usize = 5;
const FIRST_REST: Duration = Duration::from_secs(2);
const LOAD: Duration = Duration::from_secs(3);

#[derive(Serialize)]
pub struct Start {
    new_folder_ms: f64,
    existing_folder_ms: f64,
    /// That the existing folder holds.
    cycles: usize,
    fresh: Memory,
    rested: Memory,
}

#[derive(Serialize)]
struct Memory {
    resident_mib: f64,
    private_mib: f64,
}

pub async fn measure(rig: &mut Rig<'_>, check: &mut Verdict) -> Result<Start> {
    let (options, pid) = (rig.options, rig.server.embedded()?.pid()?);
    let fresh = Memory::after(FIRST_REST.min(options.rest()), pid).await?;
    let dismissal = rig.new_shift();
    let traffic = rig.main_traffic().await?;
    let load = traffic.time(Pace::InFlight(options.concurrency), LOAD.min(options.duration())).await?;
    drain(&traffic.owners).await?;
    let rested = Memory::after(options.rest(), pid).await?;
    check.add(traffic.verdict());
    drop(dismissal);

    let (mut new, mut existing) = (Vec::new(), Vec::new());
    for _ in 0..STARTS {
        let mut other = Rig::start(options, &rig.parties).await?;
        new.push(other.server.embedded()?.ready_after);
        drop(other);
        let hub = rig.server.embedded()?;
        hub.restart().await?;
        existing.push(hub.ready_after);
    }
    let [new_folder_ms, existing_folder_ms] = [new, existing].map(|times| Latency::of(times).p50);
    Ok(Start { new_folder_ms, existing_folder_ms, cycles: load.cycles, fresh, rested })
}

impl Memory {
    async fn after(rest: Duration, pid: i32) -> Result<Self> {
        sleep(rest).await;
        let status = Process::new(pid)?.status()?;
        Ok(Self {
            resident_mib: mib(status.vmrss.unwrap_or(0)),
            private_mib: mib(status.rssanon.unwrap_or(0)),
        })
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} / {:.1}", self.resident_mib, self.private_mib)
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { new_folder_ms, existing_folder_ms, cycles, fresh, rested } = self;
        writeln!(
            f,
            "Start to ready: {new_folder_ms:.1} ms with a new folder, {existing_folder_ms:.1} ms with one of {cycles} cycles."
        )?;
        write!(f, "  MiB at rest, VmRSS / RssAnon: {fresh} after the start, {rested} after the load.")
    }
}
