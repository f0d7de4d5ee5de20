//! `agenthub ledger`.

use agenthub_protocol::id::{EventId, RunId};
use agenthub_protocol::ledger::{Fault, FaultKind, LedgerEntry};
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::{LedgerQuery, Order};
use anyhow::{Context, Result};
use futures_util::TryStreamExt;

use super::connection::Connection;
use super::listing::{ListByDefault, Paging, Record, joined, local_time};
use super::replay;
use crate::output::{self, Format, Reported};

pub type Args = ListByDefault<Verb, List>;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List entries, newest first (the default)
    List(List),
    /// Print entries as JSON Lines, oldest first
    Export(Filter),
    /// Check the hash chain for changed and missing entries
    Verify {
        /// The head that an earlier check printed, which shows a chain that was rewritten since
        #[arg(long, value_name = "SEQ:HASH")]
        expect: Option<Key>,
    },
    /// Show what past comments and triggers would do now, or run them again
    Replay(replay::Args),
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Filter {
    /// Only this thread's entries, or those of triggers with this subject
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    thread: Option<Key>,
    /// Only this run's entries
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// Only those that name this comment or trigger
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    comment: Option<Key>,
    /// Only what followed from this event
    #[arg(long, value_name = "EVENT")]
    correlation: Option<EventId>,
}

#[derive(clap::Args, Default, PartialEq)]
pub struct List {
    #[command(flatten)]
    filter: Filter,
    /// Start from the first entry instead of the latest
    #[arg(long)]
    oldest_first: bool,
    #[command(flatten)]
    paging: Paging,
}

impl From<Filter> for LedgerQuery {
    fn from(Filter { thread, run, comment, correlation }: Filter) -> Self {
        Self { thread, run, comment, correlation, ..Self::default() }
    }
}

pub async fn run(args: Args, hub: &Connection, format: Format) -> Result<()> {
    match args.verb_or(Verb::List)? {
        Verb::List(List { filter, oldest_first, paging }) => {
            let query = LedgerQuery {
                order: Some(if oldest_first { Order::Asc } else { Order::Desc }),
                ..filter.into()
            };
            let fetch =
                async |cursor, limit| hub.owner.ledger(&LedgerQuery { cursor, limit, ..query.clone() }).await;
            paging.list(format, fetch).await
        }
        Verb::Export(filter) => {
            let mut pieces = std::pin::pin!(hub.owner.export_ledger(&filter.into()).await?);
            while let Some(piece) = pieces.try_next().await.context("the export is incomplete")?
                && output::pass_on(&piece)?
            {}
            Ok(())
        }
        Verb::Verify { expect } => verify(expect, hub, format).await,
        Verb::Replay(args) => replay::run(args, hub, format).await,
    }
}

async fn verify(expect: Option<Key>, hub: &Connection, format: Format) -> Result<()> {
    let found = hub.owner.verify_ledger(expect).await?;
    let pruned =
        if found.pruned > 0 { format!(", after {} that were pruned", found.pruned) } else { String::new() };
    let count = format!("{} entries were checked{pruned}", found.checked);
    if found.faults.is_empty() {
        return format
            .print(&found, format_args!("The ledger is intact: {count}.\nIts head is {}", found.head));
    }
    let faults: String = found.faults.iter().map(|fault| format!("\n  {}", describe(fault))).collect();
    format.print(&found, format_args!("The ledger has been altered. {count}:{faults}"))?;
    Err(Reported(1).into())
}

fn describe(Fault { kind, seq, to }: &Fault) -> String {
    let which = if seq == to { format!("entry {seq}") } else { format!("entries {seq} to {to}") };
    let what = match kind {
        FaultKind::Changed => "changed",
        FaultKind::Missing => "missing",
        FaultKind::Added => "added past the end",
        FaultKind::Rewritten => "not the one expected, so it or an earlier one was rewritten",
    };
    format!("{which}: {what}")
}

impl Record for LedgerEntry {
    const NOUN: &str = "ledger entry";
    const LIST_COMMAND: &str = "ledger";
    const COLUMNS: &[&str] = &["seq", "time", "kind", "reason", "where", "author", "agent", "run"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let decision = &self.decision;
        let place = match (&decision.platform, &decision.thread) {
            (Some(platform), Some(thread)) => format!("{platform}/{thread}"),
            (platform, _) => joined(platform.as_ref().or(decision.daemon.as_ref())),
        };
        // The id, since anyone can choose a name.
        let author = decision.author.as_ref().map(|author| &author.id);
        vec![
            ("seq", self.seq.to_string()),
            ("time", local_time(decision.at)),
            ("kind", decision.kind.clone()),
            ("reason", decision.reason.clone().unwrap_or_else(|| joined(&decision.rule))),
            ("where", place),
            ("author", joined(author)),
            ("agent", joined(&decision.agent)),
            ("run", joined(&decision.run)),
        ]
    }
}
