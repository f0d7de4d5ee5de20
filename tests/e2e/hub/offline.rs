//! A closed laptop loses nothing, and the thread is told once.

use serde_json::json;

use crate::harness::{
    Backend, Hub, Stage, assert_has, attempt_of, comment, mention, on_every_backend, unique,
};

on_every_backend!(a_thread_is_told_once_an_outage, a_blip_a_restart_or_a_busy_daemon_is_not_an_outage);

/// Waits until a notice that was due by now would have come, by waiting for one that is due later.
async fn outwait_notices(hub: &Hub) {
    let clock = hub.platform(&unique("clock"), json!({"agents": ["absent"]})).await;
    clock.wake(&comment("t", "@absent")).await;
    clock.callback(json!({"notice": "offline"})).await;
    hub.drained().await;
}

async fn a_thread_is_told_once_an_outage(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.hub.settings(json!({"offline_notice_secs": 1})).await;
    let working = stage.start_run("working").await;
    stage.disconnect().await;
    let waiting = stage.tracker.wake(&mention("waiting")).await;
    stage.tracker.wait_for_tries(json!({"notice": "offline"}), 2).await;

    stage.tracker.notify(&mention("working")).await;
    stage.tracker.notify(&mention("waiting")).await;
    outwait_notices(&stage.hub).await;
    assert_has(&stage.replies("working").await, json!([{"notice": "offline", "run": working["run"]}]));
    assert_has(&stage.replies("waiting").await, json!([{"notice": "offline", "run": waiting}]));

    stage.link = stage.laptop.connect_holding(&[&working]).await;
    let run = stage.link.next_run().await;
    assert_has(&run, json!({"run": waiting, "messages": [{}, {}]}));
    stage.link.complete(&run, "Back.").await;

    // The next outage is news to a new run only, so that a flapping link cannot fill a thread.
    stage.disconnect().await;
    stage.tracker.wake(&mention("waiting")).await;
    stage.tracker.wait_for_tries(json!({"notice": "offline", "thread": "waiting"}), 2).await;
    outwait_notices(&stage.hub).await;
    let told = json!([{"notice": "offline"}, {"text": "Back."}, {"notice": "offline"}]);
    assert_has(&stage.replies("waiting").await, told);
    assert_has(&stage.replies("working").await, json!([{"notice": "offline"}]));
}

async fn a_blip_a_restart_or_a_busy_daemon_is_not_an_outage(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.hub.settings(json!({"offline_notice_secs": 4})).await;
    stage.link = stage.laptop.connect_with(json!({"slots": 1})).await;
    let working = stage.start_run("working").await;
    stage.tracker.wake(&mention("waiting for the slot")).await;
    let hello = json!({"slots": 1, "running": [attempt_of(&working)]});

    stage.disconnect().await;
    stage.link = stage.laptop.connect_with(hello.clone()).await;
    outwait_notices(&stage.hub).await;

    // The runs are older than the delay by now, but the outage is not.
    stage.hub.crash_and_restart().await;
    stage.link = stage.laptop.connect_with(hello).await;
    outwait_notices(&stage.hub).await;
    assert_has(&stage.tracker.callbacks(json!({})).into(), json!([]));
}
