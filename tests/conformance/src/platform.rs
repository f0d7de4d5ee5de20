//! A platform: it signs events, and collects its callbacks.

use std::collections::HashSet;

use jiff::Timestamp;
use reqwest::Method;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use standardwebhooks::Webhook;
use tokio_util::task::AbortOnDropHandle;

use crate::http::Answer;
use crate::inbox::{Inbox, Received};
use crate::pattern::{Demand, has, with};
use crate::scene::{Kind, Scene, random_word};
use crate::stop::{Checked, InCase, ensure, failed};

pub fn person(role: &str) -> Value {
    json!({"id": format!("id-of-{role}"), "name": "pat", "role": role})
}

/// A request to `/v1/events`, in parts that a check can spoil.
pub struct Envelope {
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Envelope {
    /// Signed by a clock that is `skew_secs` ahead.
    pub fn sealed(secret: &str, webhook_id: &str, skew_secs: i64, body: String) -> Checked<Self> {
        let timestamp = Timestamp::now().as_second() + skew_secs;
        let signature = Webhook::new(secret)
            .and_then(|webhook| webhook.sign(webhook_id, timestamp, body.as_bytes()))
            .map_err(|why| failed("a Standard Webhooks secret", why))?;
        let headers = vec![
            ("webhook-id", webhook_id.to_owned()),
            ("webhook-timestamp", timestamp.to_string()),
            ("webhook-signature", signature),
            ("agenthub-key", key_of(secret)),
        ];
        Ok(Self { headers, body })
    }

    pub fn new(secret: &str, body: String) -> Checked<Self> {
        Self::sealed(secret, &random_word(), 0, body)
    }

    pub async fn send(self, scene: &Scene<'_>) -> Checked<Answer> {
        let request = scene.anonymous.request(Method::POST, "/v1/events").body(self.body);
        let request = request.header("content-type", "application/json");
        let request = self.headers.into_iter().fold(request, |request, (name, it)| request.header(name, it));
        scene.turn_to_send_event().await;
        scene.anonymous.send(request).await
    }
}

pub fn key_of(secret: &str) -> String {
    hex::encode(&digest(&SHA256, secret.as_bytes()).as_ref()[..8])
}

pub struct Platform<'a> {
    scene: &'a Scene<'a>,
    pub name: String,
    pub path: String,
    pub secret: String,
    pub spec: Value,
    pub inbox: Inbox,
    _puller: Option<AbortOnDropHandle<()>>,
}

impl Scene<'_> {
    /// A private platform that reaches the scene's agent, unless `changes` to its spec say otherwise.
    /// A check that sets `pull` itself does its own pulling.
    pub async fn platform(&self, changes: Value) -> Checked<Platform<'_>> {
        let name = self.own(Kind::Platform, &random_word());
        let (path, inbox) = (Kind::Platform.path(&name), Inbox::default());
        let mut spec = json!({"visibility": "private", "agents": [self.own_agent()]});
        let needs_puller = self.listener.is_none() && changes["pull"].is_null();
        match &self.listener {
            Some(listener) => spec["callback"] = listener.admit(&name, &inbox).into(),
            None => spec["pull"] = true.into(),
        }
        let spec = with(spec, changes);
        let secret = self.owner.put(&path, spec.clone()).await?.status(201)?.text("secret")?.to_owned();
        let pull =
            || AbortOnDropHandle::new(tokio::spawn(inbox.clone().pull(self.owner.clone(), path.clone())));
        let _puller = needs_puller.then(pull);
        Ok(Platform { scene: self, name, path, secret, spec, inbox, _puller })
    }

    /// A new comment by a member, in the scene's thread.
    pub fn comment(&self, text: &str) -> Value {
        json!({"type": "comment", "id": random_word(), "thread": self.thread, "author": person("member"), "text": text})
    }

    /// A new comment with these words after the agent's mention.
    pub fn tell(&self, words: &str) -> Value {
        self.comment(&format!("@{} {words}", self.agent))
    }

    pub fn mention(&self) -> Value {
        self.tell("please look")
    }

    /// The event, moved to a thread of its own.
    pub fn apart(&self, event: Value) -> Value {
        with(event, json!({"thread": self.name(&random_word())}))
    }
}

pub fn by(author: Value, event: Value) -> Value {
    with(event, json!({"author": author}))
}

impl Platform<'_> {
    /// Replaces it with its first spec and these changes.
    pub async fn change(&self, changes: Value) -> Checked {
        self.scene.owner.put(&self.path, with(self.spec.clone(), changes)).await?.status(200).map(drop)
    }

    pub async fn send(&self, event: &Value) -> Checked<Answer> {
        Envelope::new(&self.secret, event.to_string())?.send(self.scene).await
    }

    /// Sends an event that must be accepted.
    pub async fn notify(&self, event: &Value) -> Checked<Value> {
        self.send(event).await?.status(202).in_case(event)
    }

    /// Sends an event whose wakes must match `pattern`, and returns the first.
    pub async fn wakes(&self, event: &Value, pattern: Value) -> Checked<Value> {
        let accepted = self.notify(event).await?;
        accepted.must_have(json!({"wakes": pattern})).in_case(event)?;
        Ok(accepted["wakes"][0].clone())
    }

    /// Sends an event that must queue one run, and returns that wake.
    pub async fn wake(&self, event: &Value) -> Checked<Value> {
        self.wakes(event, json!([{"outcome": "queued"}])).await
    }

    pub async fn wakes_nobody(&self, event: &Value) -> Checked {
        self.wakes(event, json!([])).await.map(drop)
    }

    pub async fn refuses(&self, event: &Value, reason: &str) -> Checked {
        self.wakes(event, json!([{"outcome": "refused", "reason": reason, "run": null}])).await.map(drop)
    }

    pub async fn command(&self, event: &Value) -> Checked {
        self.wakes(event, json!([{"outcome": "command"}])).await.map(drop)
    }

    /// Waits for a try of a callback that matches `pattern`.
    pub async fn callback(&self, pattern: Value) -> Checked<Received> {
        self.scene.until(async || self.callback_so_far(&pattern)).await
    }

    pub fn callback_so_far(&self, pattern: &Value) -> Checked<Received> {
        let tries = self.inbox.tries()?;
        let found = tries.iter().find(|it| has(&it.body, pattern)).cloned();
        let all = || Value::from_iter(tries.into_iter().map(|it| it.body));
        found.ok_or_else(|| failed(format_args!("a callback with {pattern}"), all()))
    }

    pub async fn undelivered(&self, state: &str) -> Checked<Vec<Value>> {
        let path = format!("/v1/deliveries?state={state}&limit=1000");
        self.scene.owner.list(&path, json!({"platform": self.name})).await
    }

    /// Every try, once no callback is pending: one that is not among them was never committed.
    pub async fn all_tries(&self) -> Checked<Vec<Received>> {
        let drained = async || {
            let pending = self.undelivered("pending").await?;
            ensure(pending.is_empty(), "no pending callback", Value::from(pending))
        };
        self.scene.until(drained).await?;
        let mut tries = self.inbox.tries()?;
        // Whether the thread is told this depends on how long the check takes.
        tries.retain(|it| it.body["notice"] != "offline");
        Ok(tries)
    }

    /// Every callback that was committed, once each, as an array.
    pub async fn posted(&self) -> Checked<Value> {
        let mut seen = HashSet::new();
        let bodies = self.all_tries().await?.into_iter().map(|it| it.body);
        Ok(bodies.filter(|body| seen.insert(body["id"].to_string())).collect())
    }

    /// Demands that the thread was given this notice once.
    pub async fn told_once(&self, notice: &str) -> Checked {
        let posted = self.posted().await?;
        let count = posted.as_array().into_iter().flatten().filter(|it| it["notice"] == notice).count();
        ensure(count == 1, format_args!("one `{notice}` notice"), format_args!("{count} in {posted}"))
    }
}
