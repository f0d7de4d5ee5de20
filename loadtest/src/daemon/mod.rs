//! Measures the real daemon. This program plays its hub, so that it knows when each frame left.

mod hub;
mod machine;
mod report;

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use agenthub_protocol::Access;
use agenthub_protocol::frame::Outcome;
use anyhow::{Context, Result};
use procfs::process::{Process, all_processes};
use tokio::time::sleep;

use self::hub::{Hub, Link};
use self::machine::Machine;
pub use self::report::Report;
use self::report::{Memory, Samples};
use crate::wait::until;

/// For the daemon to finish what follows a start or a run.
const SETTLE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(1);

#[derive(clap::Args)]
pub struct Options {
    /// The `agenthub` binary [default: the one beside this program]
    #[arg(long, env = "AGENTHUB_BIN", value_name = "PATH")]
    bin: Option<PathBuf>,
    /// Files in the generated repository
    #[arg(long, default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(1..))]
    files: u32,
    /// How often each time is taken
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    samples: u32,
    /// How much the agent prints, on standard output and again on standard error
    #[arg(long, default_value_t = 100, value_name = "MB")]
    output_mb: u64,
}

pub async fn run(options: &Options) -> Result<Report> {
    let machine = Machine::new(options.files).await?;
    let hub = Hub::listen().await?;
    let daemon =
        machine.start_daemon(&crate::programs::agenthub(options.bin.as_deref())?, &hub.url()?, options)?;
    let process = Process::new(daemon.id().context("the daemon ended")?.cast_signed())?;
    let measured = async { measure(&machine, hub.accept().await?, &process, options).await };
    measured.await.with_context(|| format!("the daemon's log:\n{}", machine.log()))
}

async fn measure(machine: &Machine, mut link: Link, daemon: &Process, options: &Options) -> Result<Report> {
    let mut report = Report { files: options.files, output_mb: options.output_mb, ..Report::default() };
    report.idle = at_rest(daemon).await?;

    // In turns, so that a machine that slows down slows both sides of the ratio.
    for sample in 0..options.samples {
        report.worktree_add_ms.record(machine.add_worktree(sample).await?);
        for (access, new, resumed) in [
            (Access::Write, &mut report.write_new_ms, &mut report.write_resumed_ms),
            (Access::Read, &mut report.read_new_ms, &mut report.read_resumed_ms),
        ] {
            let session = format!("{access}{sample}");
            machine.flush().await?;
            new.record(time_to_start(&mut link, access, &session).await?);
            machine.flush().await?;
            if access == Access::Write {
                report.write_unchanged_ms.record(time_to_start(&mut link, access, &session).await?);
                // This gives the session a branch.
                let run = link.offer("editor", access, &session).await?;
                link.finish(&run, Outcome::Completed).await?;
                machine.flush().await?;
            }
            resumed.record(time_to_start(&mut link, access, &session).await?);
        }
    }
    report.new_to_worktree_add = report.write_new_ms.median / report.worktree_add_ms.median;
    report.cancel_ms = time_cancelling(&mut link, machine, "sleeper", options).await?;
    report.cancel_stubborn_ms = time_cancelling(&mut link, machine, "stubborn", options).await?;
    report.after_runs = at_rest(daemon).await?;

    let run = link.offer("flood", Access::Write, "write0").await?;
    let watch = async {
        loop {
            report.output_peak = report.output_peak.max(Memory::of(daemon)?);
            sleep(POLL * 5).await;
        }
    };
    tokio::select! {
        finish = link.finish(&run, Outcome::Completed) => drop(finish?),
        failed = watch => return failed,
    }
    report.after_output = at_rest(daemon).await?;
    Ok(report)
}

async fn at_rest(daemon: &Process) -> Result<Memory> {
    sleep(SETTLE).await;
    Memory::of(daemon)
}

/// The agent is `date`, whose answer is when it started.
async fn time_to_start(link: &mut Link, access: Access, session: &str) -> Result<Duration> {
    let sent = SystemTime::now();
    let run = link.offer("clock", access, session).await?;
    let answer = link.finish(&run, Outcome::Completed).await?;
    let nanos =
        answer.split_whitespace().find_map(|word| word.parse().ok()).context("the agent told no time")?;
    Ok((SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)).duration_since(sent)?)
}

/// From the `cancel` frame until the agent and both of its children are dead.
async fn time_cancelling(
    link: &mut Link,
    machine: &Machine,
    agent: &str,
    options: &Options,
) -> Result<Samples> {
    let mut samples = Samples::default();
    for _ in 0..options.samples {
        let run = link.offer(agent, Access::Write, "write0").await?;
        let is_sleeper = |process: &Process| process.cmdline().is_ok_and(|words| words == machine.sleeper());
        let mut sleepers = Vec::new();
        until("the agent to start", POLL * 20, async || {
            sleepers = all_processes().into_iter().flatten().flatten().filter(is_sleeper).collect();
            Ok(sleepers.len() == 3)
        })
        .await?;
        let sent = Instant::now();
        link.cancel(&run).await?;
        let is_dead = |process: &Process| !process.stat().is_ok_and(|stat| stat.state != 'Z');
        until("the agent to die", POLL, async || Ok(sleepers.iter().all(is_dead))).await?;
        samples.record(sent.elapsed());
        link.finish(&run, Outcome::Cancelled).await?;
    }
    Ok(samples)
}
