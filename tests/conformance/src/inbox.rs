//! The callbacks that one platform got, whether they were sent or pulled, and how it answers them.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use standardwebhooks::Webhook;

use crate::http::Client;
use crate::pattern::Demand;
use crate::stop::{Checked, Stop, failed};

/// One try of a callback.
#[derive(Clone)]
pub struct Received {
    pub headers: HeaderMap,
    raw: Vec<u8>,
    pub body: Value,
}

impl Received {
    pub fn new(headers: HeaderMap, raw: &[u8]) -> Self {
        Self { headers, raw: raw.to_vec(), body: serde_json::from_slice(raw).unwrap_or_default() }
    }

    pub fn from_pulled(item: &Value) -> Checked<Self> {
        let headers = serde_json::from_value::<HashMap<String, String>>(item["headers"].clone()).ok();
        let headers = headers.and_then(|headers| HeaderMap::try_from(&headers).ok());
        Ok(Self::new(headers.ok_or_else(|| failed("HTTP `headers`", item))?, item.text("body")?.as_bytes()))
    }

    pub fn verify(&self, secret: &str) -> Checked {
        Webhook::new(secret).and_then(|webhook| webhook.verify(&self.raw, &self.headers)).map_err(|why| {
            let headers: BTreeMap<_, _> = self.headers.iter().map(|(name, it)| (name.as_str(), it)).collect();
            failed("a callback signed with the platform's secret", format_args!("{why}: {headers:?}"))
        })
    }
}

/// What the platform answers.
pub struct Reaction {
    pub status: u16,
    pub body: Value,
    pub retry_after_secs: Option<u32>,
}

impl Reaction {
    pub fn status(status: u16) -> Self {
        Self { status, body: json!({}), retry_after_secs: None }
    }

    pub fn body(body: Value) -> Self {
        Self { body, ..Self::status(200) }
    }
}

type Script = Box<dyn FnMut(&Value) -> Reaction + Send>;

#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    tries: Vec<Received>,
    script: Option<Script>,
    pulling_ended: Option<Stop>,
}

impl Inbox {
    /// Until this is called, every callback gets 200.
    pub fn answer_with(&self, script: impl FnMut(&Value) -> Reaction + Send + 'static) {
        self.0.lock().script = Some(Box::new(script));
    }

    pub fn receive(&self, callback: Received) -> Reaction {
        let mut contents = self.0.lock();
        let reaction =
            contents.script.as_mut().map_or(Reaction::status(200), |script| script(&callback.body));
        contents.tries.push(callback);
        reaction
    }

    pub fn tries(&self) -> Checked<Vec<Received>> {
        let contents = self.0.lock();
        contents.pulling_ended.clone().map_or_else(|| Ok(contents.tries.clone()), Err)
    }

    /// Fills the inbox for the platform at `path`, until that fails.
    pub async fn pull(self, owner: Client, path: String) {
        let Err(stop) = self.keep_pulling(&owner, &format!("{path}/pull")).await;
        self.0.lock().pulling_ended = Some(stop);
    }

    async fn keep_pulling(&self, owner: &Client, path: &str) -> Checked<Infallible> {
        loop {
            let pulled = owner.post(path, json!({"wait_secs": 1})).await?.status(200)?;
            for item in pulled.list("items")? {
                let Reaction { status, body, .. } = self.receive(Received::from_pulled(item)?);
                let report = json!({"attempt": item["attempt"], "status": status, "body": body.to_string()});
                // A check may have erased the callback meanwhile, so any answer will do.
                owner.post(&format!("/v1/deliveries/{}/report", item.text("id")?), report).await?;
            }
        }
    }
}
