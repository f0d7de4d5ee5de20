//! `agenthub rules`.

use std::path::PathBuf;

use agenthub_protocol::replay::Replay;
use agenthub_protocol::rule::Rules;
use anyhow::{Context, Result};

use super::connection::Connection;
use crate::files::read_document;
use crate::output::{Format, remark};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Print the rules, as a file that `set` takes (the default)
    Show,
    /// Have the hub check a file, and save nothing
    Check {
        /// TOML, or JSON if its name ends in .json
        file: PathBuf,
    },
    /// Replace all the rules with those of a file
    Set {
        /// TOML, or JSON if its name ends in .json
        file: PathBuf,
    },
}

pub async fn run(args: Args, hub: &Connection, format: Format) -> Result<()> {
    let count = |rules: &Rules| {
        format!("{} rule{}", rules.rules.len(), if rules.rules.len() == 1 { "" } else { "s" })
    };
    match args.verb.unwrap_or(Verb::Show) {
        Verb::Show => {
            let rules = hub.owner.rules().await?;
            if format == Format::Json {
                return format.print(&rules, "");
            } else if rules.rules.is_empty() {
                remark("There are no rules. Add some with `agenthub rules set FILE`.");
            }
            format.print(&rules, toml::to_string(&rules).context("TOML has no null, so use `--json`")?)
        }
        Verb::Check { file } => {
            let rules: Rules = read_document(&file)?;
            let proposal = Replay { rules: Some(rules.rules.clone()), limit: Some(1), ..Replay::default() };
            hub.owner.replay(&proposal).await?;
            format.print(&rules, format_args!("The hub would take {}.", count(&rules)))
        }
        Verb::Set { file } => {
            let rules = hub.owner.put_rules(&read_document(&file)?).await?;
            format.print(&rules, format_args!("Saved {}.", count(&rules)))
        }
    }
}
