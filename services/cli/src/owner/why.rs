//! `agenthub why`.

use std::collections::HashSet;

use agenthub_protocol::ledger::{Step, Story, WhyQuery};
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::Run;
use anyhow::{Result, ensure};
use serde_json::Value;

use super::connection::Connection;
use super::listing::{joined, local_time};
use crate::output::{Format, table};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A comment's or a trigger's id on its platform, or an event's or a run's id
    #[arg(allow_negative_numbers = true)]
    id: Key,
    /// Where several platforms have such an id
    #[arg(long, value_name = "NAME")]
    platform: Option<Name>,
    /// Where several threads have
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    thread: Option<Key>,
}

pub async fn run(Args { id, platform, thread }: Args, hub: &Connection, format: Format) -> Result<()> {
    let found = hub.owner.why(&WhyQuery { id: id.clone(), platform, thread }).await?;
    ensure!(
        !found.stories.is_empty(),
        "the ledger has nothing with the id `{id}`. Either its platform did not send it with that `id`, or the hub \
         refused the request, as the platform's log would show, or it is older than the plan keeps entries"
    );
    format.print(&found, found.stories.iter().map(told).collect::<Vec<_>>().join("\n\n---\n\n"))
}

fn told(story: &Story) -> String {
    let mut named = HashSet::new();
    let step = |Step { entry, says }: &Step| {
        let it = &entry.decision;
        let delivery =
            it.delivery.as_ref().filter(|_| it.kind.starts_with("delivery.")).map(|id| id.as_str());
        // Each id stands once, where it first comes up.
        let id =
            delivery.or(it.run.as_ref().map(|id| id.as_str())).or(it.event.as_ref().map(|id| id.as_str()));
        vec![
            local_time(it.at),
            it.kind.clone(),
            says.clone(),
            joined(id.filter(|id| named.insert(id.to_string()))),
        ]
    };
    let mut parts = vec![table(story.steps.iter().map(step))];
    parts.extend(
        (!story.complete).then(|| "There is more: see `agenthub ledger --correlation EVENT`.".to_owned()),
    );
    parts.extend((!story.runs.is_empty()).then(|| table(story.runs.iter().map(standing))));
    parts.join("\n\n")
}

fn standing(run: &Run) -> Vec<String> {
    let fact = |(name, value): (&String, &Value)| match value {
        Value::String(text) => format!("{name}: {text}"),
        other => format!("{name}: {other}"),
    };
    let evidence: Vec<_> = run.evidence.iter().flatten().map(fact).collect();
    vec![run.id.to_string(), run.agent.to_string(), run.state.to_string(), evidence.join("; ")]
}
