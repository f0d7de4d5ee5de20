//! Processor time and memory, from `/proc`.

use std::time::Duration;

use anyhow::Result;
use procfs::process::{Process, Stat, all_processes};

#[derive(Debug, Default, Clone, Copy)]
pub struct Usage {
    pub cpu: Duration,
    pub memory_kib: u64,
}

/// What some processes and their children have used so far, and hold now.
pub fn of_families(parents: &[i32]) -> Result<Usage> {
    let mut usage = Usage::default();
    // Postgres's processes map the same buffers and program, so those count once a family.
    let mut shared_kib = vec![0; parents.len()];
    // A process may end while it is read. Its time then moves to its parent's count.
    for process in all_processes()?.flatten() {
        let Ok(stat) = process.stat() else { continue };
        let family = [stat.pid, stat.ppid].iter().find_map(|pid| parents.iter().position(|one| one == pid));
        let Some((family, Ok(status))) = family.map(|family| (family, process.status())) else { continue };
        usage.cpu += own_time(&stat) + ticks((stat.cutime + stat.cstime).cast_unsigned());
        usage.memory_kib += status.rssanon.unwrap_or(0);
        shared_kib[family] =
            shared_kib[family].max(status.rssfile.unwrap_or(0) + status.rssshmem.unwrap_or(0));
    }
    usage.memory_kib += shared_kib.iter().sum::<u64>();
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
