//! What a flood of activities adds to the latency of replies, and to memory behind a slow platform.

mod flood;
mod probe;
mod report;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use agenthub_protocol::action::ActionType;
use agenthub_protocol::callback::{Callback, CallbackBody};
use agenthub_sdk::Platform;
use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;

use self::flood::Flood;
use self::probe::Probe;
use self::report::{Phases, Report, SlowPlatform};
use super::report::mib;
use super::server::{Choice, Server};
use super::usage;
use crate::parties::Parties;
use crate::platform::{self, Receiver};

const TEXT_BYTES: usize = 200;
/// Large enough that even the few activities that pass the gateway would show if they were kept.
const SLOW_TEXT_BYTES: usize = 4 << 10;

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    server: Choice,
    /// Runs that report progress
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// Activities a second from each
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=1000))]
    rate: u32,
    /// Daemons that share those runs
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=1000))]
    daemons: u32,
    /// Pairs of a quiet and a flooded phase
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// Seconds that each phase is measured for
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=600))]
    duration: u64,
    /// Seconds before that, which are left out
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u64).range(..=60))]
    settle: u64,
    /// Seconds of flood behind a platform that never answers
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u64).range(1..=3600))]
    slow_duration: u64,
}

pub async fn run(options: &Options, parties: &Parties) -> Result<Report> {
    options.server.serve(parties, async |server, parties| measure(options, server, parties).await).await
}

async fn measure(options: &Options, server: &Server, parties: &Parties) -> Result<Report> {
    let owner = server.instances(1).await?.pop().context("no instance")?;
    let call_back_at = async |address| {
        let spec = platform::spec(address, ActionType::Activity)?;
        anyhow::Ok(owner.put_platform(&"tracker".parse()?, &spec).await?)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let secret = call_back_at(listener.local_addr()?).await?.secret.context("the platform has no secret")?;
    let platform = Platform::new(owner.hub().clone(), secret.clone());
    let (received, (reply, replies)) = (Arc::new(AtomicU64::new(0)), watch::channel(None));
    let counted = Arc::clone(&received);
    let record = move |callback: Callback| {
        match callback.body {
            CallbackBody::Activity { text, .. } if text.len() == TEXT_BYTES => {
                _ = counted.fetch_add(1, Ordering::Relaxed)
            }
            CallbackBody::Reply(_) => _ = reply.send_replace(callback.run.zip(Some(Instant::now()))),
            _ => {}
        }
        Ok(())
    };
    Receiver::new(parties, [secret], record).listen(listener);

    let flood = Flood::prepare(options, &owner, &platform, parties).await?;
    let mut probe = Probe::connect(&owner, platform, replies).await?;
    let counts = || (flood.sent(), received.load(Ordering::Relaxed));
    let (mut quiet, mut flooded) = (Phases::default(), Phases::default());
    for round in 1..=options.rounds {
        eprintln!("Measuring replies, round {round}.");
        for (phases, text_bytes) in [(&mut quiet, None), (&mut flooded, Some(TEXT_BYTES))] {
            flood.set(text_bytes);
            probe.run(Duration::from_secs(options.settle)).await?;
            let (start, before) = (Instant::now(), counts());
            let latencies = probe.run(Duration::from_secs(options.duration)).await?;
            phases.add(latencies, start.elapsed(), counts().0 - before.0, counts().1 - before.1);
        }
    }
    let arrival = async {
        while counts().1 == 0 {
            sleep(Duration::from_millis(20)).await;
        }
    };
    ensure!(
        tokio::time::timeout(super::traffic::PATIENCE, arrival).await.is_ok(),
        "no activity reached the platform"
    );
    parties.spawn(probe.stay_idle());

    eprintln!("Measuring memory behind a platform that never answers.");
    call_back_at(never_answer(parties).await?).await?;
    flood.set(Some(SLOW_TEXT_BYTES));
    let (start, before, mut memory) = (Instant::now(), flood.sent(), Vec::new());
    for _ in 0..options.slow_duration {
        sleep(Duration::from_secs(1)).await;
        memory.push(mib(usage::of_families(&server.processes()?)?.memory_kib()));
    }
    let slow_platform =
        SlowPlatform::new(&memory, (flood.sent() - before) as f64 / start.elapsed().as_secs_f64());
    Ok(Report::new(quiet, flooded, slow_platform))
}

async fn never_answer(parties: &Parties) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    parties.spawn(async move {
        loop {
            let (mut stream, _) = listener.accept().await.context("the slow platform cannot accept")?;
            tokio::spawn(async move { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await });
        }
    });
    Ok(address)
}
