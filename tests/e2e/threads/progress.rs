//! The three ways in which a platform is shown progress, and the session's state.

use std::time::Duration;

use axum::Json;
use serde_json::{Value, json};

use crate::harness::{Backend, Stage, assert_has, eventually, mention, on_every_backend, text};

on_every_backend!(
    the_first_activity_needs_no_daemon_and_the_state_follows_the_last,
    a_placeholder_is_edited_into_the_answer,
    a_platform_can_have_final_replies_only,
);

fn activity(kind: &str) -> Value {
    json!({"type": "activity", "kind": kind, "text": "cargo test"})
}

async fn the_first_activity_needs_no_daemon_and_the_state_follows_the_last(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.show_activities().await;
    stage.disconnect().await;
    let id = stage.tracker.wake(&mention("t")).await;
    stage.tracker.callback(json!({"type": "activity", "kind": "thought", "run": id})).await;
    assert_eq!(stage.hub.run(&id).await["session_state"], "pending");
    stage.tracker.change(json!({"actions": ["reply"], "watch": true})).await;

    let run = stage.laptop.connect().await.next_run().await;
    for (kind, state) in [
        ("elicitation", "awaiting_input"),
        ("error", "error"),
        ("response", "complete"),
        ("action", "active"),
    ] {
        stage.hub.act(&run, activity(kind)).await.expect(202);
        assert_eq!(stage.hub.run(&id).await["session_state"], state);
    }
    stage.tracker.change(json!({"actions": [], "watch": true})).await;
    stage.hub.drained().await;
    stage.hub.restart_later(Duration::from_mins(31)).await;
    assert_eq!(stage.hub.run(&id).await["session_state"], "stale");
}

async fn a_placeholder_is_edited_into_the_answer(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.tracker.change(json!({"progress": "placeholder", "actions": ["reply", "activity"]})).await;
    stage.tracker.answer_with(async |callback| Json(json!({"id": format!("c-{}", text(&callback["id"]))})));
    let run = stage.start_run("t").await;
    let placeholder = stage.tracker.callback(json!({"notice": "placeholder"})).await["id"].clone();
    let replaces = json!({"delivery": placeholder, "comment": format!("c-{}", text(&placeholder))});
    let edit = async || stage.hub.act(&run, activity("action")).await.expect(202).get("delivery").cloned();
    eventually("an activity that edits the placeholder", edit).await;
    stage.link.complete(&run, "Done.").await;
    stage.hub.drained().await;
    let expected = json!([
        {"notice": "placeholder", "replaces": null},
        {"type": "activity", "text": "cargo test", "replaces": replaces},
        {"type": "reply", "text": "Done.", "replaces": replaces},
    ]);
    assert_has(&stage.tracker.callbacks(json!({"thread": "t"})).into(), expected);

    let failed = stage.start_run("other").await;
    assert!(stage.link.finish(&failed, json!({"outcome": "failed"})).await);
    let replies = stage.replies("other").await;
    assert_has(
        &replies,
        json!([{"notice": "placeholder"}, {"notice": "failed", "replaces": {"delivery": replies[0]["id"]}}]),
    );
}

async fn a_platform_can_have_final_replies_only(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.tracker.change(json!({"progress": "final", "actions": ["reply", "status", "activity"]})).await;
    let run = stage.start_run("t").await;
    assert_eq!(run["actions"], json!(["reply", "status"]));
    assert_has(&stage.hub.act(&run, activity("action")).await.expect(202), json!({"delivery": null}));
    stage.link.complete(&run, "Done.").await;
    stage.hub.drained().await;
    assert_has(&stage.tracker.callbacks(json!({})).into(), json!([{"text": "Done."}]));
}
