//! `agenthub provider plan`.

use std::str::FromStr;

use agenthub_protocol::name::Name;
use agenthub_protocol::owner::NameQuery;
use agenthub_protocol::provider::NamedPlan;
use agenthub_protocol::tenancy::Plan;
use agenthub_sdk::Provider;
use anyhow::Result;

use crate::output::{Format, remark};
use crate::owner::listing::{Paging, Record, is_missing, or_list, removed, show};

const UNLIMITED: &str = "unlimited";

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Create a plan, or change the given limits and keep the rest. A limit is a number or `unlimited`
    Set {
        name: Name,
        #[command(flatten)]
        limits: Limits,
    },
    /// List the plans
    List(Paging),
    /// Show one plan
    Show { name: Name },
    /// Delete a plan that no instance is on
    Remove { name: Name },
}

#[derive(clap::Args)]
pub struct Limits {
    /// Events that an instance may send in a second
    #[arg(long, value_name = "N")]
    events_per_second: Option<Limit<u32>>,
    /// Runs that may wait for a daemon
    #[arg(long, value_name = "N")]
    waiting_runs: Option<Limit<u32>>,
    /// Daemons that it may register
    #[arg(long, value_name = "N")]
    daemons: Option<Limit<u32>>,
    /// Platforms that it may register
    #[arg(long, value_name = "N")]
    platforms: Option<Limit<u32>>,
    /// Agents that it may register
    #[arg(long, value_name = "N")]
    agents: Option<Limit<u32>>,
    /// Bytes of held text and ledger
    #[arg(long, value_name = "N")]
    storage_bytes: Option<Limit<u64>>,
    /// Days that finished runs and the ledger are kept
    #[arg(long, value_name = "N")]
    retention_days: Option<Limit<u32>>,
}

#[derive(Clone)]
struct Limit<N>(Option<N>);

impl<N: FromStr> FromStr for Limit<N> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = (text != UNLIMITED).then(|| text.parse()).transpose();
        number.map(Self).map_err(|_| "expected a whole number or `unlimited`")
    }
}

impl Limits {
    fn over(self, old: Plan) -> Plan {
        Plan {
            events_per_second: self.events_per_second.map_or(old.events_per_second, |limit| limit.0),
            waiting_runs: self.waiting_runs.map_or(old.waiting_runs, |limit| limit.0),
            daemons: self.daemons.map_or(old.daemons, |limit| limit.0),
            platforms: self.platforms.map_or(old.platforms, |limit| limit.0),
            agents: self.agents.map_or(old.agents, |limit| limit.0),
            storage_bytes: self.storage_bytes.map_or(old.storage_bytes, |limit| limit.0),
            retention_days: self.retention_days.map_or(old.retention_days, |limit| limit.0),
        }
    }
}

pub async fn run(verb: Verb, provider: &Provider, format: Format) -> Result<()> {
    match verb {
        Verb::Set { name, limits } => {
            let old = match provider.plan(&name).await {
                Err(error) if is_missing(&error) => None,
                found => Some(found?.limits),
            };
            let is_new = old.is_none();
            show(&provider.put_plan(&name, &limits.over(old.unwrap_or_default())).await?, format)?;
            if is_new {
                remark(format_args!("The plan `{name}` is new."));
            }
            Ok(())
        }
        Verb::List(paging) => {
            paging
                .list(format, async |cursor, limit| provider.plans(&NameQuery { cursor, limit }).await)
                .await
        }
        Verb::Show { name } => show(&provider.plan(&name).await.map_err(or_list::<NamedPlan>)?, format),
        Verb::Remove { name } => {
            provider.delete_plan(&name).await.map_err(or_list::<NamedPlan>)?;
            removed(name, format)
        }
    }
}

impl Record for NamedPlan {
    const NOUN: &str = "plan";
    const LIST_COMMAND: &str = "provider plan list";
    const COLUMNS: &[&str] = &[
        "name",
        "events-per-second",
        "waiting-runs",
        "daemons",
        "platforms",
        "agents",
        "storage-bytes",
        "retention-days",
    ];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let Plan {
            events_per_second,
            waiting_runs,
            daemons,
            platforms,
            agents,
            storage_bytes,
            retention_days,
        } = self.limits;
        vec![
            ("name", self.name.to_string()),
            ("events-per-second", limit(events_per_second)),
            ("waiting-runs", limit(waiting_runs)),
            ("daemons", limit(daemons)),
            ("platforms", limit(platforms)),
            ("agents", limit(agents)),
            ("storage-bytes", limit(storage_bytes)),
            ("retention-days", limit(retention_days)),
        ]
    }
}

fn limit(number: Option<impl ToString>) -> String {
    number.map_or_else(|| UNLIMITED.to_owned(), |number| number.to_string())
}
