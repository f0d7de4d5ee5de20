//! `agenthub provider create`, and the other verbs about instances.

use agenthub_protocol::name::Name;
use agenthub_protocol::provider::{Instance, InstanceQuery, NewInstance};
use agenthub_protocol::tenancy::{InstanceName, InstanceState};
use agenthub_sdk::Provider;
use anyhow::Result;
use strum::VariantNames;

use crate::options::one_of;
use crate::output::{Format, remark};
use crate::owner::listing::{Paging, Record, joined, local_time, or_list, show};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Create an instance and print its owner token, unless it exists
    Create {
        name: InstanceName,
        /// Instead of the cluster's default plan
        #[arg(long)]
        plan: Option<Name>,
    },
    /// List the instances
    List {
        /// Only instances in this state
        #[arg(long, value_parser = one_of::<InstanceState>(InstanceState::VARIANTS))]
        state: Option<InstanceState>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show one instance
    Show { name: InstanceName },
    /// Move an instance to another plan
    ChangePlan { name: InstanceName, plan: Name },
    /// Refuse an instance's calls, disconnect its daemons and hold its callbacks
    Suspend { name: InstanceName },
    /// Undo a suspension, or a deletion during its grace period
    Resume { name: InstanceName },
    /// Revoke an instance's owner tokens, and print a new one
    ResetOwnerToken { name: InstanceName },
    /// Hide an instance now, and erase it after the grace period
    Delete { name: InstanceName },
}

pub async fn run(verb: Verb, provider: &Provider, format: Format) -> Result<()> {
    let instance = match verb {
        Verb::List { state, paging } => {
            let fetch =
                async |cursor, limit| provider.instances(&InstanceQuery { state, cursor, limit }).await;
            return paging.list(format, fetch).await;
        }
        Verb::Create { name, plan } => {
            let instance = provider.create_instance(&NewInstance { name: name.clone(), plan }).await?;
            if instance.owner_token.is_none() {
                remark(format_args!(
                    "It already exists. For a new owner token, run `agenthub provider reset-owner-token {name}`."
                ));
            }
            Ok(instance)
        }
        Verb::Show { name } => provider.instance(&name).await,
        Verb::ChangePlan { name, plan } => provider.change_plan(&name, plan).await,
        Verb::Suspend { name } => provider.suspend(&name).await,
        Verb::Resume { name } => provider.resume(&name).await,
        Verb::ResetOwnerToken { name } => provider.reset_owner_token(&name).await,
        Verb::Delete { name } => provider.delete_instance(&name).await,
    };
    let instance = instance.map_err(or_list::<Instance>)?;
    show(&instance, format)?;
    if instance.owner_token.is_some() {
        remark("The owner token is shown only this once.");
    }
    Ok(())
}

impl Record for Instance {
    const NOUN: &str = "instance";
    const LIST_COMMAND: &str = "provider list";
    const COLUMNS: &[&str] = &["name", "state", "plan", "created", "url"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("name", self.name.to_string()),
            ("url", self.url.clone()),
            ("state", self.state.to_string()),
            ("plan", self.plan.to_string()),
            ("created", local_time(self.created_at)),
            ("erase-at", local_time(self.erase_at)),
            ("waiting-runs", self.waiting_runs.to_string()),
            ("stored-bytes", self.stored_bytes.to_string()),
            ("owner-token", joined(self.owner_token.as_ref().map(|token| token.expose()))),
        ]
    }
}
