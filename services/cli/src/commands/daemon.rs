//! `agenthub daemon --config FILE`.

use std::path::Path;

use anyhow::Result;

use crate::{config, logging, signals};

pub async fn run(config_file: &Path) -> Result<()> {
    logging::init(logging::INFORMATIVE)?;
    let config = config::daemon(config_file)?;
    Ok(agenthub_daemon::run(config, signals::shutdown_token()?).await?)
}
