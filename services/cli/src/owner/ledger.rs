//! `agenthub ledger`.

use agenthub_protocol::id::RunId;
use agenthub_protocol::ledger::LedgerEntry;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::{LedgerQuery, Order};
use anyhow::Result;

use super::connection::Connection;
use super::listing::{Paging, Record, joined, local_time};
use crate::output::Format;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Only this thread's entries
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    thread: Option<Key>,
    /// Only this run's entries
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// Start from the first entry instead of the latest
    #[arg(long)]
    oldest_first: bool,
    #[command(flatten)]
    paging: Paging,
}

pub async fn run(args: Args, hub: &Connection, format: Format) -> Result<()> {
    let order = Some(if args.oldest_first { Order::Asc } else { Order::Desc });
    let query = LedgerQuery { thread: args.thread, run: args.run, order, ..LedgerQuery::default() };
    let fetch = async |cursor, limit| hub.owner.ledger(&LedgerQuery { cursor, limit, ..query.clone() }).await;
    args.paging.list(format, fetch).await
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
            ("reason", joined(&decision.reason)),
            ("where", place),
            ("author", joined(author)),
            ("agent", joined(&decision.agent)),
            ("run", joined(&decision.run)),
        ]
    }
}
