//! Processor time and memory, from `/proc`.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;
use procfs::process::{Process, Stat, all_processes};

use crate::cluster::Role;

#[derive(Debug, Default)]
pub struct Usage {
    cpu: BTreeMap<Role, Duration>,
    private_kib: BTreeMap<Role, u64>,
    /// The processes of one program map the same file, and Postgres's the same buffers, so these
    /// pages count once a program.
    shared_kib: HashMap<String, u64>,
}

impl Usage {
    pub fn memory_kib(&self) -> u64 {
        self.private_kib.values().chain(self.shared_kib.values()).sum()
    }

    pub fn private_kib(&self) -> &BTreeMap<Role, u64> {
        &self.private_kib
    }

    pub fn cpu_since(&self, earlier: &Self) -> BTreeMap<Role, Duration> {
        let before = |role| earlier.cpu.get(role).copied().unwrap_or_default();
        self.cpu.iter().map(|(role, cpu)| (*role, cpu.saturating_sub(before(role)))).collect()
    }

    pub fn private_kib_since(&self, earlier: &Self) -> BTreeMap<Role, i64> {
        let before = |role| earlier.private_kib.get(role).copied().unwrap_or_default().cast_signed();
        self.private_kib.iter().map(|(role, kib)| (*role, kib.cast_signed() - before(role))).collect()
    }
}

/// What some processes and their children have used so far, and hold now.
pub fn of_families(parents: &[(Role, i32)]) -> Result<Usage> {
    let mut usage = Usage::default();
    // A process may end while it is read. Its time then moves to its parent's count.
    for process in all_processes()?.flatten() {
        let Ok(stat) = process.stat() else { continue };
        let family = parents.iter().find(|(_, pid)| [stat.pid, stat.ppid].contains(pid));
        let Some((role, Ok(status))) = family.map(|&(role, _)| (role, process.status())) else { continue };
        *usage.cpu.entry(role).or_default() +=
            own_time(&stat) + ticks((stat.cutime + stat.cstime).cast_unsigned());
        *usage.private_kib.entry(role).or_default() += status.rssanon.unwrap_or(0);
        let shared_kib = usage.shared_kib.entry(stat.comm).or_default();
        *shared_kib = (status.rssfile.unwrap_or(0) + status.rssshmem.unwrap_or(0)).max(*shared_kib);
    }
    Ok(usage)
}

pub fn generator_cpu() -> Result<Duration> {
    Ok(own_time(&Process::myself()?.stat()?))
}

fn own_time(stat: &Stat) -> Duration {
    ticks(stat.utime + stat.stime)
}

fn ticks(count: u64) -> Duration {
    Duration::from_secs_f64(count as f64 / procfs::ticks_per_second() as f64)
}
