//! `agenthub agent`.

use agenthub_protocol::Access;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{Agent, AgentSpec, NameQuery, Scope};
use anyhow::Result;
use strum::VariantNames;

use super::connection::Connection;
use super::listing::{Paging, Record, ensure_new, joined, or_list, removed, rules, show};
use crate::options::{ACCESS_LEVELS, Rule, Rules, one_of};
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Create an agent. Naming one in a platform or a daemon creates it too
    Add {
        name: Name,
        #[command(flatten)]
        fields: Fields,
    },
    /// Change the given fields of an agent, and keep the rest
    Set {
        name: Name,
        #[command(flatten)]
        fields: Fields,
    },
    /// List the agents
    List(Paging),
    /// Show one agent
    Show { name: Name },
    /// Delete an agent
    Remove { name: Name },
}

#[derive(clap::Args)]
pub struct Fields {
    /// Which comments share one history
    #[arg(long, value_parser = one_of::<Scope>(Scope::VARIANTS))]
    scope: Option<Scope>,
    /// The scope on one platform, or `default` to drop that (repeatable)
    #[arg(long, value_name = "PLATFORM=SCOPE")]
    scope_on: Vec<Rule<Name, Scope>>,
    /// The most access that any run gets, whatever its platform grants
    #[arg(long, value_name = "ACCESS", value_parser = one_of::<Access>(ACCESS_LEVELS))]
    max_access: Option<Access>,
    /// All the agents that may hand work to this one; with no names, none may
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', num_args = 0..=1)]
    handoff_from: Option<Vec<Name>>,
    /// Whether a handoff to it waits for an approver
    #[arg(long, value_name = "BOOL")]
    handoff_approval: Option<bool>,
    #[command(flatten)]
    rules: Rules,
}

impl Fields {
    fn over(self, mut spec: AgentSpec) -> AgentSpec {
        spec.scope = self.scope.unwrap_or(spec.scope);
        spec.max_access = self.max_access.or(spec.max_access);
        spec.handoff_from = self.handoff_from.map_or(spec.handoff_from, FromIterator::from_iter);
        spec.handoff_approval = self.handoff_approval.unwrap_or(spec.handoff_approval);
        self.scope_on.into_iter().for_each(|rule| rule.apply(&mut spec.scopes));
        self.rules.apply(&mut spec.roles, &mut spec.users);
        spec
    }
}

pub async fn run(verb: Verb, hub: &Connection, format: Format) -> Result<()> {
    let owner = &hub.owner;
    match verb {
        Verb::Add { name, fields } => {
            ensure_new(&name, owner.agent(&name).await)?;
            show(&owner.put_agent(&name, &fields.over(AgentSpec::default())).await?, format)
        }
        Verb::Set { name, fields } => {
            let old = owner.agent(&name).await.map_err(or_list::<Agent>)?;
            show(&owner.put_agent(&name, &fields.over(old.spec)).await?, format)
        }
        Verb::List(paging) => {
            paging.list(format, async |cursor, limit| owner.agents(&NameQuery { cursor, limit }).await).await
        }
        Verb::Show { name } => show(&owner.agent(&name).await.map_err(or_list::<Agent>)?, format),
        Verb::Remove { name } => {
            owner.delete_agent(&name).await.map_err(or_list::<Agent>)?;
            removed(name, format)
        }
    }
}

impl Record for Agent {
    const NOUN: &str = "agent";
    const LIST_COMMAND: &str = "agent list";
    const COLUMNS: &[&str] = &["name", "scope", "max-access", "handoff-from", "roles"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("name", self.name.to_string()),
            ("scope", self.spec.scope.to_string()),
            ("scope-on", rules(&self.spec.scopes)),
            ("max-access", joined(self.spec.max_access)),
            ("handoff-from", joined(&self.spec.handoff_from)),
            ("handoff-approval", joined(self.spec.handoff_approval.then_some(true))),
            ("roles", rules(&self.spec.roles)),
            ("users", rules(&self.spec.users)),
        ]
    }
}
