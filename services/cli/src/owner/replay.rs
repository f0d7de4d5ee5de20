//! `agenthub ledger replay`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::{AgentSpec, Page, PlatformSpec};
use agenthub_protocol::replay::{Replay, Replayed, Rerun};
use agenthub_protocol::rule::Rules;
use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::connection::Connection;
use super::listing::{Paging, joined, local_time, point_to_more};
use crate::files::read_document;
use crate::options::seconds;
use crate::output::{Format, remark, table};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Comments', triggers' or events' ids [default: the latest events]
    #[arg(value_name = "ID")]
    ids: Vec<Key>,
    /// Only this thread's, or triggers with this subject
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    thread: Option<Key>,
    /// Only those of this last while, such as 36h
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    since: Option<u32>,
    /// Under this file's rules, in place of today's
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// With this file's changes to `[platforms.NAME]` and `[agents.NAME]`, such as `roles`
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Show only those that would go differently
    #[arg(long)]
    changed: bool,
    /// Run the events with these ids again, for real, under today's policy and rules
    #[arg(long, requires = "ids", conflicts_with_all = ["rules", "policy", "changed"])]
    execute: bool,
    /// Also repeat the actions that a trigger has already done
    #[arg(long, requires = "execute")]
    again: bool,
    #[command(flatten)]
    paging: Paging,
}

/// Fields to replace, by name.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Policy {
    platforms: BTreeMap<Name, Map<String, Value>>,
    agents: BTreeMap<Name, Map<String, Value>>,
}

pub async fn run(args: Args, hub: &Connection, format: Format) -> Result<()> {
    let request = request(&args, hub).await?;
    let fetch = async |id: Option<&Key>, paging: Paging| {
        let page = async |cursor, limit| {
            hub.owner.replay(&Replay { id: id.cloned(), cursor, limit, ..request.clone() }).await
        };
        paging.fetch(page).await
    };
    let mut page = Page { items: Vec::new(), next: None };
    if args.ids.is_empty() {
        page = fetch(None, args.paging).await?;
    }
    for id in &args.ids {
        let found = fetch(Some(id), Paging::default()).await?.items;
        ensure!(
            !found.is_empty(),
            "the ledger has no mention or trigger with the id `{id}`. Commands are not replayed"
        );
        let events = joined(found.iter().flat_map(|it| &it.event.event));
        ensure!(!args.execute || found.len() == 1, "several events have the id `{id}`. Name one of {events}");
        page.items.extend(found);
    }
    if args.execute {
        return execute(page.items, args.again, hub, format).await;
    }
    let (all, unknown) = (page.items.len(), page.items.iter().filter(|it| it.would.is_none()).count());
    let changed = page.items.iter().filter(|it| it.changed).count();
    page.items.retain(|it| it.changed || !args.changed);
    format.print(&page, page.items.iter().map(shown).collect::<Vec<_>>().join("\n\n"))?;
    remark(format_args!("\n{changed} of {all} would go differently. Nothing was done."));
    if unknown > 0 {
        remark(format_args!("{unknown} cannot be told without text that was not kept. {HOW_TO_KEEP}"));
    }
    point_to_more(&page);
    Ok(())
}

const HOW_TO_KEEP: &str = "`agenthub settings set --retain-text-days 7` keeps it from now on.";

async fn request(args: &Args, hub: &Connection) -> Result<Replay> {
    let policy: Policy = args.policy.as_deref().map(read_document).transpose()?.unwrap_or_default();
    let mut request = Replay {
        thread: args.thread.clone(),
        since: args.since.map(|secs| Timestamp::now() - Duration::from_secs(secs.into())),
        rules: args.rules.as_deref().map(read_document::<Rules>).transpose()?.map(|it| it.rules),
        ..Replay::default()
    };
    for (name, changes) in policy.platforms {
        let spec: PlatformSpec = changed(&hub.owner.platform(&name).await?.spec, changes, &name)?;
        request.platforms.insert(name, spec);
    }
    for (name, changes) in policy.agents {
        let spec: AgentSpec = changed(&hub.owner.agent(&name).await?.spec, changes, &name)?;
        request.agents.insert(name, spec);
    }
    Ok(request)
}

fn changed<Spec: Serialize + DeserializeOwned>(
    spec: &Spec,
    changes: Map<String, Value>,
    name: &Name,
) -> Result<Spec> {
    let mut fields = json!(spec);
    changes.into_iter().for_each(|(field, value)| fields[field] = value);
    serde_json::from_value(fields).with_context(|| format!("cannot use the policy for `{name}`"))
}

async fn execute(mut chosen: Vec<Replayed>, again: bool, hub: &Connection, format: Format) -> Result<()> {
    if let Some(lost) = chosen.iter().find(|it| !it.text_kept) {
        bail!(
            "nothing was run, because the text of {} was not kept. {HOW_TO_KEEP}",
            joined(&lost.event.event)
        );
    }
    // Oldest first, and each once.
    chosen.sort_by(|a, b| a.event.event.cmp(&b.event.event));
    chosen.dedup_by(|a, b| a.event.event == b.event.event);
    for event in chosen.iter().flat_map(|it| &it.event.event) {
        let reran = hub
            .owner
            .rerun(event, &Rerun { again })
            .await
            .with_context(|| format!("cannot run {event} again"))?;
        format.print(&reran, table(reran.steps.iter().map(|step| vec![event.to_string(), step.clone()])))?;
    }
    Ok(())
}

fn shown(Replayed { event, was, would, changed, .. }: &Replayed) -> String {
    let kind = event.trigger.as_ref().map_or("comment", Key::as_str);
    let place = format!("{}/{}", joined(&event.platform), joined(&event.thread));
    let heading = table([vec![
        local_time(event.at),
        joined(&event.event),
        place,
        format!("{kind} {}", joined(&event.comment)),
    ]]);
    let unknown = ["cannot be told: its text was not kept".to_owned()];
    let steps: &[(&str, &[String])] = match would {
        Some(would) if *changed => &[("was", was), ("would", would)],
        Some(_) => &[("same", was)],
        None => &[("was", was), ("would", &unknown)],
    };
    let lines = steps
        .iter()
        .flat_map(|(label, steps)| steps.iter().map(move |step| vec![format!("  {label}"), step.clone()]));
    format!("{heading}\n{}", table(lines))
}
