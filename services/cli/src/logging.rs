//! Logs go to standard error, filtered by `AGENTHUB_LOG`.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use tracing_subscriber::EnvFilter;

const FILTER_VARIABLE: &str = "AGENTHUB_LOG";

/// For a service, whose log is its only voice.
pub const INFORMATIVE: &str = "warn,agenthub=info";
/// For `up`, where the link must stay on the screen.
pub const QUIET: &str = "warn";

pub fn init(default_filter: &str) -> Result<()> {
    let filter = crate::environment::variable(FILTER_VARIABLE);
    let filter = EnvFilter::try_new(filter.as_deref().unwrap_or(default_filter))
        .with_context(|| format!("{FILTER_VARIABLE} must be a filter such as `warn,agenthub=debug`"))?;
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        // Reporting a failed write would panic once standard error is closed.
        .log_internal_errors(false)
        .finish();
    // Not `init()`, which also collects the `log` crate: there, WebSocket frames are traced whole.
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}
