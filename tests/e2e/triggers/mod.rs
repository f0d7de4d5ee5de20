//! Triggers, the rules that act on them, and what the ledger can tell and replay.

mod approvals;
mod cli;
mod loops;
mod replay;
mod router;
mod routing;
mod saving;
mod verify;
mod why;

use serde_json::{Value, json};

use crate::harness::{Backend, Instance, Platform, Stage, text, unique, with};

/// The usual stage, with the source `ci` and a second platform, `chat`.
struct Scene {
    stage: Stage,
    ci: Platform,
    chat: Platform,
}

impl Scene {
    async fn new(backend: Backend) -> Self {
        let stage = Stage::new(backend).await;
        let ci = stage
            .hub
            .platform("ci", json!({"agents": [], "actions": ["reply", "activity", "history"]}))
            .await;
        let chat = stage.hub.platform("chat", json!({"actions": ["reply", "webhook"]})).await;
        Self { stage, ci, chat }
    }

    async fn with_rules(backend: Backend, rules: Value) -> Self {
        let scene = Self::new(backend).await;
        scene.set_rules(rules).await;
        scene
    }

    async fn set_rules(&self, rules: Value) {
        self.stage.hub.owner().put("/v1/rules", json!({"rules": rules})).await.expect(200);
    }

    /// Sends a new trigger from `ci`, and returns its event's id.
    async fn send(&self, changes: Value) -> Value {
        self.ci.notify(&trigger(changes)).await["event"].clone()
    }

    /// The texts that rules have posted to `chat`, once the outbox is empty.
    async fn posts(&self) -> Vec<String> {
        self.stage.hub.drained().await;
        let posts = self.chat.callbacks(json!({"notice": "rule", "agent": "agenthub"}));
        posts.iter().map(|post| text(&post["text"]).to_owned()).collect()
    }

    async fn steps(&self, id: &Value) -> Vec<String> {
        self.stage.hub.drained().await;
        steps(&story(&self.stage.hub, id).await)
    }
}

fn trigger(changes: Value) -> Value {
    let plain = json!({"type": "trigger", "id": unique("t-"), "kind": "check.failed", "subject": "pr:42", "title": "Build 7"});
    with(plain, changes)
}

fn rule(name: &str, when: &str, action: Value) -> Value {
    json!({"name": name, "from": ["ci"], "when": when, "actions": [action]})
}

fn post(words: &str) -> Value {
    json!({"type": "post", "platform": "chat", "thread": "ops", "text": words})
}

fn investigate() -> Value {
    json!({"type": "run", "agent": "claude", "platform": "tracker", "prompt": "Find out why {{ title }} failed."})
}

/// The only story with that id.
async fn story(hub: &Instance, id: &Value) -> Value {
    let found = hub.owner().get(&format!("/v1/ledger/why?id={}", text(id))).await.expect(200);
    assert_eq!(found["stories"].as_array().unwrap().len(), 1, "{found}");
    found["stories"][0].clone()
}

/// Each as its kind, and its reason if it has one.
fn steps(story: &Value) -> Vec<String> {
    let step = |step: &Value| match step["reason"].as_str() {
        Some(reason) => format!("{} {reason}", text(&step["kind"])),
        None => text(&step["kind"]).to_owned(),
    };
    story["steps"].as_array().unwrap().iter().map(step).collect()
}
