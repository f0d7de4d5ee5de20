//! An OTLP collector that only counts the traces that it is sent.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use serde::Serialize;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::parties::Parties;

pub struct Collector {
    url: String,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    requests: AtomicUsize,
    spans: AtomicUsize,
}

#[derive(Default, Serialize)]
pub struct Exported {
    pub requests: usize,
    pub spans: usize,
}

impl Collector {
    pub fn start(parties: &Parties) -> Result<Self> {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
        let (url, counts) = (format!("http://{}", incoming.local_addr()?), Arc::<Counts>::default());
        let router = Server::builder()
            .add_service(TraceServiceServer::from_arc(Arc::clone(&counts)))
            .add_service(MetricsServiceServer::from_arc(Arc::clone(&counts)));
        parties.spawn(async { Ok(router.serve_with_incoming(incoming).await?) });
        Ok(Self { url, counts })
    }

    /// What makes a hub trace every event, and send the traces here.
    pub fn environment(&self) -> [(&'static str, String); 2] {
        [
            ("AGENTHUB__TELEMETRY__OTLP_ENDPOINT", self.url.clone()),
            ("AGENTHUB__TELEMETRY__SAMPLE_RATIO", "1.0".to_owned()),
        ]
    }

    pub fn exported(&self) -> Exported {
        Exported { requests: self.counts.requests.load(Relaxed), spans: self.counts.spans.load(Relaxed) }
    }
}

#[tonic::async_trait]
impl TraceService for Counts {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.get_ref().resource_spans.iter().flat_map(|it| &it.scope_spans);
        self.spans.fetch_add(scopes.map(|scope| scope.spans.len()).sum(), Relaxed);
        self.requests.fetch_add(1, Relaxed);
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

/// The hub sends its metrics to the same address, and would warn of a refusal.
#[tonic::async_trait]
impl MetricsService for Counts {
    async fn export(
        &self,
        _: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        Ok(Response::new(ExportMetricsServiceResponse::default()))
    }
}
