//! How fast each connector takes mentions in, beside native events, and what an idle socket costs.

mod payloads;
mod site;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use agenthub_protocol::connector::ConnectorKind::{self, *};
use agenthub_sdk::Owner;
use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use futures_util::future::try_join_all;
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;

use self::site::Site;
use super::report::mib;
use super::sender::{Sender, Target};
use super::server::{Choice, Server};
use super::{ledger_length, usage};
use crate::cluster::Role;
use crate::parties::Parties;
use crate::wait::until;

const KINDS: [ConnectorKind; 8] = [Mattermost, Gitea, Github, Slack, Linear, Discourse, Zulip, Feishu];
const IN_FLIGHT: u32 = 256;
const POLL: Duration = Duration::from_millis(5);
const NATIVE: &str = "native";
/// Linear must be sent a first thought for each mention, so it is compared with a platform that asks for the same.
const NATIVE_ANSWERED: &str = "native-answered";

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    server: Choice,
    /// Mentions that each connector takes in each round
    #[arg(long, default_value_t = 2000, value_parser = value_parser!(u32).range(1..=100_000))]
    mentions: u32,
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// Idle Mattermost connections
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=10_000))]
    sockets: u32,
}

#[derive(Serialize)]
pub struct Report {
    /// By kind, and for native events.
    per_second: BTreeMap<String, f64>,
    sockets: u32,
    /// The growth in the servers' private memory.
    sockets_mib: f64,
}

pub async fn run(options: &Options, parties: &Parties) -> Result<Report> {
    let per_second =
        options.server.serve(parties, async |server, parties| ingest(options, server, parties).await).await?;
    let sockets_mib =
        options.server.serve(parties, async |server, parties| idle(options, server, parties).await).await?;
    Ok(Report { per_second, sockets: options.sockets, sockets_mib })
}

/// With no callbacks, apart from Linear's first thought, which it must have.
async fn connect(owner: &Owner, name: &str, kind: ConnectorKind, site: &Site) -> Result<()> {
    let account = json!({"token": "token", "id": kind.required_id()});
    let connector = json!({"kind": kind, "api_url": site.url, "webhook_secret": payloads::SECRET, "accounts": {"claude": account}});
    let actions = if kind == Linear { json!(["reply"]) } else { json!([]) };
    let spec =
        json!({"visibility": "private", "agents": ["claude"], "actions": actions, "connector": connector});
    Ok(owner.put_platform(&name.parse()?, &serde_json::from_value(spec)?).await.map(drop)?)
}

async fn ingest(options: &Options, server: &Server, parties: &Parties) -> Result<BTreeMap<String, f64>> {
    let (owner, site) = (&server.instances(1).await?.remove(0), Site::start(parties).await?);
    // No daemon takes the runs, and no notice is to say so.
    owner.patch_settings(&serde_json::from_value(json!({"offline_notice_secs": 86_400}))?).await?;
    let mut targets = Vec::new();
    for (name, actions, progress) in
        [(NATIVE, json!([]), "final"), (NATIVE_ANSWERED, json!(["reply"]), "placeholder")]
    {
        let spec = json!({"visibility": "private", "agents": ["claude"], "callback": site.url, "actions": actions, "progress": progress});
        let secret = owner.put_platform(&name.parse()?, &serde_json::from_value(spec)?).await?.secret;
        targets.push(Target::new(owner.hub(), secret.context("no secret")?)?);
    }
    let sender = Sender::new(server.endpoints(Role::Ingress), targets, IN_FLIGHT)?;
    for kind in KINDS {
        connect(owner, &kind.to_string(), kind, &site).await?;
    }
    until("Mattermost's socket", POLL, async || Ok(site.sockets() == 1)).await?;

    let mut secs = BTreeMap::<String, f64>::new();
    let natives = [NATIVE, NATIVE_ANSWERED].map(|name| (name.to_owned(), None));
    let kinds: Vec<_> = natives.into_iter().chain(KINDS.map(|kind| (kind.to_string(), Some(kind)))).collect();
    for round in 0..options.rounds {
        // Each comes first in turn, since a growing database slows whatever comes later.
        for (name, kind) in kinds.iter().cycle().skip(2 * round as usize).take(kinds.len()) {
            let is_answered = name == NATIVE_ANSWERED || *kind == Some(Linear);
            let numbers = (1..=options.mentions).map(|number| round * options.mentions + number);
            let mentions: Vec<_> =
                numbers.map(|number| payloads::mention(*kind, number)).collect::<Result<_>>()?;
            // A delivery is an entry too.
            let entries = i64::from(options.mentions) * if is_answered { 2 } else { 1 };
            let (end, started) = (ledger_length(owner).await? + entries, Instant::now());
            match kind {
                Some(kind @ (Mattermost | Zulip)) => site.push(*kind, mentions.into_iter().map(|it| it.body)),
                _ => {
                    let rest = Mutex::new(mentions.into_iter());
                    let worker = async || {
                        while let Some(it) = rest.lock().ok().and_then(|mut rest| rest.next()) {
                            match kind {
                                None => _ = sender.post(is_answered.into(), it.number, it.body).await?,
                                Some(_) => sender.post_hook(name, it.headers, it.body).await?,
                            }
                        }
                        anyhow::Ok(())
                    };
                    try_join_all((0..IN_FLIGHT).map(|_| worker())).await?;
                }
            }
            until(name, POLL, async || Ok(ledger_length(owner).await? >= end)).await?;
            *secs.entry(name.clone()).or_default() += started.elapsed().as_secs_f64();
            let latest = owner.runs(&serde_json::from_value(json!({"limit": 1}))?).await?.items;
            ensure!(latest.first().is_some_and(|run| run.platform.as_str() == name), "{name} woke nobody");
        }
    }
    Ok(secs
        .into_iter()
        .map(|(name, secs)| (name, f64::from(options.mentions * options.rounds) / secs))
        .collect())
}

async fn idle(options: &Options, server: &Server, parties: &Parties) -> Result<f64> {
    let (owner, site) = (&server.instances(1).await?.remove(0), Site::start(parties).await?);
    // The first pays for what all share.
    connect(owner, "first", Mattermost, &site).await?;
    until("a socket", POLL, async || Ok(site.sockets() == 1)).await?;
    let before = usage::of_families(&server.processes()?)?;
    for number in 0..options.sockets {
        connect(owner, &format!("chat-{number}"), Mattermost, &site).await?;
    }
    until("all sockets", POLL, async || Ok(site.sockets() > options.sockets as usize)).await?;
    sleep(Duration::from_secs(2)).await;
    let grown: i64 = usage::of_families(&server.processes()?)?.private_kib_since(&before).values().sum();
    Ok(mib(grown.max(0).cast_unsigned()))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Mentions a second, each a committed run:")?;
        for (name, rate) in &self.per_second {
            let like = if *name == Linear.to_string() { NATIVE_ANSWERED } else { NATIVE };
            let native = self.per_second.get(like).copied().unwrap_or_default();
            writeln!(f, "  {name}: {rate:.0} ({:+.0}% against {like})", 100.0 * (rate / native - 1.0))?;
        }
        write!(f, "{} idle Mattermost connections: {:.0} MiB", self.sockets, self.sockets_mib)
    }
}
