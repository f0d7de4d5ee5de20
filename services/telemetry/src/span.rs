//! Spans with an explicit parent. A trace passes through batches, rows and queues, where no task's
//! context could follow it, so it travels as a W3C `traceparent`.

use std::sync::{Mutex, MutexGuard, OnceLock};

use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span as _, Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, Span as SdkSpan};

use crate::Error;

const TRACEPARENT: &str = "traceparent";

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

pub(crate) fn install(tracer: SdkTracer) -> Result<(), Error> {
    TRACER.set(tracer).map_err(|_| Error::AlreadyStarted)
}

/// Ends when dropped. The default records nothing.
#[derive(Debug, Default)]
pub struct Span(Option<Box<Mutex<SdkSpan>>>);

impl Span {
    /// Starts a trace, for the configured share of calls.
    pub fn root(name: &'static str) -> Self {
        TRACER.get().map_or_else(Self::default, |tracer| Self::start(tracer, name, &Context::new()))
    }

    /// Continues a trace. Records nothing if `parent` is absent, malformed or not sampled.
    pub fn child(name: &'static str, parent: Option<&str>) -> Self {
        let (Some(tracer), Some(parent)) = (TRACER.get(), parent) else { return Self::default() };
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &Carrier(parent));
        if parent.has_active_span() { Self::start(tracer, name, &parent) } else { Self::default() }
    }

    /// What a child needs as its `parent`, if this span is recorded.
    pub fn traceparent(&self) -> Option<String> {
        let span = self.recorded()?;
        let context = span.span_context();
        Some(format!("00-{}-{}-01", context.trace_id(), context.span_id()))
    }

    /// Adds an attribute. `value` is exported, so it must be no comment text and no secret.
    pub fn set(&self, key: &'static str, value: &str) {
        if let Some(mut span) = self.recorded() {
            span.set_attribute(KeyValue::new(key, value.to_owned()));
        }
    }

    /// Marks the span as failed. `reason` is exported too.
    pub fn fail(&self, reason: &str) {
        if let Some(mut span) = self.recorded() {
            span.set_status(Status::error(reason.to_owned()));
        }
    }

    fn start(tracer: &SdkTracer, name: &'static str, parent: &Context) -> Self {
        let span = tracer.start_with_context(name, parent);
        Self(span.is_recording().then(|| Box::new(Mutex::new(span))))
    }

    fn recorded(&self) -> Option<MutexGuard<'_, SdkSpan>> {
        self.0.as_ref()?.lock().ok()
    }
}

struct Carrier<'a>(&'a str);

impl Extractor for Carrier<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        (key == TRACEPARENT).then_some(self.0)
    }

    fn keys(&self) -> Vec<&str> {
        vec![TRACEPARENT]
    }
}
