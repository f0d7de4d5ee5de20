//! `agenthub approvals`.

use agenthub_protocol::name::Name;
use agenthub_protocol::owner::NameQuery;
use agenthub_protocol::rule::Approval;
use anyhow::Result;
use serde_json::json;

use super::connection::Connection;
use super::listing::{ListByDefault, Paging, Record, joined, local_time, or_list, show};
use crate::output::{self, Format};

pub type Args = ListByDefault<Verb, Paging>;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List them (the default)
    List(Paging),
    /// Show all that one would do
    Show { code: Name },
    /// Have it done
    Approve { code: Name },
    /// Refuse it
    Deny { code: Name },
}

pub async fn run(args: Args, hub: &Connection, format: Format) -> Result<()> {
    let owner = &hub.owner;
    match args.verb_or(Verb::List)? {
        Verb::List(paging) => {
            paging
                .list(format, async |cursor, limit| owner.approvals(&NameQuery { cursor, limit }).await)
                .await
        }
        Verb::Show { code } => {
            let approval = owner.approval(&code).await.map_err(or_list::<Approval>)?;
            show(&approval, format)?;
            if format == Format::Text { output::print(format_args!("\n{}", approval.text)) } else { Ok(()) }
        }
        Verb::Approve { code } => {
            owner.approve(&code).await.map_err(or_list::<Approval>)?;
            format.print(&json!({"approved": code}), format_args!("Approved {code}."))
        }
        Verb::Deny { code } => {
            owner.deny(&code).await.map_err(or_list::<Approval>)?;
            format.print(&json!({"denied": code}), format_args!("Denied {code}."))
        }
    }
}

impl Record for Approval {
    const NOUN: &str = "open approval";
    const LIST_COMMAND: &str = "approvals";
    const COLUMNS: &[&str] = &["code", "expires", "rule", "route", "action", "platform", "thread"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("code", self.code.to_string()),
            ("event", self.event.to_string()),
            ("rule", self.rule.to_string()),
            ("route", joined(&self.route)),
            ("action", self.action.to_string()),
            ("platform", self.platform.to_string()),
            ("thread", self.thread.to_string()),
            ("created", local_time(self.created_at)),
            ("expires", local_time(self.expires_at)),
        ]
    }
}
