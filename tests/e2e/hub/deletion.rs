//! Deleting a party ends its work, and leaves nothing for a namesake.

use serde_json::json;

use crate::harness::{Backend, Stage, assert_has, mention, on_every_backend, until};

on_every_backend!(
    deleting_a_daemon_fails_its_runs_and_frees_its_sessions,
    deleting_a_platform_stops_its_runs_and_callbacks,
    deleting_an_agent_ends_its_runs,
);

async fn deleting_a_daemon_fails_its_runs_and_frees_its_sessions(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let first = stage.start_run("t").await;
    assert!(stage.link.finish(&first, json!({"text": "One.", "resume": "on the laptop"})).await);
    let held = stage.start_run("t").await;
    let waiting = stage.tracker.wake(&mention("t")).await;
    let mut server = stage.hub.daemon("server", &["claude"]).await.connect().await;

    stage.hub.owner().delete("/v1/daemons/laptop").await.expect(204);
    assert_eq!(stage.link.closed().await.code, 4003);
    assert_eq!(stage.laptop.refusal().await, 401);
    stage.hub.agent(&held).get("/v1/run").await.problem(401, "unauthorized");
    assert_has(&stage.hub.run(&held["run"]).await, json!({"state": "failed"}));
    assert_has(
        &stage.replies("t").await,
        json!([{"text": "One."}, {"notice": "failed", "run": held["run"]}]),
    );
    assert_has(&server.next_run().await, json!({"run": waiting, "session": {"resume": null}}));

    stage.hub.daemon("laptop", &["claude"]).await;
    assert_eq!(stage.laptop.refusal().await, 401);
}

async fn deleting_a_platform_stops_its_runs_and_callbacks(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.tracker.answer_status(503);
    let first = stage.start_run("t").await;
    assert!(stage.link.finish(&first, json!({"text": "Undelivered.", "resume": "private history"})).await);
    let held = stage.start_run("t").await;

    stage.hub.owner().delete("/v1/platforms/tracker").await.expect(204);
    stage.link.frame(json!({"type": "cancel", "run": held["run"]})).await;
    stage.hub.act(&held, json!({"type": "reply", "text": "Hi."})).await.problem(401, "unauthorized");
    stage.link.finish(&held, json!({"outcome": "cancelled"})).await;
    until("its callbacks to be erased", async || stage.hub.owner().list("/v1/deliveries").await.is_empty())
        .await;

    let namesake = stage.hub.platform("tracker", json!({})).await;
    stage.tracker.send(&mention("t")).await.expect(401);
    namesake.wake(&mention("t")).await;
    let run = stage.link.next_run().await;
    assert_has(&run["session"], json!({"resume": null}));
    stage.link.complete(&run, "New.").await;
    stage.hub.drained().await;
    assert_has(&namesake.callbacks(json!({})).into(), json!([{"text": "New."}]));
}

async fn deleting_an_agent_ends_its_runs(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let held = stage.start_run("t").await;
    let waiting = stage.tracker.wake(&mention("t")).await;

    stage.hub.owner().delete("/v1/agents/claude").await.expect(204);
    stage.hub.run_in_state(&waiting, "cancelled").await;
    stage.link.frame(json!({"type": "cancel", "run": held["run"]})).await;
    assert_has(&stage.replies("t").await, json!([{"notice": "cancelled"}, {"notice": "cancelled"}]));
    assert_has(&stage.tracker.notify(&mention("t")).await, json!({"wakes": []}));
}
