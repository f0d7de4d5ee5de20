//! How long each page of the console takes, and how large it is, on a large instance among many.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::Instant;

use agenthub_protocol::owner::ConsoleLink;
use anyhow::{Context, Result, ensure};
use clap::Args;
use regex::Regex;
use reqwest::header::{ACCEPT_LANGUAGE, COOKIE, SET_COOKIE};
use reqwest::redirect::Policy;
use serde::Serialize;
use serde_json::{from_value, json};

use super::report::Latency;
use super::rig::Rig;
use super::tenancy::create_idle_instances;
use super::traffic::Traffic;
use crate::parties::Parties;

/// More than a page of any list holds.
const OF_EACH: u32 = 60;

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    server: super::Options,
    /// Whole cycles fill the ledger up to this many entries first
    #[arg(long, default_value_t = 1_000_000)]
    entries: i64,
    /// Requests for each page, half of them in Chinese
    #[arg(long, default_value_t = 20)]
    samples: usize,
}

#[derive(Serialize)]
pub struct Report {
    entries: i64,
    pages: BTreeMap<String, Page>,
}

#[derive(Serialize)]
struct Page {
    ms: Latency,
    /// With its stylesheet, scripts and icon, uncompressed.
    bytes: usize,
}

pub async fn run(options: &Options, parties: &Parties) -> Result<Report> {
    let mut rig = Rig::start(&options.server, parties).await?;
    let (traffic, entries) = rig.fill_a_ledger(options.entries).await?;
    furnish(&traffic).await?;
    let mut links = Vec::new();
    if let Ok(cluster) = rig.server.cluster() {
        create_idle_instances(cluster, options.server.idle_instances).await?;
        links.push(cluster.provider.console_link().await?);
    }
    links.push(traffic.owners[0].console_link().await?);
    let mut pages = BTreeMap::new();
    for link in links {
        pages.extend(crawl(link, options.samples).await?);
    }
    rig.stop().await?;
    Ok(Report { entries, pages })
}

/// Fills every list. No daemon is connected by now, so the runs wait.
async fn furnish(traffic: &Traffic) -> Result<()> {
    let owner = &traffic.owners[0];
    let post = json!({"type": "post", "platform": "platform-0", "text": "{{ title }}", "approval": {}});
    let rule = |number| json!({"name": format!("rule-{number}"), "from": ["*"], "when": format!("kind == 'kind-{number}'"), "actions": [post]});
    owner.put_rules(&from_value(json!({"rules": Vec::from_iter((0..OF_EACH).map(rule))}))?).await?;
    for number in 0..OF_EACH {
        let name = format!("more-{number}").parse()?;
        owner
            .put_platform(
                &name,
                &from_value(json!({"visibility": "private", "agents": [name], "pull": true}))?,
            )
            .await?;
        owner.put_daemon(&name, &from_value(json!({"agents": [name]}))?).await?;
        let schedule =
            json!({"platform": name, "thread": "t", "agent": name, "cron": "0 0 29 2 *", "text": "Look."});
        owner.put_schedule(&name, &from_value(schedule)?).await?;
        let mention = json!({"type": "comment", "thread": name, "author": {"id": 1, "role": "member"}, "text": format!("@{name} look")});
        let trigger = json!({"type": "trigger", "kind": format!("kind-{number}"), "subject": name, "title": "A release"});
        for (id, event) in [("mention", mention), ("trigger", trigger)] {
            traffic.sender.post(0, format!("{id}-{number}"), event.to_string()).await?;
        }
    }
    Ok(())
}

/// Follows every link from the first page, and measures one page of each sort.
async fn crawl(link: ConsoleLink, samples: usize) -> Result<BTreeMap<String, Page>> {
    let http = reqwest::Client::builder().no_proxy().redirect(Policy::none()).build()?;
    let signed_in = http.post(&link.url).send().await?;
    let cookie = signed_in.headers().get(SET_COOKIE).context("the link did not sign in")?.to_str()?;
    let (cookie, root) = (
        cookie.split(';').next().unwrap_or_default(),
        link.url.split("/console/").next().unwrap_or_default(),
    );
    let get = async |path: &str, language: &str| {
        let answer = http
            .get(format!("{root}{path}"))
            .header(COOKIE, cookie)
            .header(ACCEPT_LANGUAGE, language)
            .send()
            .await?;
        ensure!(answer.status().as_u16() < 400, "{path} answered {}", answer.status());
        let moved_to = answer.headers().get("location").and_then(|it| it.to_str().ok()).map(str::to_owned);
        Ok((moved_to, answer.text().await?))
    };
    let links = Regex::new(r#"(?:href|src)="(/console[^"]*)"( download)?"#)?;
    let particulars = Regex::new(
        r"(cursor=|thread=|instance=|id=run|id=evt|/(?:runs|approvals|agents|daemons|platforms|instances|plans|i)/)[^/?&]+",
    )?;

    let (mut waiting, mut pages) = (VecDeque::from(["/console".to_owned()]), BTreeMap::new());
    while let Some(path) = waiting.pop_front() {
        let sort = particulars.replace_all(&path, "${1}…").into_owned();
        if pages.contains_key(&sort) {
            continue;
        }
        let (mut times, mut answer) = (Vec::new(), Default::default());
        for language in ["zh", "en"].into_iter().cycle().take(samples) {
            let started = Instant::now();
            answer = get(&path, language).await?;
            times.push(started.elapsed());
        }
        let (moved_to, html): (Option<String>, String) = answer;
        let html_with_plain_links = html.replace("&#x2f;", "/").replace("&amp;", "&");
        let found = links
            .captures_iter(&html_with_plain_links)
            .filter(|it| it.get(2).is_none())
            .map(|it| it[1].to_owned());
        let (mut assets, others): (Vec<_>, Vec<_>) = found.partition(|it| it.starts_with("/console/assets/"));
        let mut bytes = html.len();
        assets.sort();
        assets.dedup();
        for asset in assets {
            bytes += get(&asset, "en").await?.1.len();
        }
        waiting.extend(others.into_iter().chain(moved_to));
        pages.insert(sort, Page { ms: Latency::of(times), bytes });
    }
    Ok(pages)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "With {} ledger entries, ms p50/90/99 and kB:", self.entries)?;
        self.pages.iter().try_for_each(|(path, it)| {
            write!(f, "\n  {:>24}  {:>4}  {path}", it.ms.to_string(), it.bytes / 1000)
        })
    }
}
