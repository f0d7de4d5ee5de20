//! Past events under other rules and policies, and how long their text is kept for that.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Scene, post, rule};
use crate::harness::{
    Answer, Backend, assert_has, comment, comment_by, mention, on_every_backend, text, until, with,
};

on_every_backend!(a_replay_changes_nothing_and_says_where_it_lacks_text, chosen_events_are_run_again);

impl Scene {
    pub async fn replay(&self, request: Value) -> Value {
        self.stage.hub.owner().post("/v1/ledger/replay", request).await.expect(200)["items"].clone()
    }

    async fn rerun(&self, event: &Value, options: Value) -> Answer {
        self.stage.hub.owner().post(&format!("/v1/ledger/replay/{}", text(event)), options).await
    }

    async fn kept(&self) -> String {
        self.stage.hub.sql("SELECT count(*) FROM kept_events").await
    }
}

fn by_guest() -> Value {
    comment_by(json!({"id": "eve", "role": "guest"}), "t", "@claude hi")
}

async fn a_replay_changes_nothing_and_says_where_it_lacks_text(backend: Backend) {
    let mut scene =
        Scene::with_rules(backend, json!([rule("tell", "kind == 'release'", post("Out."))])).await;
    scene.stage.tracker.notify(&by_guest()).await;
    scene.stage.tracker.notify(&comment("t", "hello")).await;
    scene.stage.command(&comment("t", "@claude /status")).await;
    scene.send(json!({"kind": "release"})).await;
    let failed = scene.send(json!({})).await;
    scene.stage.hub.settings(json!({"retain_text_days": 1})).await;
    scene.send(json!({})).await;
    scene.stage.hub.drained().await;
    let before = scene.stage.hub.ledger(json!({})).await;

    let today = scene.replay(json!({})).await;
    assert_eq!(today.as_array().unwrap().iter().map(|it| &it["changed"]).collect::<Vec<_>>(), [false; 5]);
    let tracker = json!({"callback": "http://a.test", "visibility": "private", "agents": ["claude"], "roles": {"Guest": "read"}});
    let rules =
        json!([rule("build", "kind == 'check.failed' && title.startsWith('Build')", post("Failed."))]);
    let proposal = json!({"rules": rules, "platforms": {"tracker": tracker}});
    let nothing = json!(["nothing: no rule matches"]);
    let expected = json!([
        {"was": nothing, "would": ["build: post to chat/ops"], "changed": true, "text_kept": true},
        {"was": nothing, "would": null, "changed": false, "text_kept": false, "event": {"event": failed}},
        {"was": ["tell: post to chat/ops"], "would": nothing, "changed": true, "text_kept": false},
        {"was": ["nothing: no_mention"], "would": null},
        {"was": ["refuse to wake claude: not_allowed"], "would": ["wake claude with read access"], "changed": true},
    ]);
    let whole = scene.replay(proposal.clone()).await;
    assert_has(&whole, expected);
    let (mut paged, mut cursor) = (Vec::new(), Value::Null);
    while paged.is_empty() || !cursor.is_null() {
        let request = with(proposal.clone(), json!({"limit": 2, "cursor": cursor}));
        let page = scene.stage.hub.owner().post("/v1/ledger/replay", request).await.expect(200);
        paged.extend(page["items"].as_array().unwrap().clone());
        cursor = page["next"].clone();
    }
    assert_eq!(Value::from(paged), whole);

    let faulty = json!({"rules": [rule("bad", "titel", post("a"))]});
    scene.stage.hub.owner().post("/v1/ledger/replay", faulty).await.invalid("rules[0].when");
    assert!(
        text(&scene.rerun(&failed, json!({})).await.problem(409, "conflict")["detail"])
            .contains("retain_text_days")
    );
    assert_eq!(scene.stage.hub.ledger(json!({})).await, before);
    scene.stage.link.assert_no_offer().await;
}

async fn chosen_events_are_run_again(backend: Backend) {
    let first = with(rule("log", "true", post("Logged.")), json!({"continue": true}));
    let rules = |when| json!([first, rule("page", when, post("Paged: {{ text }}"))]);
    let mut scene = Scene::with_rules(backend, rules("data.severty > 2")).await;
    // Kept because a rule failed on it, with no retention asked for.
    let event = scene.send(json!({"text": "Disk full", "data": {"severity": 3}})).await;
    scene.set_rules(rules("data.severity > 2")).await;
    let steps = json!(["log: already done: post to chat/ops", "page: post to chat/ops"]);
    assert_eq!(scene.rerun(&event, json!({})).await.expect(200)["steps"], steps);
    scene.rerun(&event, json!({})).await.expect(200);
    assert_eq!(scene.posts().await, ["Logged.", "Paged: Disk full"]);
    scene.rerun(&event, json!({"again": true})).await.expect(200);
    assert_eq!(scene.posts().await.len(), 4);

    scene.stage.hub.settings(json!({"retain_text_days": 1})).await;
    let refused = with(by_guest(), json!({"text": "@claude /stop\n\n@claude hi"}));
    let event = scene.stage.tracker.notify(&refused).await["event"].clone();
    scene.stage.tracker.change(json!({"roles": {"guest": "read"}})).await;
    assert_eq!(
        scene.rerun(&event, json!({})).await.expect(200)["steps"],
        json!(["wake claude with read access"])
    );
    let run = scene.stage.link.next_run().await;
    assert_has(&run, json!({"access": "read", "messages": [{"id": refused["id"], "text": refused["text"]}]}));
    let told = scene.steps(&refused["id"]).await;
    assert_eq!(told[2..], ["event.replayed", "wake.queued", "run.started"]);
}

#[tokio::test]
async fn text_is_kept_only_as_long_as_asked_or_needed() {
    let mut scene = Scene::with_rules(Backend::Sqlite, super::router::triage(post("now"))).await;
    scene.stage.cycle("t", "Done.").await;
    scene.send(json!({})).await;
    assert_eq!(scene.kept().await, "1");
    let run = scene.stage.link.next_run().await;
    scene.stage.link.complete(&run, "later").await;
    assert_eq!(scene.kept().await, "0");

    scene.stage.hub.settings(json!({"retain_text_days": 30})).await;
    let (deleted, edited) = (mention("u"), by_guest());
    for event in [&deleted, &edited] {
        scene.stage.tracker.notify(event).await;
    }
    scene.stage.tracker.notify(&with(deleted, json!({"type": "comment_deleted"}))).await;
    scene
        .stage
        .tracker
        .notify(&with(edited.clone(), json!({"type": "comment_edited", "text": "never mind"})))
        .await;
    assert_eq!(scene.kept().await, "1");
    assert_has(&scene.replay(json!({"id": edited["id"]})).await, json!([{"would": ["nothing: no_mention"]}]));

    scene.set_rules(json!([rule("broken", "data.x", post("a"))])).await;
    scene.send(json!({})).await;
    scene.stage.hub.drained().await;
    scene.stage.tracker.change(json!({"actions": []})).await;
    scene.stage.hub.settings(json!({"retain_text_days": 0})).await;
    until("all but the failed trigger to go", async || scene.kept().await == "1").await;
    scene.stage.hub.restart_later(Duration::from_hours(8 * 24)).await;
    until("the failed trigger to go", async || scene.kept().await == "0").await;
}
