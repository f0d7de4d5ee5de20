//! `agenthub runs`.

use agenthub_protocol::id::RunId;
use agenthub_protocol::json;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::{Run, RunQuery, RunState};
use anyhow::Result;
use strum::VariantNames;

use super::connection::Connection;
use super::listing::{ListByDefault, Paging, Record, joined, local_time, or_list, show};
use crate::options::one_of;
use crate::output::Format;

pub type Args = ListByDefault<Verb, Filter>;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List runs, newest first (the default)
    List(Filter),
    /// Show one run
    Show { id: RunId },
    /// Stop a run, and tell its thread
    Cancel { id: RunId },
    /// Queue a failed, cancelled or expired run again
    Retry { id: RunId },
    /// Print a URL at which one run can be watched live, as AG-UI events
    Watch { id: RunId },
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Filter {
    /// Only runs in this state
    #[arg(long, value_parser = one_of::<RunState>(RunState::VARIANTS))]
    state: Option<RunState>,
    /// Only this agent's runs
    #[arg(long, value_name = "NAME")]
    agent: Option<Name>,
    /// Only this thread's runs
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    thread: Option<Key>,
    #[command(flatten)]
    paging: Paging,
}

pub async fn run(args: Args, hub: &Connection, format: Format) -> Result<()> {
    let owner = &hub.owner;
    let run = match args.verb_or(Verb::List)? {
        Verb::List(Filter { state, agent, thread, paging }) => {
            let query = RunQuery { state, agent, thread, ..RunQuery::default() };
            let fetch = async |cursor, limit| owner.runs(&RunQuery { cursor, limit, ..query.clone() }).await;
            return paging.list(format, fetch).await;
        }
        Verb::Watch { id } => {
            let token = owner.watch_token(&id).await.map_err(or_list::<Run>)?;
            return format
                .print(&token, format_args!("{}/v1/run/watch?token={}", hub.url(), token.token.expose()));
        }
        Verb::Show { id } => owner.run(&id).await,
        Verb::Cancel { id } => owner.cancel_run(&id).await,
        Verb::Retry { id } => owner.retry_run(&id).await,
    };
    show(&run.map_err(or_list::<Run>)?, format)
}

impl Record for Run {
    const NOUN: &str = "run";
    const LIST_COMMAND: &str = "runs";
    const COLUMNS: &[&str] = &["id", "created", "state", "agent", "platform", "thread", "reason"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("id", self.id.to_string()),
            ("state", self.state.to_string()),
            ("reason", joined(&self.reason)),
            ("agent", self.agent.to_string()),
            ("platform", self.platform.to_string()),
            ("thread", self.thread.to_string()),
            ("access", self.access.to_string()),
            ("session", self.session.to_string()),
            ("session-state", self.session_state.to_string()),
            ("cause", joined(self.cause.as_ref().map(json::encode))),
            ("correlation", self.correlation.to_string()),
            ("hop", self.hop.to_string()),
            ("daemon", joined(&self.daemon)),
            ("attempt", self.attempt.to_string()),
            ("messages", self.messages.to_string()),
            ("evidence", joined(self.evidence.as_ref().map(json::encode))),
            (
                "posts",
                joined(
                    self.posts
                        .iter()
                        .filter_map(|it| it.url.clone().or(it.comment.as_ref().map(Key::to_string))),
                ),
            ),
            (
                "tokens",
                joined(self.usage.map(|it| {
                    format!(
                        "{} in ({} cached), {} out",
                        it.input_tokens, it.cached_input_tokens, it.output_tokens
                    )
                })),
            ),
            ("created", local_time(self.created_at)),
            ("started", local_time(self.started_at)),
            ("ended", local_time(self.ended_at)),
        ]
    }
}
