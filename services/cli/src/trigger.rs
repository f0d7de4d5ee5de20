//! `agenthub trigger`: for a script or a CI job that has a platform's secret.

use agenthub_protocol::event::Author;
use agenthub_protocol::id::{DeliveryId, RunId};
use agenthub_protocol::name::Key;
use agenthub_protocol::trigger::Trigger;
use agenthub_protocol::{json, limits};
use agenthub_sdk::{Hub, Platform};
use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::environment::{SECRET, URL, variable};
use crate::files::read_up_to;
use crate::output::Format;
use crate::owner::listing::joined;

#[derive(clap::Args)]
pub struct Args {
    /// What happened, such as check.failed
    kind: Key,
    /// What it happened to, such as pr:42 [default: the kind]
    #[arg(long, allow_hyphen_values = true)]
    subject: Option<Key>,
    /// Its id at the source, by which a repeat is recognised
    #[arg(long, allow_hyphen_values = true)]
    id: Option<Key>,
    /// The id of whoever did it
    #[arg(long, value_name = "ID")]
    actor: Option<Key>,
    /// One line about it
    #[arg(long, allow_hyphen_values = true)]
    title: Option<String>,
    /// Its text, or - to read that from standard input
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// Where it can be seen
    #[arg(long)]
    url: Option<String>,
    /// A JSON object of anything else that rules should read
    #[arg(long, value_name = "JSON", value_parser = |text: &str| json::parse::<Map<String, Value>>(text.as_bytes()))]
    data: Option<Map<String, Value>>,
    /// The id of the callback that led to it, which counts it against the hop limit
    #[arg(long, value_name = "ID")]
    delivery: Option<DeliveryId>,
    /// The id of the run that led to it, likewise
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
}

pub async fn run(args: Args, format: Format) -> Result<()> {
    let Args { kind, subject, id, actor, title, text, url, data, delivery, run } = args;
    let [hub, secret] = [URL, SECRET].map(|name| variable(name).with_context(|| format!("set {name}")));
    let secret = secret?.trim().parse().with_context(|| format!("{SECRET} is not a platform's secret"))?;
    let platform = Platform::new(Hub::new(hub?.trim())?, secret);
    let text = match text.as_deref() {
        Some("-") => Some(
            String::from_utf8(read_up_to(std::io::stdin(), "text", limits::BODY)?)
                .context("the text is not UTF-8")?,
        ),
        _ => text,
    };
    let actor = actor.map(|id| Author { id, name: None, role: None, bot: false });
    let data = data.unwrap_or_default();
    let trigger = Trigger { subject, id, actor, title, text, url, data, delivery, run, ..Trigger::new(kind) };
    let accepted = platform.trigger(&trigger).await?;
    let how = if accepted.duplicate { "Already accepted" } else { "Accepted" };
    let rules = if accepted.rules.is_empty() { "no rule".to_owned() } else { joined(&accepted.rules) };
    format.print(&accepted, format_args!("{how} as {}. It matched {rules}.", accepted.event))
}
