//! What rules cost a trigger, and how fast a large ledger answers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use agenthub_protocol::ledger::WhyQuery;
use agenthub_protocol::owner::LedgerQuery;
use agenthub_protocol::replay::Replay;
use agenthub_protocol::rule::Rules;
use agenthub_sdk::Owner;
use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::report::Latency;
use super::sender::{Sender, Target};
use super::server::{Choice, Server};
use super::traffic::PATIENCE;
use crate::cluster::Role;
use crate::parties::Parties;
use crate::platform::{self, Receiver};

const IN_FLIGHT: u32 = 256;
/// Each leaves several entries, so a story is picked out of a long thread.
const SUBJECTS: u64 = 100;
const QUESTIONS: u64 = 200;

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    server: Choice,
    /// Rules in the larger sets, of which only the last matches
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(2..=500))]
    rules: u32,
    /// Triggers in each phase
    #[arg(long, default_value_t = 2500, value_parser = value_parser!(u64).range(1..))]
    triggers: u64,
    /// How often each set of rules takes its turn
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// The ledger is filled up to this many entries before it is timed
    #[arg(long, default_value_t = 1_000_000)]
    entries: i64,
    /// Bytes of text in each trigger
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u32).range(..=200_000))]
    text_bytes: u32,
}

#[derive(Serialize)]
pub struct Report {
    rules: u32,
    /// Means over all rounds.
    one_rule_per_second: f64,
    by_kind_per_second: f64,
    all_tried_per_second: f64,
    entries: i64,
    why_ms: Latency,
    verify_secs: f64,
    export_secs: f64,
    replay_per_second: f64,
}

/// Sends triggers, each of which ends in a post.
struct Source {
    sender: Sender,
    sent: AtomicU64,
    /// A trigger takes one, and its post gives it back.
    places: Arc<Semaphore>,
    text: String,
}

pub async fn run(options: &Options, parties: &Parties) -> Result<Report> {
    options.server.serve(parties, async |server, parties| measure(options, server, parties).await).await
}

async fn measure(options: &Options, server: &Server, parties: &Parties) -> Result<Report> {
    let owner = &server.instances(1).await?.remove(0);
    let source = Source::connect(options, server, owner, parties).await?;
    let sets = [rules(1, by_kind)?, rules(options.rules, by_kind)?, rules(options.rules, by_content)?];
    let mut secs = [0.0; 3];
    for round in 0..options.rounds as usize {
        // Each set comes first in turn, since a growing database slows whatever comes later.
        for set in (round..round + 3).map(|turn| turn % 3) {
            owner.put_rules(&sets[set]).await?;
            secs[set] += source.send(options.triggers).await?;
        }
    }
    let [one_rule_per_second, by_kind_per_second, all_tried_per_second] =
        secs.map(|secs| options.triggers as f64 * f64::from(options.rounds) / secs);

    while super::ledger_length(owner).await? < options.entries {
        source.send(options.triggers).await?;
    }
    let why_ms = time_why(owner, source.sent.load(Relaxed)).await?;
    let (verified, verify_secs) = timed(owner.verify_ledger(None)).await?;
    ensure!(verified.faults.is_empty() && verified.checked >= options.entries, "verify found {verified:?}");
    let export = async {
        let pieces = owner.export_ledger(&LedgerQuery::default()).await?;
        pieces
            .try_fold(0, async |lines, piece| Ok(lines + piece.iter().filter(|it| **it == b'\n').count()))
            .await
    };
    let (lines, export_secs) = timed(export).await?;
    ensure!(lines as i64 >= verified.checked, "the export has only {lines} lines");
    let replay = Replay { rules: Some(sets[1].rules.clone()), limit: Some(1000), ..Replay::default() };
    let (replayed, replay_secs) = timed(owner.replay(&replay)).await?;
    Ok(Report {
        rules: options.rules,
        one_rule_per_second,
        by_kind_per_second,
        all_tried_per_second,
        entries: verified.checked,
        why_ms,
        verify_secs,
        export_secs,
        replay_per_second: replayed.items.len() as f64 / replay_secs,
    })
}

async fn timed<T>(call: impl Future<Output = Result<T, agenthub_sdk::Error>>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((call.await?, started.elapsed().as_secs_f64()))
}

/// Of triggers from all over the ledger.
async fn time_why(owner: &Owner, sent: u64) -> Result<Latency> {
    let mut times = Vec::new();
    for number in (0..QUESTIONS).map(|step| step * sent / QUESTIONS) {
        let query = WhyQuery { id: number.to_string().parse()?, platform: None, thread: None };
        let (found, secs) = timed(owner.why(&query)).await?;
        let last = found.stories.first().and_then(|story| story.steps.last());
        ensure!(
            last.is_some_and(|step| step.entry.decision.kind == "delivery.delivered"),
            "why told {found:?}"
        );
        times.push(Duration::from_secs_f64(secs));
    }
    Ok(Latency::of(times))
}

/// As most rules are: each for a kind of its own, and a tenth for the kind that is sent.
fn by_kind(number: u32) -> String {
    let kind = if number.is_multiple_of(10) { "check.failed".to_owned() } else { format!("other.{number}") };
    format!("kind == '{kind}' && ({})", by_content(number / 10))
}

/// No rule names a kind, so every one has to be tried.
fn by_content(number: u32) -> String {
    match number % 4 {
        0 => format!("data.branch == 'release-{number}'"),
        1 => format!("title.startsWith('Revert {number}') || subject == 'pr:{number}x'"),
        2 => format!("text.contains('incident {number}')"),
        _ => format!("title.matches('(?i)^cve-{number}[0-9]+')"),
    }
}

fn rules(count: u32, condition: fn(u32) -> String) -> Result<Rules> {
    let post = json!([{"type": "post", "platform": "ci", "text": "{{ title }} failed: {{ url }}"}]);
    let rule = |number: u32| {
        let when = if number == count { "kind == 'check.failed'".to_owned() } else { condition(number) };
        json!({"name": format!("r{number}"), "from": ["ci"], "when": when, "max_per_hour": u32::MAX, "actions": post})
    };
    Ok(serde_json::from_value(json!({"rules": (1..=count).map(rule).collect::<Value>()}))?)
}

impl Source {
    async fn connect(options: &Options, server: &Server, owner: &Owner, parties: &Parties) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let secret = platform::register(owner, "ci", listener.local_addr()?).await?;
        let places = Arc::new(Semaphore::new(IN_FLIGHT as usize));
        let freed = places.clone();
        let record = move |_| {
            freed.add_permits(1);
            Ok(())
        };
        Receiver::new(parties, [secret.clone()], record).listen(listener);
        let sender =
            Sender::new(server.endpoints(Role::Ingress), vec![Target::new(owner.hub(), secret)?], IN_FLIGHT)?;
        let text = "The refund test timed out. ".chars().cycle().take(options.text_bytes as usize).collect();
        Ok(Self { sender, sent: AtomicU64::new(0), places, text })
    }

    /// Gives the seconds from the first trigger to the last post.
    async fn send(&self, count: u64) -> Result<f64> {
        let (started, end) = (Instant::now(), self.sent.load(Relaxed) + count);
        let worker = async || {
            while let Ok(number) = self.sent.fetch_update(Relaxed, Relaxed, |it| (it < end).then_some(it + 1))
            {
                timeout(PATIENCE, self.places.acquire()).await.context("a post did not arrive")??.forget();
                let trigger = json!({
                    "type": "trigger", "kind": "check.failed", "id": number, "subject": format!("pr:{}", number % SUBJECTS),
                    "title": format!("Build {number}"), "text": self.text, "url": "https://ci.example.com/1",
                    "data": {"branch": "main", "labels": ["bug"]},
                });
                let accepted = self.sender.post(0, number, trigger.to_string()).await?;
                ensure!(
                    accepted.is_some_and(|it| it.rules.len() == 1),
                    "trigger {number} did not match one rule"
                );
            }
            Ok(())
        };
        try_join_all((0..IN_FLIGHT).map(|_| worker())).await?;
        drop(
            timeout(PATIENCE, self.places.acquire_many(IN_FLIGHT))
                .await
                .context("a post did not arrive")??,
        );
        Ok(started.elapsed().as_secs_f64())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rules, one_rule_per_second: one, entries, .. } = self;
        writeln!(f, "Triggers a second, each with its post, under 1 rule: {one:.0}")?;
        for (how, rate) in
            [("that name kinds", self.by_kind_per_second), ("that are all tried", self.all_tried_per_second)]
        {
            writeln!(f, "  under {rules} rules {how}: {rate:.0} ({:+.1}%)", 100.0 * (rate / one - 1.0))?;
        }
        writeln!(f, "On a ledger of {entries} entries:")?;
        writeln!(f, "  why, p50 / p90 / p99: {} ms", self.why_ms)?;
        writeln!(f, "  verify: {:.1} s\n  export: {:.1} s", self.verify_secs, self.export_secs)?;
        write!(f, "  replay: {:.0} events a second", self.replay_per_second)
    }
}
