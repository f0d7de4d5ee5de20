//! `agenthub rotate-master-key`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::output::Format;
use crate::{config, serve};

#[derive(clap::Args)]
pub struct Args {
    /// The hub's TOML config file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A self-hosted hub's data folder
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

pub async fn run(args: Args, format: Format) -> Result<()> {
    let mut config = config::hub(args.config.as_deref())?;
    config.server.data = args.data.or(config.server.data);
    let advice = match config.database.master_key {
        Some(_) => {
            "Remove `database.old_master_key` now, but keep that key for as long as the backups made with it."
        }
        None => "The data folder has the new key. A copy of the database from before needs the old one.",
    };
    let count = serve::rotate_master_key(&config).await?;
    format.print(
        &json!({"rewrapped": count}),
        format_args!("Instances moved to the new master key: {count}.\n{advice}"),
    )
}
