//! What an agent can do with its run's token, and a daemon's activities.

use axum::http::Method;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Answer, Backend, Hub, Stage, assert_has, attempt_of, mention, on_every_backend, with};

on_every_backend!(
    a_token_acts_in_its_own_thread_until_its_run_ends,
    a_platform_gets_only_the_types_that_it_declared,
    an_idempotency_key_makes_one_callback,
    an_activity_is_tried_once_and_holds_up_no_reply,
    every_kind_of_activity_reaches_the_platform,
);

fn activity(run: &Value, kind: &str, text: &str) -> Value {
    with(attempt_of(run), json!({"type": "activity", "kind": kind, "text": text}))
}

async fn reply_under_key(hub: &Hub, run: &Value, key: &str) -> Answer {
    let request = hub.agent(run).request(Method::POST, "/v1/run/actions").header("idempotency-key", key);
    Answer::to(request.json(&json!({"type": "reply", "text": "Looking."}))).await
}

async fn a_token_acts_in_its_own_thread_until_its_run_ends(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let (run, other) = (stage.start_run("own").await, stage.start_run("other").await);
    let astray =
        json!({"type": "reply", "text": "Hi.", "thread": "other", "run": other["run"], "notice": "failed"});
    let accepted = stage.hub.act(&run, astray).await.expect(202);
    stage.link.complete(&run, "Hi.").await;

    assert_has(&stage.replies("own").await, json!([{"id": accepted["delivery"], "notice": null}]));
    assert_has(&stage.replies("other").await, json!([]));
    stage.hub.act(&run, json!({"type": "reply", "text": "More."})).await.problem(401, "unauthorized");
    stage.hub.agent(&run).get("/v1/run").await.problem(401, "unauthorized");
}

async fn a_platform_gets_only_the_types_that_it_declared(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let blog = stage.hub.platform("blog", json!({})).await;
    blog.wake(&mention("t")).await;
    let run = stage.link.next_run().await;
    assert_has(&run, json!({"actions": ["reply"]}));

    stage.hub.act(&run, json!({"type": "status", "value": "done"})).await.problem(403, "forbidden");
    let thought = json!({"type": "activity", "kind": "thought", "text": "Hm."});
    stage.hub.act(&run, thought).await.problem(403, "forbidden");
    stage.link.send(&activity(&run, "thought", "Hm.")).await;
    stage.link.complete(&run, "Done.").await;
    stage.hub.drained().await;
    assert_has(&blog.callbacks(json!({})).into(), json!([{"type": "reply"}]));
}

async fn an_idempotency_key_makes_one_callback(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let (run, other) = (stage.start_run("t").await, stage.start_run("other").await);
    let copies = join_all((0..8).map(|_| reply_under_key(&stage.hub, &run, "key"))).await;
    let copies: Vec<_> = copies.into_iter().map(|answer| answer.expect(202)).collect();
    assert_eq!(copies.iter().filter(|copy| copy["duplicate"] == false).count(), 1);
    let first = &copies[0]["delivery"];
    assert!(copies.iter().all(|copy| copy["delivery"] == *first));

    // The key outlives the delivery, and belongs to its run.
    stage.hub.drained().await;
    let late = reply_under_key(&stage.hub, &run, "key").await.expect(202);
    assert_has(&late, json!({"delivery": first, "duplicate": true}));
    assert_has(&reply_under_key(&stage.hub, &other, "key").await.expect(202), json!({"duplicate": false}));
    let second = reply_under_key(&stage.hub, &run, "another key").await.expect(202);
    assert_has(&stage.replies("t").await, json!([{"id": first}, {"id": second["delivery"]}]));
}

#[tokio::test]
async fn a_bad_action_is_refused_by_name() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    let run = stage.start_run("t").await;
    for (action, status, field) in [
        (json!({"type": "reply"}), 422, "text"),
        (json!({"type": "reply", "text": " "}), 422, "text"),
        (json!({"type": "reply", "text": "a\0b"}), 422, "text"),
        (json!({"type": "merge"}), 422, "type"),
        (json!({"type": "reply", "text": "a".repeat((256 << 10) + 1)}), 413, "text"),
        (json!({"type": "status", "value": "a".repeat(513)}), 413, "value"),
    ] {
        assert_has(&stage.hub.act(&run, action).await.expect(status), json!({"field": field}));
    }
    let long_key = reply_under_key(&stage.hub, &run, &"k".repeat(513)).await;
    assert!([400, 413, 422].contains(&long_key.status), "{long_key:?}");
    assert_has(&stage.replies("t").await, json!([]));
}

#[tokio::test]
async fn an_agent_in_a_loop_gets_429_and_can_still_finish() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    stage.tracker.hang();
    let run = stage.start_run("t").await;
    let act = || stage.hub.act(&run, json!({"type": "status", "value": "busy"}));
    for _ in 0..20 {
        join_all((0..50).map(|_| async { act().await.expect(202) })).await;
    }
    let refusal = act().await;
    assert!(refusal.headers.contains_key("retry-after"), "{refusal:?}");
    refusal.problem(429, "rate_limited");
    stage.link.complete(&run, "Done.").await;
}

async fn every_kind_of_activity_reaches_the_platform(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.show_activities().await;
    let run = stage.start_run("t").await;
    for kind in ["thought", "action", "elicitation", "response", "error"] {
        stage.link.send(&activity(&run, kind, "cargo test")).await;
        let callback =
            stage.tracker.callback(json!({"type": "activity", "kind": kind, "text": "cargo test"})).await;
        assert_has(&callback, json!({"thread": "t", "agent": "claude", "run": run["run"]}));
    }
    stage.hub.act(&run, json!({"type": "activity", "kind": "action", "text": "by token"})).await.expect(202);
    stage.tracker.callback(json!({"type": "activity", "text": "by token"})).await;
}

async fn an_activity_is_tried_once_and_holds_up_no_reply(backend: Backend) {
    let mut stage =
        Stage::on(Hub::builder(backend).config("courier.timeout_secs", "300").start().await).await;
    stage.show_activities().await;
    let run = stage.start_run("t").await;
    stage.tracker.answer_status(500);
    stage.link.send(&activity(&run, "thought", "refused")).await;
    stage.tracker.callback(json!({"text": "refused"})).await;
    // A reply's third try comes after the activity's second would have.
    stage.reply(&run, "Looking.").await;
    stage.tracker.wait_for_tries(json!({"text": "Looking."}), 2).await;

    stage.tracker.answer_with(|callback| async move {
        if callback["type"] == "activity" {
            std::future::pending::<()>().await;
        }
    });
    stage.link.send(&activity(&run, "thought", "unanswered")).await;
    stage.tracker.callback(json!({"text": "unanswered"})).await;
    stage.link.complete(&run, "Done.").await;
    stage.tracker.callback(json!({"text": "Done."})).await;
    assert_eq!(stage.tracker.tries(json!({"text": "refused"})).len(), 1);
}
