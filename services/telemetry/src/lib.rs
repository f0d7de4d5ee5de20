//! Traces and metrics, through OpenTelemetry.
//!
//! The tracer and the instruments belong to the process, as its logger does, so that recording needs no
//! handle. Until [`Telemetry::start`] sets them, recording costs one atomic load.

mod config;
pub mod metrics;
mod otlp;
mod span;

use std::thread;
use std::time::Duration;

pub use config::{Config, LogFormat};
use opentelemetry::KeyValue;
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkError;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use prometheus::{Registry, TextEncoder};
pub use span::Span;
use tokio::sync::oneshot;

const SERVICE: &str = "agenthub";
/// The longest that a collector can delay the end of the process.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("telemetry.sample_ratio must be between 0 and 1")]
    SampleRatio,
    #[error("telemetry.otlp_endpoint must be an http:// or https:// URL with no credentials")]
    Endpoint,
    #[error("cannot export to telemetry.otlp_endpoint")]
    Otlp(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error("cannot set up metrics")]
    Prometheus(#[from] OTelSdkError),
    #[error("telemetry is already started")]
    AlreadyStarted,
}

#[derive(Clone, Default)]
pub struct Telemetry {
    registry: Registry,
    meters: Option<SdkMeterProvider>,
    tracers: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Starts what `config` asks for, which may be nothing. Needs a tokio runtime, but no collector.
    pub fn start(config: &Config, roles: &str) -> Result<Self, Error> {
        if !(0.0..=1.0).contains(&config.sample_ratio) {
            return Err(Error::SampleRatio);
        }
        let mut telemetry = Self::default();
        if config.private_listen.is_none() && config.otlp_endpoint.is_none() {
            return Ok(telemetry);
        }

        let resource = resource(roles);
        let mut meters = SdkMeterProvider::builder().with_resource(resource.clone());
        if config.private_listen.is_some() {
            let reader = opentelemetry_prometheus::exporter()
                .with_registry(telemetry.registry.clone())
                .without_target_info()
                .scope_info_enabled(false);
            meters = meters.with_reader(reader.build()?);
        }
        if let Some(endpoint) = &config.otlp_endpoint {
            let (span_exporter, metric_exporter) = otlp::exporters(endpoint)?;
            meters = meters.with_periodic_exporter(metric_exporter);
            let sampler = Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(config.sample_ratio)));
            let tracers = SdkTracerProvider::builder()
                .with_resource(resource)
                .with_sampler(sampler)
                .with_batch_exporter(span_exporter);
            telemetry.tracers = Some(tracers.build());
        }

        metrics::install(&telemetry.meters.insert(meters.build()).meter(SERVICE))?;
        if let Some(tracers) = &telemetry.tracers {
            span::install(tracers.tracer(SERVICE))?;
        }
        Ok(telemetry)
    }

    /// The metrics in Prometheus's text format. Empty without `private_listen`.
    pub fn prometheus(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_else(|error| {
            tracing::error!(%error, "cannot encode the metrics");
            String::new()
        })
    }

    /// Sends what is still buffered, unless the collector is too slow to take it.
    pub async fn shutdown(self) {
        let traces = self.tracers.map(|tracers| detach(move || tracers.shutdown()));
        let metrics = self.meters.map(|meters| detach(move || meters.shutdown()));
        let deadline = tokio::time::Instant::now() + FLUSH_WAIT;
        for flush in traces.into_iter().chain(metrics) {
            if !matches!(tokio::time::timeout_at(deadline, flush).await, Ok(Ok(Ok(())))) {
                tracing::debug!("the last telemetry was not delivered");
            }
        }
    }
}

fn resource(roles: &str) -> Resource {
    Resource::builder()
        .with_service_name(SERVICE)
        .with_attributes([
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            // Without it, a collector takes the counters of all replicas for one series.
            KeyValue::new("service.instance.id", uuid::Uuid::new_v4().to_string()),
            KeyValue::new("agenthub.roles", roles.to_owned()),
        ])
        .build()
}

/// Not `spawn_blocking`: the runtime would wait for that before the process could exit.
fn detach<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (done, result) = oneshot::channel();
    thread::spawn(move || done.send(work()).ok());
    result
}
