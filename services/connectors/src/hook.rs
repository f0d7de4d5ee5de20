//! A platform's webhook: verified on its raw bytes, and only then read.

use std::sync::OnceLock;

use agenthub_protocol::event::AnyEvent;
use agenthub_protocol::problem::Problem;
use reqwest::header::HeaderMap;
use ring::hmac;
use serde_json::Value;

use crate::site::{Bot, Site};
use crate::{Error, Result};

pub struct Hook<'a> {
    headers: &'a HeaderMap,
    pub(crate) body: &'a [u8],
    /// Checking a signature can need it too.
    parsed: OnceLock<Option<Value>>,
}

pub struct Verified<'a> {
    pub(crate) hook: &'a Hook<'a>,
    /// Where each account signs its own, the one that did.
    pub(crate) bot: &'a Bot,
    pub(crate) secret: &'a str,
}

#[derive(Default)]
pub struct Received {
    pub events: Vec<AnyEvent>,
    /// For a platform's challenge.
    pub answer: Option<Value>,
}

impl Received {
    pub(crate) fn of(events: impl IntoIterator<Item = AnyEvent>) -> Self {
        Self { events: events.into_iter().collect(), answer: None }
    }

    pub(crate) fn challenge(challenge: &Value) -> Self {
        Self { events: Vec::new(), answer: Some(serde_json::json!({"challenge": challenge})) }
    }
}

impl<'a> Hook<'a> {
    pub fn new(headers: &'a HeaderMap, body: &'a [u8]) -> Self {
        Self { headers, body, parsed: OnceLock::new() }
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(crate) fn json(&self) -> Result<&Value> {
        self.parsed.get_or_init(|| serde_json::from_slice(self.body).ok()).as_ref().ok_or_else(|| {
            Error::refused("the webhook is not JSON; set its content type to application/json")
        })
    }
}

/// Whether `signature` is `prefix` and the hex HMAC-SHA256 of `signed`.
pub(crate) fn has_hmac(signature: &str, prefix: &str, secret: &str, signed: &[u8]) -> bool {
    let tag = signature.strip_prefix(prefix).and_then(|digits| hex::decode(digits).ok());
    tag.is_some_and(|tag| {
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), signed, &tag).is_ok()
    })
}

pub(crate) fn is_within(secs: u64, of_unix_secs: i64) -> bool {
    jiff::Timestamp::now().as_second().abs_diff(of_unix_secs) <= secs
}

impl Site {
    pub fn verify<'a>(&'a self, hook: &'a Hook<'a>) -> Result<Verified<'a>, Problem> {
        let secrets =
            self.bots.iter().filter_map(|bot| Some((bot, self.spec.secret_of(&bot.account)?.expose())));
        let mut signers = secrets.filter(|(_, secret)| self.platform.is_signed(hook, secret));
        signers
            .next()
            .map(|(bot, secret)| Verified { hook, bot, secret })
            .ok_or_else(|| Problem::unauthorized("webhook signature"))
    }

    pub async fn receive(&self, hook: Verified<'_>) -> Result<Received> {
        self.forget_if_unauthorized(self.platform.receive(self, hook).await)
    }
}
