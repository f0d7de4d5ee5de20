//! Which agents `up` offers.

use std::collections::BTreeMap;
use std::path::Path;

use agenthub_daemon::{AgentConfig, Driver};
use agenthub_protocol::name::Name;
use anyhow::{Context, Result};
use serde::Serialize;

use super::echo;
use crate::machine::installed::{self, Cli};

#[derive(Default)]
pub struct Agents {
    pub configs: BTreeMap<Name, AgentConfig>,
    pub offers: Vec<Offer>,
}

/// An agent as it is presented to the owner.
#[derive(Clone, Serialize)]
pub struct Offer {
    pub name: Name,
    pub description: String,
}

impl Agents {
    pub fn find(workspace: &Path, only_echo: bool) -> Result<Self> {
        let mut agents = Self::default();
        for cli in Cli::installed().filter(|_| !only_echo) {
            let description =
                format!("{}. It works in a git worktree, on a branch of its own.", cli.product());
            agents.add(cli.name, description, cli.config(workspace))?;
        }
        if agents.offers.is_empty() {
            let program = std::env::current_exe()?;
            let program = program.to_str().context("the path of this program is not UTF-8")?;
            let mut config = AgentConfig::new(Driver::Command, workspace);
            config.command = Some(vec![program.to_owned(), echo::SUBCOMMAND.to_owned()]);
            let mut description = "Echo agent, not an AI. It only repeats what you write.".to_owned();
            if !only_echo {
                description += &format!(
                    " No agent CLI is on PATH: install one ({}) and start again.",
                    installed::products()
                );
            }
            agents.add("echo", description, config)?;
        }
        Ok(agents)
    }

    fn add(&mut self, name: &str, description: String, config: AgentConfig) -> Result<()> {
        let name: Name = name.parse()?;
        self.configs.insert(name.clone(), config);
        self.offers.push(Offer { name, description });
        Ok(())
    }
}
