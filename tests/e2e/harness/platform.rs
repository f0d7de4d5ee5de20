//! A platform that signs events and records callbacks, both with the official Standard Webhooks library.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use reqwest::RequestBuilder;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use standardwebhooks::Webhook;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::http::{Answer, Client};
use super::instance::Instance;
use super::pattern::{has, text, with};
use super::unique;
use super::wait::eventually;

pub fn admin() -> Value {
    json!({"id": "u1", "name": "alice", "role": "Admin"})
}

pub fn bob() -> Value {
    json!({"id": "u7", "name": "bob", "role": "member"})
}

/// A comment with a new id, by Bob, a member.
pub fn comment(thread: &str, text: &str) -> Value {
    comment_by(bob(), thread, text)
}

pub fn comment_by(author: Value, thread: &str, text: &str) -> Value {
    json!({"type": "comment", "id": unique("c-"), "thread": thread, "author": author, "text": text})
}

/// A comment that wakes `claude`.
pub fn mention(thread: &str) -> Value {
    comment(thread, "@claude the refund is wrong")
}

/// The half of a platform that sends events.
#[derive(Clone)]
pub struct Sender {
    client: Client,
    pub secret: String,
}

impl Sender {
    pub fn new(client: &Client, secret: &str) -> Self {
        Self { client: client.clone(), secret: secret.to_owned() }
    }

    /// The headers of an event, signed as if the time were `skew_secs` later.
    pub fn headers(&self, webhook_id: &str, skew_secs: i64, body: &str) -> HeaderMap {
        let timestamp = jiff::Timestamp::now().as_second() + skew_secs;
        let signature = Webhook::new(&self.secret).unwrap().sign(webhook_id, timestamp, body.as_bytes());
        [
            ("content-type", "application/json"),
            ("webhook-id", webhook_id),
            ("webhook-timestamp", &timestamp.to_string()),
            ("webhook-signature", &signature.unwrap()),
            ("agenthub-key", &hex::encode(digest(&SHA256, self.secret.as_bytes()))[..16]),
        ]
        .into_iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect()
    }

    pub fn request(&self, headers: HeaderMap, body: &str) -> RequestBuilder {
        self.client.request(Method::POST, "/v1/events").headers(headers).body(body.to_owned())
    }

    pub fn signed(&self, body: &str) -> RequestBuilder {
        self.request(self.headers(&unique("msg_"), 0, body), body)
    }

    pub async fn send(&self, event: &Value) -> Answer {
        Answer::to(self.signed(&event.to_string())).await
    }
}

/// One try of one callback.
#[derive(Debug, Clone)]
pub struct Received {
    pub at: Instant,
    pub path: String,
    pub headers: HeaderMap,
    pub raw: Bytes,
    pub body: Value,
}

impl Received {
    pub fn is_signed_by(&self, secret: &str) -> bool {
        Webhook::new(secret).unwrap().verify(&self.raw, &self.headers).is_ok()
    }
}

type Script = Arc<dyn Fn(Value) -> BoxFuture<'static, Response> + Send + Sync>;

#[derive(Default)]
struct Inbox {
    secret: String,
    script: Option<Script>,
    takes_any_body: bool,
    tries: Vec<Received>,
    /// Callbacks that broke the protocol. Any one of them fails the test.
    invalid: Vec<Received>,
}

pub struct Platform {
    sender: Sender,
    owner: Client,
    path: String,
    spec: Value,
    inbox: Arc<Mutex<Inbox>>,
    server: JoinHandle<()>,
}

impl Platform {
    pub(super) async fn connect(hub: &Instance, name: &str, changes: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let callback = format!("http://{}/callback", listener.local_addr().unwrap());
        let spec =
            with(json!({"callback": callback, "visibility": "private", "agents": ["claude"]}), changes);
        let path = format!("/v1/platforms/{name}");
        let created = hub.owner().put(&path, spec.clone()).await.expect(201);
        let sender = Sender::new(hub.anonymous(), text(&created["secret"]));
        let inbox = Arc::new(Mutex::new(Inbox { secret: sender.secret.clone(), ..Inbox::default() }));
        let app = axum::Router::new().fallback(receive).with_state(Arc::clone(&inbox));
        let server = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { sender, owner: hub.owner(), path, spec, inbox, server }
    }

    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    pub fn callback_url(&self) -> &str {
        text(&self.spec["callback"])
    }

    /// Replaces the platform's spec with the first one, changed.
    pub async fn change(&self, changes: Value) -> Value {
        self.owner.put(&self.path, with(self.spec.clone(), changes)).await.expect(200)
    }

    /// Drops it, but holds its port until the test ends. A platform that took the port over would get its callbacks.
    pub fn retire(mut self) {
        self.server = tokio::spawn(async {});
    }

    /// Signs and verifies with another secret from now on.
    pub fn use_secret(&mut self, secret: &str) {
        self.sender.secret = secret.to_owned();
        self.inbox.lock().unwrap().secret = secret.to_owned();
    }

    /// Scripts the answers to callbacks. The default is 204.
    pub fn answer_with<F>(&self, script: impl Fn(Value) -> F + Send + Sync + 'static)
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let script = move |callback| script(callback).map(IntoResponse::into_response).boxed();
        self.inbox.lock().unwrap().script = Some(Arc::new(script));
    }

    /// For a webhook with a body of its own.
    pub fn expect_bodies_without_ids(&self) {
        self.inbox.lock().unwrap().takes_any_body = true;
    }

    pub fn answer_status(&self, status: u16) {
        self.answer_with(move |_| async move { StatusCode::from_u16(status).unwrap() });
    }

    /// Takes callbacks and never answers them.
    pub fn hang(&self) {
        self.answer_with(|_| std::future::pending::<()>());
    }

    pub async fn send(&self, event: &Value) -> Answer {
        self.sender.send(event).await
    }

    /// Sends an event that must be accepted, and returns the answer.
    pub async fn notify(&self, event: &Value) -> Value {
        self.send(event).await.expect(202)
    }

    /// Sends an event that must queue exactly one run, and returns the run's id.
    pub async fn wake(&self, event: &Value) -> Value {
        let accepted = self.notify(event).await;
        assert!(has(&accepted, &json!({"wakes": [{"outcome": "queued"}]})), "not queued: {accepted}");
        accepted["wakes"][0]["run"].clone()
    }

    /// Every try so far whose body matches `pattern`, in order of arrival.
    pub fn tries(&self, pattern: Value) -> Vec<Received> {
        let (mut tries, invalid) = {
            let inbox = self.inbox.lock().unwrap();
            (inbox.tries.clone(), inbox.invalid.clone())
        };
        assert!(invalid.is_empty(), "badly signed or labelled callbacks: {invalid:#?}");
        tries.retain(|received| has(&received.body, &pattern));
        tries
    }

    /// The callbacks so far that match `pattern`, each id once, as a platform would store them.
    pub fn callbacks(&self, pattern: Value) -> Vec<Value> {
        let mut seen = std::collections::HashSet::new();
        let bodies = self.tries(pattern).into_iter().map(|received| received.body);
        bodies.filter(|body| seen.insert(body["id"].to_string())).collect()
    }

    /// Waits for the first callback that matches `pattern`.
    pub async fn callback(&self, pattern: Value) -> Value {
        self.wait_for_tries(pattern, 1).await.swap_remove(0).body
    }

    /// Waits for at least `count` tries that match `pattern`.
    pub async fn wait_for_tries(&self, pattern: Value, count: usize) -> Vec<Received> {
        eventually(&format!("{count} of the callback {pattern}"), async || {
            Some(self.tries(pattern.clone())).filter(|tries| tries.len() >= count)
        })
        .await
    }
}

impl Drop for Platform {
    fn drop(&mut self) {
        self.server.abort();
        let panicking = std::thread::panicking();
        let inbox = self.inbox.lock().unwrap();
        if panicking {
            eprintln!("──── callbacks to {}", self.path);
            inbox.tries.iter().for_each(|received| eprintln!("{:.400}", received.body.to_string()));
        }
        assert!(panicking || inbox.invalid.is_empty(), "badly signed or labelled: {:#?}", inbox.invalid);
    }
}

async fn receive(
    State(inbox): State<Arc<Mutex<Inbox>>>,
    uri: Uri,
    headers: HeaderMap,
    raw: Bytes,
) -> Response {
    let body: Value = serde_json::from_slice(&raw).unwrap_or_default();
    let received =
        Received { at: Instant::now(), path: uri.path().to_owned(), headers, raw, body: body.clone() };
    let script = {
        let mut inbox = inbox.lock().unwrap();
        if !received.is_signed_by(&inbox.secret)
            || (body["id"] != received.headers["webhook-id"].to_str().unwrap() && !inbox.takes_any_body)
        {
            inbox.invalid.push(received);
            return StatusCode::UNAUTHORIZED.into_response();
        }
        inbox.tries.push(received);
        inbox.script.clone()
    };
    match script {
        Some(script) => script(body).await,
        None => StatusCode::NO_CONTENT.into_response(),
    }
}
