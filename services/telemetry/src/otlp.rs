//! The exporters. They run on the SDK's threads behind bounded queues, so a dead collector costs only
//! what it would have received.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry_otlp::{MetricExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use tonic::transport::ClientTlsConfig;
use url::Url;

use crate::Error;

pub(crate) fn exporters(endpoint: &str) -> Result<(LoggingExporter, MetricExporter), Error> {
    let url = Url::parse(endpoint).map_err(|_| Error::Endpoint)?;
    if !matches!(url.scheme(), "http" | "https") || url.authority().contains('@') {
        return Err(Error::Endpoint);
    }
    let spans = aim(opentelemetry_otlp::SpanExporter::builder().with_tonic(), &url).build()?;
    let metrics = aim(MetricExporter::builder().with_tonic(), &url).build()?;
    Ok((LoggingExporter { spans, failing: AtomicBool::new(false) }, metrics))
}

fn aim<B: WithExportConfig + WithTonicConfig>(builder: B, url: &Url) -> B {
    let builder = builder.with_endpoint(url.as_str());
    match url.scheme() {
        "https" => builder.with_tls_config(ClientTlsConfig::new().with_native_roots()),
        _ => builder,
    }
}

/// Reports an outage once, where the SDK's own log would report every batch.
#[derive(Debug)]
pub(crate) struct LoggingExporter {
    spans: opentelemetry_otlp::SpanExporter,
    failing: AtomicBool,
}

impl SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.spans.export(batch).await;
        match (&result, self.failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => {
                tracing::warn!(%error, "the OTLP collector is unavailable; dropping spans")
            }
            (Ok(()), true) => tracing::info!("the OTLP collector is back"),
            _ => {}
        }
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.spans.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.spans.set_resource(resource);
    }
}
