//! `agenthub provider usage` and `agenthub provider audit`.

use agenthub_protocol::limits::PAGE_ITEMS;
use agenthub_protocol::owner::Order;
use agenthub_protocol::provider::{AuditEntry, AuditQuery, Instance, Usage, UsageQuery};
use agenthub_protocol::tenancy::InstanceName;
use agenthub_sdk::Provider;
use anyhow::{Result, ensure};
use jiff::civil::Date;

use crate::output::{self, Format};
use crate::owner::listing::{Paging, Record, joined, local_time, or_list};

#[derive(clap::Args)]
pub struct UsageArgs {
    /// The first day [default: the first of the month of --to]
    #[arg(long, value_name = "YYYY-MM-DD")]
    from: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    to: Option<Date>,
    /// Only this instance
    #[arg(long, value_name = "NAME")]
    instance: Option<InstanceName>,
    /// Print the whole report as CSV. It is complete only if the exit status is 0
    #[arg(long, conflicts_with_all = ["limit", "cursor"])]
    csv: bool,
    #[command(flatten)]
    paging: Paging,
}

#[derive(clap::Args)]
pub struct AuditArgs {
    /// Only this instance
    #[arg(long, value_name = "NAME")]
    instance: Option<InstanceName>,
    #[command(flatten)]
    paging: Paging,
}

pub async fn usage(args: UsageArgs, provider: &Provider, format: Format) -> Result<()> {
    let UsageArgs { from, to, instance, csv, paging } = args;
    if let Some(name) = &instance {
        provider.instance(name).await.map_err(or_list::<Instance>)?;
    }
    let fetch = async |cursor, limit| {
        provider.usage(&UsageQuery { from, to, instance: instance.clone(), cursor, limit }).await
    };
    if !csv {
        return paging.list(format, fetch).await;
    }
    ensure!(format == Format::Text, "give either `--csv` or `--json`");
    let mut page = fetch(None, Some(PAGE_ITEMS)).await?;
    output::print(Usage::CSV_HEADER)?;
    loop {
        output::print(page.items.iter().map(Usage::csv_line).collect::<String>())?;
        let Some(next) = page.next else { return Ok(()) };
        page = fetch(Some(next.parse()?), Some(PAGE_ITEMS)).await?;
    }
}

pub async fn audit(
    AuditArgs { instance, paging }: AuditArgs,
    provider: &Provider,
    format: Format,
) -> Result<()> {
    let fetch = async |cursor, limit| {
        provider
            .audit(&AuditQuery { instance: instance.clone(), order: Some(Order::Desc), cursor, limit })
            .await
    };
    paging.list(format, fetch).await
}

impl Record for Usage {
    const NOUN: &str = "usage";
    const LIST_COMMAND: &str = "provider usage";
    const COLUMNS: &[&str] = &["day", "instance", "events", "runs", "deliveries", "daemon-seconds"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("day", self.day.to_string()),
            ("instance", self.instance.to_string()),
            ("events", self.events.to_string()),
            ("runs", self.runs.to_string()),
            ("deliveries", self.deliveries.to_string()),
            ("daemon-seconds", self.daemon_seconds.to_string()),
        ]
    }
}

impl Record for AuditEntry {
    const NOUN: &str = "audit entry";
    const LIST_COMMAND: &str = "provider audit";
    const COLUMNS: &[&str] = &["seq", "at", "action", "instance", "plan", "previous-plan"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("seq", self.seq.to_string()),
            ("at", local_time(self.at)),
            ("action", self.action.to_string()),
            ("instance", joined(&self.instance)),
            ("plan", self.plan.to_string()),
            ("previous-plan", joined(&self.previous_plan)),
        ]
    }
}
