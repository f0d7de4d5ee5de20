//! Logs go to standard error, filtered by `AGENTHUB_LOG`.

use std::io::{self, IsTerminal};

use agenthub_telemetry::LogFormat;
use anyhow::{Context, Result};
use tracing::Dispatch;
use tracing_subscriber::EnvFilter;

const FILTER_VARIABLE: &str = "AGENTHUB_LOG";

/// For a service, whose log is its only voice. The NATS client would report every attempt to reconnect.
pub const INFORMATIVE: &str = "warn,agenthub=info,async_nats=off";
/// For `up`, where the link must stay on the screen.
pub const QUIET: &str = "warn";

pub fn init(default_filter: &str) -> Result<()> {
    init_as(default_filter, LogFormat::Text)
}

pub fn init_as(default_filter: &str, format: LogFormat) -> Result<()> {
    let filter = crate::environment::variable(FILTER_VARIABLE);
    let filter = EnvFilter::try_new(filter.as_deref().unwrap_or(default_filter))
        .with_context(|| format!("{FILTER_VARIABLE} must be a filter such as `warn,agenthub=debug`"))?;
    let builder = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // Reporting a failed write would panic once standard error is closed.
        .log_internal_errors(false);
    let subscriber: Dispatch = match format {
        LogFormat::Text => builder.with_ansi(io::stderr().is_terminal()).into(),
        LogFormat::Json => builder.json().flatten_event(true).with_span_list(false).into(),
    };
    // Not `init()`, which also collects the `log` crate: there, WebSocket frames are traced whole.
    Ok(tracing::dispatcher::set_global_default(subscriber)?)
}
