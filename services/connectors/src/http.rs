//! Calls to a platform.

use std::time::{Duration, SystemTime};

use agenthub_outbound::{read_up_to, retry_after, unanswered};
use agenthub_protocol::action::File;
use agenthub_protocol::callback::{CallbackAnswer, is_rejection};
use jiff::Timestamp;
use reqwest::header::HeaderMap;
use reqwest::multipart::Part;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;

use crate::value::text;
use crate::{Error, Result};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
/// Of one answer, and of what is kept from the pages of one list.
pub(crate) const MOST_BYTES: usize = 16 << 20;

pub(crate) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub(crate) fn no_answer(error: reqwest::Error) -> Error {
    match unanswered(&error) {
        _ if error.is_builder() => Error::refused("a credential has a character that no header can hold"),
        (reason, true) => Error::Refused(reason),
        (reason, false) => Error::failed(reason),
    }
}

/// Whatever its status.
pub(crate) async fn exchange(
    request: RequestBuilder,
    timeout: Duration,
    most_bytes: usize,
) -> Result<Answer> {
    let mut response = request.timeout(timeout).send().await.map_err(no_answer)?;
    let body = read_up_to(most_bytes, &mut response).await.map_err(no_answer)?;
    let body = body.ok_or_else(|| Error::refused(format_args!("the answer is over {most_bytes} bytes")))?;
    Ok(Answer { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
}

pub(crate) async fn send(request: RequestBuilder) -> Result<Answer> {
    exchange(request, TIMEOUT, MOST_BYTES).await
}

pub(crate) async fn json(request: RequestBuilder) -> Result<Value> {
    send(request).await?.succeeded()?.json()
}

impl Answer {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn json(&self) -> Result<Value> {
        match &self.body[..] {
            b"" => Ok(Value::Null),
            body => serde_json::from_slice(body)
                .map_err(|_| Error::failed("the answer is not JSON; is the URL right?")),
        }
    }

    pub(crate) fn succeeded(self) -> Result<Self> {
        if self.status.is_success() { Ok(self) } else { Err(self.failure()) }
    }

    /// With the platform's code but not its message, which can quote a token or a comment.
    pub(crate) fn failure(&self) -> Error {
        let (status, body) = (self.status.as_u16(), self.json().unwrap_or_default());
        let code = ["id", "code", "error", "error_type"]
            .iter()
            .map(|field| text(&body[field]))
            .find(|it| is_code(it));
        let reason = format!("http {status}{}", code.map(|it| format!(", {it}")).unwrap_or_default());
        match self.wait_secs() {
            _ if status == 401 => Error::Unauthorized(reason),
            None if is_rejection(status) => Error::Refused(reason),
            retry_after_secs => Error::Failed { reason, retry_after_secs },
        }
    }

    fn wait_secs(&self) -> Option<u64> {
        let until_reset = || {
            let reset: u64 = self.header("x-ratelimit-reset")?.parse().ok()?;
            // Some send the time, and some the seconds until then.
            let wait = if reset > 1_000_000_000 {
                reset.saturating_sub(Timestamp::now().as_second().cast_unsigned())
            } else {
                reset
            };
            (self.header("x-ratelimit-remaining")? == "0").then_some(wait)
        };
        retry_after(&self.headers, SystemTime::now()).or_else(until_reset)
    }
}

pub(crate) fn is_code(word: &str) -> bool {
    (1..=80).contains(&word.len()) && word.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c))
}

pub(crate) fn posted(id: &Value, url: Option<String>) -> CallbackAnswer {
    CallbackAnswer { id: text(id).parse().ok(), url, comments: None }
}

pub(crate) fn part(file: &File) -> Result<Part> {
    Part::bytes(file.data.0.clone())
        .file_name(file.name.clone())
        .mime_str(&file.media_type)
        .map_err(|_| Error::refused("invalid media type"))
}

/// Counts what a catch-up has `kept` since the last call towards `bytes`, and says whether that is enough.
pub(crate) fn is_too_much(bytes: &mut usize, kept: &[Value]) -> bool {
    *bytes += kept.iter().map(|it| it.to_string().len()).sum::<usize>();
    *bytes > MOST_BYTES
}
