//! One signed request, and what its answer means.

use std::error::Error;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use agenthub_outbound::{Outbound, Refused};
use agenthub_protocol::callback::is_rejection;
use agenthub_protocol::signature::{Secret, signed_headers};
use agenthub_rpc::send_report::Failure;
use agenthub_rpc::{PROVIDER, Parcel};
use agenthub_telemetry::{Span, metrics};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, Method};
use url::Url;

/// A short answer is read to its end so that the connection can be used again.
const ANSWER_BYTES: usize = 64 << 10;

pub(crate) struct Poster {
    outbound: Outbound,
    /// For the provider's own webhook. Made on first use, since most hubs have none.
    unguarded: OnceLock<Option<Client>>,
    timeout: Duration,
}

impl Poster {
    pub(crate) fn new(outbound: Outbound, timeout: Duration) -> Self {
        Self { outbound, unguarded: OnceLock::new(), timeout }
    }

    /// Gives the body of the answer.
    pub(crate) async fn post(&self, parcel: &Parcel) -> Result<Vec<u8>, Failure> {
        let (span, started) = (Span::child("courier.send", parcel.traceparent.as_deref()), Instant::now());
        parcel.lease.iter().for_each(|lease| span.set("agenthub.delivery", &lease.delivery));
        let result =
            self.request(parcel, span.traceparent()).await.inspect_err(|failure| span.fail(&failure.reason));
        let outcome = result
            .as_ref()
            .map_or_else(|it| if it.rejected { "rejected" } else { "failed" }, |_| "delivered");
        metrics::callback(outcome, started.elapsed());
        result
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
        let mut answer = request.send().await.map_err(|error| unanswered(&error))?;

        let (status, retry_after_secs) = (answer.status(), retry_after(answer.headers(), SystemTime::now()));
        let (mut body, wanted) = (Vec::new(), parcel.answer_bytes as usize);
        while body.len() <= ANSWER_BYTES.max(wanted)
            && let Ok(Some(chunk)) = answer.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        if status.is_success() {
            return Ok(if body.len() <= wanted { body } else { Vec::new() });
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
    let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs().cast_signed();
    signed_headers(&secrets, &parcel.lease.as_ref()?.delivery, now, &parcel.json).ok()
}

fn failure(reason: impl ToString, rejected: bool) -> Failure {
    Failure { reason: reason.to_string(), rejected, retry_after_secs: None }
}

/// Gives the root cause alone: the outer messages repeat the URL, which may hold a secret.
fn unanswered(error: &reqwest::Error) -> Failure {
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    match cause {
        _ if error.is_timeout() => failure("timeout", false),
        Some(cause) => failure(format!("{cause:.200}").escape_debug(), cause.is::<Refused>()),
        None => failure("no answer", false),
    }
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<u64> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || Some(httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?.as_secs_f64().ceil() as u64);
    value.parse().ok().or_else(until_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |value: &str| {
            retry_after(&HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]), UNIX_EPOCH)
        };
        assert_eq!(read("7"), Some(7));
        assert_eq!(read("Thu, 01 Jan 1970 00:01:00 GMT"), Some(60));
        assert_eq!(read("soon"), None);
    }
}
