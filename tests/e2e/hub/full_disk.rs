//! When nothing can be written, nothing is acknowledged.

use serde_json::json;

use crate::harness::{
    Backend, Stage, assert_has, attempt_of, comment, eventually, finish_of, mention, on_every_backend, until,
    within,
};

on_every_backend!(a_full_disk_gives_503_and_keeps_nothing_of_what_it_refused, work_goes_on_without_a_restart);

async fn a_full_disk_gives_503_and_keeps_nothing_of_what_it_refused(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("before").await;
    stage.hub.set_disk_full(true).await;

    let event = mention("during");
    for _ in 0..3 {
        stage.tracker.send(&event).await.problem(503, "unavailable");
    }
    stage.hub.act(&run, json!({"type": "reply", "text": "Refused."})).await.problem(503, "unavailable");
    stage.hub.owner().put("/v1/agents/codex", json!({})).await.problem(503, "unavailable");
    stage.link.send(&finish_of(&run, json!({"text": "Kept by the daemon."}))).await;
    stage.tracker.send(&event).await.problem(503, "unavailable");

    stage.hub.set_disk_full(false).await;
    let accepted = eventually("a 202", async || {
        Some(stage.tracker.send(&event).await).filter(|answer| answer.status != 503)
    });
    assert_has(&accepted.await.expect(202), json!({"duplicate": false, "wakes": [{"outcome": "queued"}]}));

    // Whatever memory kept of the failed writes is gone now, and the disk alone must tell the story.
    stage.hub.crash_and_restart().await;
    let mut link = stage.laptop.connect_holding(&[&run]).await;
    link.complete(&run, "Kept by the daemon.").await;
    assert_has(&link.next_run().await, json!({"messages": [{"id": event["id"]}]}));
    assert_has(&stage.replies("before").await, json!([{"text": "Kept by the daemon."}]));
}

async fn work_goes_on_without_a_restart(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let (open_gate, gate) = tokio::sync::watch::channel(false);
    stage.tracker.answer_with(move |_| {
        let mut gate = gate.clone();
        async move { drop(gate.wait_for(|open| *open).await) }
    });
    let run = stage.start_run("t").await;
    stage.reply(&run, "Under way.").await;
    stage.reply(&run, "Behind it.").await;
    stage.tracker.callback(json!({})).await;

    // Neither the delivery nor the new connection can be recorded.
    stage.hub.set_disk_full(true).await;
    open_gate.send(true).unwrap();
    // Postgres's connections were ended too, and the first lookup may meet one of those.
    let mut link = eventually("a socket", async || stage.laptop.open().await.ok()).await;
    link.send(&stage.laptop.hello(json!({"running": [attempt_of(&run)]}))).await;
    for _ in 0..3 {
        stage.tracker.send(&mention("t")).await.expect(503);
    }
    stage.hub.set_disk_full(false).await;

    // The daemon must be welcomed or told to come back, and not left waiting.
    match within("an answer to `hello`", link.receive()).await {
        Ok(frame) => assert_has(&frame, json!({"type": "welcome"})),
        Err(closed) => assert!(closed.code < 4000, "{closed:?}"),
    }
    until("a 202", async || stage.tracker.send(&comment("t", "no mention")).await.status == 202).await;
    stage.link = stage.laptop.connect_holding(&[&run]).await;
    stage.link.complete(&run, "Done.").await;
    assert_has(
        &stage.replies("t").await,
        json!([{"text": "Under way."}, {"text": "Behind it."}, {"text": "Done."}]),
    );
}

#[tokio::test]
async fn a_result_that_could_not_be_written_is_not_acknowledged() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    let run = stage.start_run("t").await;
    stage.hub.set_disk_full(true).await;
    stage.link.send(&finish_of(&run, json!({"text": "Done."}))).await;
    for _ in 0..3 {
        stage.tracker.send(&mention("t")).await.expect(503);
    }
    // Either answer would make the daemon throw its result away.
    stage.hub.kill();
    let frame = stage.link.receive().await;
    assert!(frame.is_err(), "{frame:?}");
}
