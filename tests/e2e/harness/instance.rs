//! An instance as its owner sees it: a URL and a token, whatever serves it.

use serde_json::{Value, json};

use super::daemon::Daemon;
use super::http::{Answer, Client};
use super::pattern::{has, text};
use super::platform::Platform;
use super::wait::{eventually, until};

#[derive(Clone)]
pub struct Instance {
    anonymous: Client,
    owner_token: String,
}

impl Instance {
    pub fn new(anonymous: Client, owner_token: &str) -> Self {
        Self { anonymous, owner_token: owner_token.to_owned() }
    }

    pub fn url(&self) -> &str {
        self.anonymous.url()
    }

    pub fn owner_token(&self) -> &str {
        &self.owner_token
    }

    pub fn anonymous(&self) -> &Client {
        &self.anonymous
    }

    pub fn owner(&self) -> Client {
        self.anonymous.bearer(&self.owner_token)
    }

    /// The client of the agent that was given the `run` frame.
    pub fn agent(&self, run: &Value) -> Client {
        self.anonymous.bearer(text(&run["token"]))
    }

    /// Takes an action as that agent.
    pub async fn act(&self, run: &Value, action: Value) -> Answer {
        self.agent(run).post("/v1/run/actions", action).await
    }

    /// Connects a private platform that reaches `claude`, unless `changes` to its spec say otherwise.
    pub async fn platform(&self, name: &str, changes: Value) -> Platform {
        Platform::connect(self, name, changes).await
    }

    /// Registers a daemon, which is not connected yet.
    pub async fn daemon(&self, name: &str, agents: &[&str]) -> Daemon {
        let created = self.owner().put(&format!("/v1/daemons/{name}"), json!({"agents": agents})).await;
        let mut daemon = Daemon::new(self.url(), text(&created.expect(201)["token"]), agents);
        daemon.host.clone_from(&self.anonymous.host);
        daemon
    }

    pub async fn settings(&self, patch: Value) {
        self.owner().patch("/v1/settings", patch).await.expect(200);
    }

    pub async fn run(&self, id: &Value) -> Value {
        self.owner().get(&format!("/v1/runs/{}", text(id))).await.expect(200)
    }

    /// Waits for a run to be in `state`.
    pub async fn run_in_state(&self, id: &Value, state: &str) -> Value {
        eventually(&format!("{id} to be {state}"), async || {
            Some(self.run(id).await).filter(|run| run["state"] == state)
        })
        .await
    }

    /// The ledger's entries that match `pattern`, as far as they are sealed.
    pub async fn ledger(&self, pattern: Value) -> Vec<Value> {
        let mut entries = self.owner().list("/v1/ledger?limit=1000").await;
        entries.retain(|entry| has(entry, &pattern));
        entries
    }

    /// Waits for a ledger entry that matches `pattern`.
    pub async fn ledger_entry(&self, pattern: Value) -> Value {
        eventually(&format!("the ledger entry {pattern}"), async || self.ledger(pattern.clone()).await.pop())
            .await
    }

    /// Waits until the hub has noticed that a daemon came or went.
    pub async fn daemon_online(&self, name: &str, online: bool) {
        until(&format!("{name} to have online: {online}"), async || {
            self.owner().get(&format!("/v1/daemons/{name}")).await.expect(200)["online"] == online
        })
        .await;
    }

    /// Waits for the outbox to empty. After this, a callback that has not arrived was never committed.
    pub async fn drained(&self) {
        until("an empty outbox", async || self.owner().list("/v1/deliveries?state=pending").await.is_empty())
            .await;
    }
}
