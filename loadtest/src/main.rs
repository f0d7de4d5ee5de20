//! A load generator that speaks only the public protocol. `docs/performance.md` has the method.

mod bench;
mod daemon;
mod history;
mod options;
mod platform;
mod postgres;
mod report;
mod scene;
mod sender;
mod server;
mod traffic;
mod usage;
mod workload;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::options::Options;
use crate::scene::Scene;
use crate::workload::Workload;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// One thread, so that the generator takes as little from the hub as it can.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let (scene, mut failures) = Scene::new(Workload::new(&options)?);
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Leaving by any arm drops the measurement, which stops its servers and removes their data.
    let report = tokio::select! {
        biased;
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
        Some(failure) = failures.recv() => return Err(failure),
        report = bench::measure(&options, scene) => report?,
    };
    if options.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        println!("{report}");
    }
    Ok(if report.check.faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
