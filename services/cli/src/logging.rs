//! Logs go to standard error, filtered by `AGENTHUB_LOG`.

use std::io::{self, IsTerminal};
use std::sync::Mutex;

use agenthub_telemetry::LogFormat;
use anyhow::{Context, Result};
use tracing::Dispatch;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::writer::MakeWriterExt;

const FILTER_VARIABLE: &str = "AGENTHUB_LOG";

/// For a service, whose log is its only voice. The NATS client would report every attempt to reconnect.
pub const INFORMATIVE: &str = "warn,agenthub=info,async_nats=off";
/// For `up`, where the link must stay on the screen.
pub const QUIET: &str = "warn";

pub fn init(default_filter: &str) -> Result<()> {
    init_as(default_filter, LogFormat::Text)
}

pub fn init_as(default_filter: &str, format: LogFormat) -> Result<()> {
    let builder = tracing_subscriber::fmt()
        .with_env_filter(filter(default_filter)?)
        .with_writer(io::stderr)
        // Reporting a failed write would panic once standard error is closed.
        .log_internal_errors(false);
    install(match format {
        LogFormat::Text => builder.with_ansi(io::stderr().is_terminal()).into(),
        LogFormat::Json => builder.json().flatten_event(true).with_span_list(false).into(),
    })
}

/// Writes each line to `copy` as well, and so without colours.
pub fn init_with_copy(default_filter: &str, copy: impl io::Write + Send + 'static) -> Result<()> {
    let builder = tracing_subscriber::fmt().with_env_filter(filter(default_filter)?).with_ansi(false);
    install(builder.with_writer(Mutex::new(copy).and(io::stderr)).log_internal_errors(false).into())
}

fn filter(default: &str) -> Result<EnvFilter> {
    EnvFilter::try_new(crate::environment::variable(FILTER_VARIABLE).as_deref().unwrap_or(default))
        .with_context(|| format!("{FILTER_VARIABLE} must be a filter such as `warn,agenthub=debug`"))
}

/// Not `init()`, which also collects the `log` crate: there, WebSocket frames are traced whole.
fn install(subscriber: Dispatch) -> Result<()> {
    Ok(tracing::dispatcher::set_global_default(subscriber)?)
}
