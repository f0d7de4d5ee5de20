//! Moving an instance between hubs, and backing it up.

mod backup;
mod checks;
mod forged_pages;
mod interruptions;
mod moving;
mod old_url;
mod released;

use std::borrow::Borrow;

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::cli::shell::Shell;
use crate::harness::{Daemon, Finished, Instance, Sender, Stage, assert_has, mention, until};

const LISTS: [&str; 6] = ["platforms", "agents", "runs", "deliveries", "schedules", "approvals"];

/// A shell with both owner tokens.
fn between(from: &Instance, to: &Instance) -> Shell {
    Shell::new().with("AGENTHUB_FROM_TOKEN", from.owner_token()).with("AGENTHUB_TO_TOKEN", to.owner_token())
}

async fn migrate(from: &Instance, to: &Instance, options: &str) -> Finished {
    between(from, to).run(&format!("migrate --from {} --to {} {options}", from.url(), to.url())).await
}

async fn state_of(instance: &Instance) -> Value {
    instance.owner().get("/v1/transfer").await.expect(200)["state"].clone()
}

async fn assert_empty(instance: &Instance) {
    assert_eq!(state_of(instance).await, "live");
    for list in LISTS.iter().chain(&["daemons"]) {
        assert_eq!(instance.owner().list(&format!("/v1/{list}")).await, [] as [Value; 0], "{list}");
    }
}

/// What its owner sees of it, apart from the ledger and who is online.
async fn seen(instance: &Instance) -> Vec<Value> {
    let owner = instance.owner();
    let mut seen =
        vec![owner.get("/v1/settings").await.expect(200), owner.get("/v1/rules").await.expect(200)];
    for list in LISTS {
        let mut items = owner.list(&format!("/v1/{list}")).await;
        // A new hub tries each callback at once.
        for delivery in items.iter_mut().filter(|_| list == "deliveries") {
            (delivery["attempts"], delivery["next_attempt_at"]) = (Value::Null, Value::Null);
        }
        seen.push(items.into());
    }
    seen
}

async fn assert_ledger_intact(instance: &Instance) {
    assert_has(&instance.owner().get("/v1/ledger/verify").await.expect(200), json!({"faults": []}));
}

/// An instance with something in every table. Its platform is refusing callbacks.
struct Furnished<H> {
    stage: Stage<H>,
    /// It was answered, in the thread `done`, whose session has the handle `kept`.
    answered: Value,
    running: Value,
    waiting: Value,
}

impl<H: Borrow<Instance>> Furnished<H> {
    async fn on(hub: H) -> Self {
        let mut stage = Stage::on(hub).await;
        let (hub, answered) = (stage.hub.borrow().clone(), mention("done"));
        let run = stage.offer(&answered).await;
        assert!(stage.link.finish(&run, json!({"text": "Done.", "resume": "kept"})).await);
        hub.drained().await;

        let running = stage.start_run("busy").await;
        let waiting = stage.tracker.wake(&mention("busy")).await;
        stage.tracker.answer_with(|_| async { (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]) });
        stage.reply(&running, "Undelivered.").await;
        until("a failed try", async || hub.owner().list("/v1/deliveries").await[0]["last_error"].is_string())
            .await;

        let schedule = json!({"platform": "tracker", "thread": "leap", "agent": "claude", "cron": "0 0 29 2 *", "text": "Hi."});
        hub.owner().put("/v1/schedules/leap", schedule).await.expect(201);
        hub.settings(json!({"retain_text_days": 30})).await;
        let post = json!({"type": "post", "platform": "tracker", "thread": "news", "text": "{{ title }}", "approval": {}});
        let rules = json!({"rules": [{"name": "news", "from": ["tracker"], "actions": [post]}]});
        hub.owner().put("/v1/rules", rules).await.expect(200);
        stage.tracker.notify(&json!({"type": "trigger", "kind": "release", "title": "Version 2"})).await;
        Self { stage, answered, running, waiting }
    }
}

impl<H> Stage<H> {
    /// The platform, with only its URL changed.
    fn tracker_at(&self, instance: &Instance) -> Sender {
        Sender::new(instance.anonymous(), &self.tracker.sender().secret)
    }

    fn laptop_at(&self, instance: &Instance) -> Daemon {
        Daemon::new(instance.url(), &self.laptop.token, &["claude"])
    }
}
