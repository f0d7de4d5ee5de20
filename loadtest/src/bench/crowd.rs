//! One hot instance among many that are connected but quiet.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::history::Verdict;
use super::options::Mode;
use super::report::{ByRole, ModeReport, Timing, mib};
use super::rig::{Rig, drain};
use super::tenancy::QUIET_RATE;
use super::traffic::Pace;
use super::workload::Workload;
use crate::cluster::Role;

#[derive(Serialize)]
pub struct Crowd {
    quiet_instances: usize,
    hot_alone: ModeReport,
    hot_in_crowd: ModeReport,
    quiet_alone: Timing,
    quiet_beside_hot: Timing,
    /// Before the hot instance has any traffic.
    empty_mib: f64,
    /// The growth in private memory from setting the crowd up.
    kib_per_quiet_instance: ByRole,
}

pub async fn measure(rig: &Rig<'_>, check: &mut Verdict) -> Result<Crowd> {
    let options = rig.options;
    let hot = rig.traffic(rig.server.instances(1).await?).await?;
    let empty_mib = mib(rig.usage()?.memory_kib());
    let measure_hot = || rig.measure(Mode::Crowd, &hot, Pace::InFlight(options.concurrency));
    let hot_alone = measure_hot().await?;

    eprintln!("Setting up {} instances.", options.quiet_instances);
    let before = rig.usage()?;
    let owners = rig.server.tenants("quiet", options.quiet_instances, None).await?;
    let (quiet, logins) = rig.stage(Workload::sparse(options, owners.len(), 1)?, owners).await?;
    // Not through the proxy, which would need two file descriptors for each daemon.
    rig.serve(&quiet, &logins, &rig.server.replicas(Role::Gateway)).await?;
    let growth = rig.usage()?.private_kib_since(&before);

    // `Rig::measure` would ask every instance for its outbox in between, which is a load of its own.
    let time_quiet = async || {
        quiet.run(Pace::PerSecond(QUIET_RATE), options.warm_up()).await?;
        quiet.time(Pace::PerSecond(QUIET_RATE), options.duration()).await
    };
    let quiet_alone = time_quiet().await?;
    let (hot_in_crowd, quiet_beside_hot) = tokio::try_join!(measure_hot(), time_quiet())?;
    drain(&quiet.owners).await?;
    check.add(hot.verdict());
    check.add(quiet.verdict());
    Ok(Crowd {
        quiet_instances: logins.len(),
        hot_alone,
        hot_in_crowd,
        quiet_alone,
        quiet_beside_hot,
        empty_mib,
        kib_per_quiet_instance: ByRole::new(&growth, |kib| kib as f64 / logins.len() as f64),
    })
}

impl fmt::Display for Crowd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { hot_alone, hot_in_crowd, quiet_alone, quiet_beside_hot, .. } = self;
        writeln!(
            f,
            "A hot instance does {:.0} cycles a second alone, and {:.0} among {} quiet ones.",
            hot_alone.timing.per_second, hot_in_crowd.timing.per_second, self.quiet_instances,
        )?;
        writeln!(
            f,
            "  Their event to run, ms p50/90/99: {} alone, {} beside it.",
            quiet_alone.event_to_run_ms, quiet_beside_hot.event_to_run_ms,
        )?;
        writeln!(
            f,
            "  MiB: {:.0} before any traffic, at most {:.0} with it alone and {:.0} in the crowd.",
            self.empty_mib, hot_alone.peak_memory_mib, hot_in_crowd.peak_memory_mib,
        )?;
        write!(f, "  KiB for each quiet instance: {}.", self.kib_per_quiet_instance)
    }
}
