//! Suspending an instance stops everything and loses nothing.

use std::sync::Arc;

use axum::http::StatusCode;
use serde_json::json;
use tokio::sync::Semaphore;

use super::trigger;
use crate::harness::{Cluster, Stage, assert_has, mention, until};

#[tokio::test]
async fn a_waiting_run_and_a_held_callback_go_on_after_resume() {
    let cluster = Cluster::builder().count("hub", 2).start().await;
    let mut alice = Stage::on(cluster.instance("alice").await).await;
    let mut bob = Stage::on(cluster.instance("bob").await).await;
    let answers = Arc::new(Semaphore::new(0));
    let gate = answers.clone();
    alice.tracker.answer_with(move |_| {
        let gate = gate.clone();
        async move { gate.acquire().await.map(|_| StatusCode::NO_CONTENT).unwrap() }
    });
    let running = alice.start_run("t").await;
    let waiting = alice.tracker.wake(&mention("t")).await;
    alice.reply(&running, "On its way.").await;
    alice.reply(&running, "Held.").await;
    alice.tracker.callback(json!({"text": "On its way."})).await;

    assert_has(&trigger(&cluster, "alice", "suspend").await, json!({"state": "suspended"}));
    alice.tracker.send(&mention("refused")).await.problem(403, "suspended");
    alice.hub.owner().get("/v1/runs").await.problem(403, "suspended");
    alice.hub.owner().put("/v1/agents/codex", json!({})).await.problem(403, "suspended");
    alice.hub.act(&running, json!({"type": "reply", "text": "No."})).await.problem(403, "suspended");
    alice.hub.anonymous().bearer(bob.hub.owner_token()).get("/v1/runs").await.problem(401, "unauthorized");
    assert_eq!(alice.link.closed().await.code, 1013);
    assert_eq!(alice.laptop.refusal().await, 403);

    answers.add_permits(1);
    until("the first callback's report", async || {
        cluster.sql("SELECT count(*) FROM deliveries").await.trim() == "1"
    })
    .await;
    bob.cycle("t", "Unaffected.").await;
    bob.hub.drained().await;
    assert!(alice.tracker.tries(json!({"text": "Held."})).is_empty());

    assert_has(&trigger(&cluster, "alice", "resume").await, json!({"state": "active"}));
    alice.tracker.callback(json!({"text": "Held."})).await;
    let mut link = alice.laptop.connect_holding(&[&running]).await;
    link.complete(&running, "Done.").await;
    assert_has(&link.next_run().await, json!({"run": waiting, "attempt": 1}));
    assert_has(
        &alice.replies("t").await,
        json!([{"text": "On its way."}, {"text": "Held."}, {"text": "Done."}]),
    );
    assert_eq!(alice.hub.owner().list("/v1/runs").await.len(), 2);
}
