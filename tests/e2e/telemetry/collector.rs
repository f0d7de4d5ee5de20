//! An OTLP receiver over gRPC that keeps what it is sent.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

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
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::metrics::v1::ResourceMetrics;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use tokio::task::JoinHandle;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

pub struct Collector {
    pub url: String,
    inbox: Arc<Inbox>,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct Inbox {
    traces: Mutex<Vec<ResourceSpans>>,
    metrics: Mutex<Vec<ResourceMetrics>>,
    api_key: Option<&'static str>,
    refusing: AtomicBool,
    refused_events: AtomicUsize,
}

/// A span, and the process that sent it.
#[derive(Debug, Clone)]
pub struct Seen {
    pub roles: String,
    pub process: String,
    pub span: Span,
}

impl Seen {
    pub fn attribute(&self, key: &str) -> String {
        text_of(&self.span.attributes, key)
    }

    pub fn traceparent(&self) -> String {
        format!("00-{}-{}-01", hex::encode(&self.span.trace_id), hex::encode(&self.span.span_id))
    }
}

impl Collector {
    pub fn plain() -> Self {
        Self::serve("http", Server::builder(), Inbox::default())
    }

    /// Behind TLS, and only for callers with the header `api-key`.
    pub fn guarded(identity: Identity, api_key: &'static str) -> Self {
        agenthub_sdk::install_crypto_provider();
        let server = Server::builder().tls_config(ServerTlsConfig::new().identity(identity)).unwrap();
        Self::serve("https", server, Inbox { api_key: Some(api_key), ..Inbox::default() })
    }

    fn serve(scheme: &str, mut server: Server, inbox: Inbox) -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (url, inbox) = (format!("{scheme}://{}", incoming.local_addr().unwrap()), Arc::new(inbox));
        let router = server
            .add_service(TraceServiceServer::from_arc(inbox.clone()))
            .add_service(MetricsServiceServer::from_arc(inbox.clone()));
        let server = tokio::spawn(async { router.serve_with_incoming(incoming).await.unwrap() });
        Self { url, inbox, server }
    }

    pub fn refuse(&self, refusing: bool) {
        self.inbox.refusing.store(refusing, Ordering::Relaxed);
    }

    /// How many `ingress.event` spans it has turned away.
    pub fn refused_events(&self) -> usize {
        self.inbox.refused_events.load(Ordering::Relaxed)
    }

    pub fn spans(&self) -> Vec<Seen> {
        seen_in(&self.inbox.traces.lock().unwrap())
    }

    /// The names of the metrics that came from processes with these roles.
    pub fn metrics_of(&self, roles: &str) -> Vec<String> {
        let batches = self.inbox.metrics.lock().unwrap();
        let theirs = batches.iter().filter(|batch| attribute(&batch.resource, "agenthub.roles") == roles);
        let metrics = theirs.flat_map(|batch| &batch.scope_metrics).flat_map(|scope| &scope.metrics);
        metrics.map(|metric| metric.name.clone()).collect()
    }

    /// Every field of every span, as text.
    pub fn dump_traces(&self) -> String {
        format!("{:?}", self.inbox.traces.lock().unwrap())
    }

    pub fn dump_metrics(&self) -> String {
        format!("{:?}", self.inbox.metrics.lock().unwrap())
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn seen_in(batches: &[ResourceSpans]) -> Vec<Seen> {
    let mut seen = Vec::new();
    for batch in batches {
        seen.extend(batch.scope_spans.iter().flat_map(|scope| &scope.spans).map(|span| Seen {
            roles: attribute(&batch.resource, "agenthub.roles"),
            process: attribute(&batch.resource, "service.instance.id"),
            span: span.clone(),
        }));
    }
    seen
}

fn attribute(resource: &Option<Resource>, key: &str) -> String {
    text_of(&resource.as_ref().unwrap().attributes, key)
}

fn text_of(attributes: &[KeyValue], key: &str) -> String {
    let pair = attributes.iter().find(|pair| pair.key == key);
    match pair.and_then(|pair| pair.value.clone()?.value) {
        Some(Value::StringValue(value)) => value,
        other => panic!("{key} is {other:?}"),
    }
}

impl Inbox {
    fn admit<T>(&self, request: &Request<T>) -> Result<(), Status> {
        let api_key = request.metadata().get("api-key").map(|key| key.to_str().unwrap());
        let admitted = api_key == self.api_key && !self.refusing.load(Ordering::Relaxed);
        admitted.then_some(()).ok_or_else(|| Status::permission_denied("refused"))
    }
}

#[tonic::async_trait]
impl TraceService for Inbox {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.admit(&request).inspect_err(|_| {
            let spans = seen_in(&request.get_ref().resource_spans);
            let events = spans.iter().filter(|seen| seen.span.name == "ingress.event").count();
            self.refused_events.fetch_add(events, Ordering::Relaxed);
        })?;
        self.traces.lock().unwrap().extend(request.into_inner().resource_spans);
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Inbox {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        self.admit(&request)?;
        self.metrics.lock().unwrap().extend(request.into_inner().resource_metrics);
        Ok(Response::new(Default::default()))
    }
}
