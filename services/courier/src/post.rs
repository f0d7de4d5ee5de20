//! One signed request, and what its answer means.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use agenthub_outbound::{Outbound, read_up_to, retry_after, unanswered};
use agenthub_protocol::callback::is_rejection;
use agenthub_protocol::json;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::signature::{Secret, signed_headers};
use agenthub_rpc::send_report::Failure;
use agenthub_rpc::{Connector, PROVIDER, Parcel};
use agenthub_telemetry::{Span, metrics};
use jiff::Timestamp;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method};
use url::Url;

use crate::connections::{Connections, Mailbox};

/// A short answer is read to its end so that the connection can be used again.
const ANSWER_BYTES: usize = 64 << 10;

pub(crate) struct Poster {
    outbound: Outbound,
    /// For the provider's own webhook. Made on first use, since most hubs have none.
    unguarded: OnceLock<Option<Client>>,
    timeout: Duration,
    connections: Arc<Connections>,
}

impl Poster {
    pub(crate) fn new(outbound: Outbound, timeout: Duration, connections: Arc<Connections>) -> Self {
        Self { outbound, unguarded: OnceLock::new(), timeout, connections }
    }

    /// Gives the body of the answer.
    pub(crate) async fn post(&self, parcel: &Parcel) -> Result<Vec<u8>, Failure> {
        let (span, started) = (Span::child("courier.send", parcel.traceparent.as_deref()), Instant::now());
        parcel.lease.iter().for_each(|lease| span.set("agenthub.delivery", &lease.delivery));
        let result = match &parcel.connector {
            Some(connector) => Box::pin(self.through(connector, parcel)).await,
            None => self.request(parcel, span.traceparent()).await,
        };
        let result = result.inspect_err(|failure| span.fail(&failure.reason));
        let outcome = result
            .as_ref()
            .map_or_else(|it| if it.rejected { "rejected" } else { "failed" }, |_| "delivered");
        metrics::callback(outcome, started.elapsed());
        result
    }

    async fn through(&self, connector: &Connector, parcel: &Parcel) -> Result<Vec<u8>, Failure> {
        let unusable = |problem: Problem| failure(problem.code, true);
        let (site, callback) = (
            self.connections.site(connector).map_err(unusable)?,
            json::parse(&parcel.json).map_err(unusable)?,
        );
        let mailbox = Mailbox { connections: &self.connections, instance_name: &parcel.thread, connector };
        let is_retry = parcel.lease.as_ref().is_some_and(|lease| lease.number > 1);
        match tokio::time::timeout(self.timeout, site.deliver(&callback, is_retry, &mailbox)).await {
            Ok(Ok(answer)) => Ok(json::encode(&answer).into()),
            Ok(Err(error)) => Err(Failure {
                retry_after_secs: error.retry_after_secs(),
                ..failure(&error, error.is_final())
            }),
            Err(_) => Err(failure("timeout", false)),
        }
    }

    async fn request(&self, parcel: &Parcel, traceparent: Option<String>) -> Result<Vec<u8>, Failure> {
        let url = Url::parse(&parcel.url).map_err(|_| failure("invalid URL", true))?;
        let request = if parcel.lease.as_ref().is_some_and(|lease| lease.instance == PROVIDER) {
            let client = self.unguarded.get_or_init(|| agenthub_outbound::client().build().ok());
            client.as_ref().ok_or_else(|| failure("no HTTP client", false))?.post(url)
        } else {
            let refused = |error| failure(&error, matches!(error, agenthub_outbound::Error::Refused(_)));
            self.outbound.request(Method::POST, url).map_err(refused)?
        };
        let mut request = request
            .timeout(self.timeout)
            .headers(sign(parcel).ok_or_else(|| failure("cannot sign", true))?)
            .body(parcel.json.clone());
        if let Some(traceparent) = traceparent {
            request = request.header("traceparent", traceparent);
        }
        let mut answer = request.send().await.map_err(|error| {
            let (reason, is_refused) = unanswered(&error);
            failure(reason, is_refused)
        })?;

        let (status, retry_after_secs) = (answer.status(), retry_after(answer.headers(), SystemTime::now()));
        let wanted = parcel.answer_bytes as usize;
        let body = read_up_to(ANSWER_BYTES.max(wanted), &mut answer).await.ok().flatten();
        if status.is_success() {
            return Ok(body.filter(|body| body.len() <= wanted).unwrap_or_default());
        }

        Err(Failure {
            retry_after_secs,
            ..failure(format_args!("http {}", status.as_u16()), is_rejection(status.as_u16()))
        })
    }
}

fn sign(parcel: &Parcel) -> Option<HeaderMap> {
    let secrets: Vec<Secret> =
        parcel.secrets.iter().map(|secret| secret.parse().ok()).collect::<Option<_>>()?;
    let now = Timestamp::now().as_second();
    signed_headers(&secrets, &parcel.lease.as_ref()?.delivery, now, &parcel.json).ok()
}

fn failure(reason: impl ToString, rejected: bool) -> Failure {
    Failure { reason: reason.to_string(), rejected, retry_after_secs: None }
}
