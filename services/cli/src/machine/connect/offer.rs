//! What this machine offers to the agents that a hub lists: a workspace, and a program for each.

use std::path::{Path, PathBuf};

use agenthub_daemon::{AgentConfig, Driver};
use agenthub_protocol::Access;
use agenthub_protocol::name::Name;
use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::Args;
use super::place::Place;
use crate::machine::installed::{self, Cli};
use crate::up::Repository;

pub struct Offer {
    workspace: PathBuf,
    program: Program,
    max_access: Access,
    /// Empty for all that the hub lists.
    only: Vec<Name>,
}

enum Program {
    Own(String),
    /// For agents that are not named after a CLI.
    Cli(&'static Cli),
}

impl Offer {
    /// Pairing again only renews the token unless an option asks for more, so that running it in some
    /// other repository gives the instance nothing new.
    pub fn of(args: &Args, place: &Place) -> Result<Option<Self>> {
        let asks = args.workspace.is_some()
            || !args.agents.is_empty()
            || args.cli.is_some()
            || args.command.is_some()
            || args.max_access.is_some();
        if !asks && !place.agents.is_empty() {
            return Ok(None);
        }
        let workspace = match &args.workspace {
            Some(folder) => {
                folder.canonicalize().with_context(|| format!("there is no folder {}", folder.display()))?
            }
            None => Repository::here().ok().map(|it| it.root).context(
                "this is not a git repository. Run this in the one that the agents should work in, \
                 or give `--workspace DIR`. The code is not spent",
            )?,
        };
        ensure!(workspace.is_dir(), "{} is not a folder", workspace.display());
        text_of(&workspace)?;
        let max_access = args.max_access.unwrap_or(Access::Write);
        let offer = Self { workspace, program: Program::of(args)?, max_access, only: args.agents.clone() };
        for name in offer.only.iter().filter(|name| !place.agents.contains(name)) {
            offer.agent(name).map_err(|why| anyhow::anyhow!("@{name}: {why}. The code is not spent"))?;
        }
        Ok(Some(offer))
    }

    /// The agent's settings, or why it is not offered.
    pub fn agent(&self, name: &Name) -> Result<AgentConfig, String> {
        if !self.only.is_empty() && !self.only.contains(name) {
            return Err("`--agent` leaves it out".to_owned());
        }
        let config = match (&self.program, Cli::named(name.as_str())) {
            (Program::Own(program), _) => AgentConfig {
                command: Some(vec![program.clone()]),
                ..AgentConfig::new(Driver::Command, &self.workspace)
            },
            (_, Some(cli)) if !cli.is_installed() => return Err(format!("{} is not on PATH", cli.product())),
            (_, Some(cli)) | (&Program::Cli(cli), None) => cli.config(&self.workspace),
        };
        Ok(AgentConfig { max_access: self.max_access, ..config })
    }
}

impl Program {
    fn of(args: &Args) -> Result<Self> {
        if let Some(program) = &args.command {
            let found = which::which(program).ok();
            let found =
                found.with_context(|| format!("{} was not found or is not executable", program.display()))?;
            return Ok(Self::Own(text_of(&std::path::absolute(found)?)?.to_owned()));
        }
        if let Some(cli) = args.cli.as_deref().and_then(Cli::named) {
            ensure!(cli.is_installed(), "{} is not on PATH. The code is not spent", cli.product());
            return Ok(Self::Cli(cli));
        }
        Cli::installed().next().map(Self::Cli).with_context(|| {
            format!(
                "no agent CLI is on PATH. Install one ({}), or give `--command PROGRAM`. The code is not spent",
                installed::products()
            )
        })
    }
}

fn text_of(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("TOML cannot hold {path:?}, which is not UTF-8"))
}

/// How the config spells a driver or a preset.
pub fn word(value: impl Serialize) -> Option<String> {
    Some(serde_json::to_value(value).ok()?.as_str()?.to_owned())
}
