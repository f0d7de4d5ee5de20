//! Moves a large instance to a hub on SQLite and back, while comments keep coming to its first URL.

use std::fmt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use agenthub_sdk::Owner;
use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;
use serde_json::json;
use tokio::process::Command;
use tokio::time::{MissedTickBehavior, interval};

use super::report::mib;
use super::rig::Rig;
use super::sender::Sender;
use super::server::{Extras, Layout, Server};
use super::usage;
use crate::cluster::Role;
use crate::parties::Parties;

const COMMENT_EVERY: Duration = Duration::from_millis(5);
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    source: super::Options,
    /// Whole cycles fill the ledger up to this many entries first
    #[arg(long, default_value_t = 1_000_000)]
    entries: i64,
}

#[derive(Serialize)]
pub struct Report {
    entries: i64,
    away: Move,
    back: Move,
}

#[derive(Serialize)]
struct Move {
    secs: f64,
    /// The longest time between two accepted comments.
    refused_secs: f64,
    comments: i64,
    /// The command's peak resident memory.
    command_mib: f64,
    /// The most that the private memory of both hubs, without Postgres, was above where it began.
    hubs_grew_mib: f64,
}

struct Mover<'a> {
    options: &'a Options,
    sender: &'a Sender,
    hubs: Vec<(Role, i32)>,
}

pub async fn run(options: &Options, parties: &Parties) -> Result<Report> {
    let mut rig = Rig::start(&options.source, parties).await?;
    let (traffic, entries) = rig.fill_a_ledger(options.entries).await?;
    let home = &traffic.owners[0];

    let other =
        Server::start(&options.source.programs, Layout::Embedded { postgres: false }, Extras::default())
            .await?;
    let abroad = &other.instances(1).await?.remove(0);
    let mut hubs = [rig.server.processes()?, other.processes()?].concat();
    hubs.retain(|(role, _)| *role != Role::Postgres);
    let mover = Mover { options, sender: &traffic.sender, hubs };
    let (away, back) =
        (mover.measure(home, abroad, "away").await?, mover.measure(abroad, home, "back").await?);

    let verified = home.verify_ledger(None).await?;
    let expected = entries + away.comments + back.comments;
    ensure!(verified.faults.is_empty() && verified.checked >= expected, "verify found {verified:?}");
    rig.stop().await?;
    Ok(Report { entries, away, back })
}

impl Mover<'_> {
    async fn measure(&self, from: &Owner, to: &Owner, label: &str) -> Result<Move> {
        let mut command = Command::new(self.options.source.programs.agenthub()?);
        command.args(["migrate", "--from", from.hub().url(), "--to", to.hub().url()]);
        command
            .env("AGENTHUB_FROM_TOKEN", from.token().expose())
            .env("AGENTHUB_TO_TOKEN", to.token().expose());
        let (before, started) = (usage::of_families(&self.hubs)?, Instant::now());
        let mut child = command.stdout(Stdio::null()).kill_on_drop(true).spawn()?;
        let process = procfs::process::Process::new(child.id().context("it has ended")?.cast_signed())?;

        let (mut command_kib, mut grew_kib, secs) = (0, 0, std::cell::Cell::new(None));
        let watch = async {
            let mut samples = interval(SAMPLE_EVERY);
            while child.try_wait()?.is_none() {
                command_kib = process.status().ok().and_then(|it| it.vmhwm).unwrap_or(command_kib);
                grew_kib =
                    grew_kib.max(usage::of_families(&self.hubs)?.private_kib_since(&before).values().sum());
                samples.tick().await;
            }
            secs.set(Some(started.elapsed().as_secs_f64()));
            ensure!(child.wait().await?.success(), "`agenthub migrate` failed");
            Ok(())
        };
        let comment = async {
            let (mut ticks, mut comments, mut longest, mut last) =
                (interval(COMMENT_EVERY), 0, Duration::ZERO, started);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                let (id, is_over) = (format!("{label}-{comments}"), secs.get().is_some());
                let event = json!({"type": "comment", "id": id, "thread": id, "author": {"id": 1}, "text": "Agreed."});
                match self.sender.post(0, &id, event.to_string()).await {
                    Ok(Some(_)) => {
                        (comments, longest, last) =
                            (comments + 1, longest.max(last.elapsed()), Instant::now())
                    }
                    refused if last.elapsed() > super::traffic::PATIENCE => {
                        anyhow::bail!("still refused: {refused:?}")
                    }
                    _ => continue,
                }
                if is_over {
                    return Ok((comments, longest.as_secs_f64()));
                }
            }
        };
        let ((), (comments, refused_secs)) = tokio::try_join!(watch, comment)?;
        Ok(Move {
            secs: secs.get().unwrap_or_default(),
            refused_secs,
            comments,
            command_mib: mib(command_kib),
            hubs_grew_mib: mib(grew_kib.cast_unsigned()),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "An instance with {} ledger entries:", self.entries)?;
        for (way, it) in [("to SQLite", &self.away), ("and back", &self.back)] {
            write!(
                f,
                "\n  {way}: {:.1} s, comments refused for {:.2} s, the command at {:.0} MiB, the hubs up by {:.0} MiB",
                it.secs, it.refused_secs, it.command_mib, it.hubs_grew_mib
            )?;
        }
        Ok(())
    }
}
