//! The `[telemetry]` section.

use std::net::SocketAddr;

use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where `/metrics` and the probes are served. They need no credential.
    pub private_listen: Option<SocketAddr>,
    /// A collector that takes OTLP over gRPC.
    pub otlp_endpoint: Option<String>,
    /// The share of events that are traced.
    pub sample_ratio: f64,
    pub log_format: LogFormat,
}

impl Default for Config {
    fn default() -> Self {
        Self { private_listen: None, otlp_endpoint: None, sample_ratio: 1.0, log_format: LogFormat::Text }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}
