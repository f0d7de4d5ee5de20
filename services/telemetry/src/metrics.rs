//! Every metric. Labels come from small fixed sets and never name an instance, so the number of series
//! does not grow with the number of tenants.

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Histogram, Meter, UpDownCounter};

use crate::Error;

const SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const BATCH_SIZES: [f64; 10] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0];

static INSTRUMENTS: OnceLock<Instruments> = OnceLock::new();

struct Instruments {
    requests: Histogram<f64>,
    commits: Histogram<f64>,
    commit_sizes: Histogram<u64>,
    decisions: Counter<u64>,
    offers: Counter<u64>,
    callbacks: Histogram<f64>,
    sockets: UpDownCounter<i64>,
    hub_links: UpDownCounter<i64>,
    backends: Gauge<u64>,
}

pub(crate) fn install(meter: &Meter) -> Result<(), Error> {
    let timer = |name: &'static str, help: &'static str| {
        meter
            .f64_histogram(name)
            .with_description(help)
            .with_unit("s")
            .with_boundaries(SECONDS.into())
            .build()
    };
    let counter =
        |name: &'static str, help: &'static str| meter.u64_counter(name).with_description(help).build();
    let level = |name: &'static str, help: &'static str| {
        meter.i64_up_down_counter(name).with_description(help).build()
    };
    let instruments = Instruments {
        requests: timer("agenthub.http.request.duration", "Time to answer a public HTTP request"),
        commits: timer("agenthub.commit.duration", "Time of one group commit"),
        commit_sizes: meter
            .u64_histogram("agenthub.commit.commands")
            .with_description("Commands in one group commit")
            .with_boundaries(BATCH_SIZES.into())
            .build(),
        decisions: counter("agenthub.decisions", "Ledger entries written"),
        offers: counter("agenthub.offers", "Runs offered to daemons, by the way they took"),
        callbacks: timer("agenthub.callback.duration", "Time of one attempt to deliver a callback"),
        sockets: level("agenthub.daemon.sockets", "Open daemon WebSockets"),
        hub_links: level("agenthub.hub.links", "Open streams to hub replicas"),
        backends: meter
            .u64_gauge("agenthub.backend.up")
            .with_description("1 while NATS or Redis is usable, else 0")
            .build(),
    };
    INSTRUMENTS.set(instruments).map_err(|_| Error::AlreadyStarted)
}

fn record(with: impl FnOnce(&Instruments)) {
    if let Some(instruments) = INSTRUMENTS.get() {
        with(instruments);
    }
}

/// `route` is a pattern such as `/v1/runs/{id}`, never the path that was asked for.
pub fn http_request(route: &str, status: u16, took: Duration) {
    record(|all| {
        let labels = [KeyValue::new("route", route.to_owned()), KeyValue::new("status", i64::from(status))];
        all.requests.record(took.as_secs_f64(), &labels);
    });
}

pub fn commit(commands: usize, took: Duration, ok: bool) {
    record(|all| {
        all.commits.record(took.as_secs_f64(), &[KeyValue::new("outcome", if ok { "ok" } else { "failed" })]);
        all.commit_sizes.record(commands as u64, &[]);
    });
}

/// `kind` is a ledger entry's, such as `wake.queued`.
pub fn decision(kind: &str) {
    record(|all| all.decisions.add(1, &[KeyValue::new("kind", kind.to_owned())]));
}

/// `via` is `queue`, `direct` or `stale`.
pub fn offer(via: &'static str) {
    record(|all| all.offers.add(1, &[KeyValue::new("via", via)]));
}

pub fn callback(outcome: &'static str, took: Duration) {
    record(|all| all.callbacks.record(took.as_secs_f64(), &[KeyValue::new("outcome", outcome)]));
}

pub fn sockets(change: i64) {
    record(|all| all.sockets.add(change, &[]));
}

pub fn hub_links(change: i64) {
    record(|all| all.hub_links.add(change, &[]));
}

/// `backend` is `nats` or `redis`.
pub fn backend_up(backend: &'static str, up: bool) {
    record(|all| all.backends.record(up.into(), &[KeyValue::new("backend", backend)]));
}
