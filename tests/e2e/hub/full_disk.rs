//! When nothing can be written, nothing is acknowledged.

use serde_json::json;

use super::stage::Stage;
use crate::harness::{Backend, assert_has, eventually, finish_of, mention, on_every_backend};

on_every_backend!(a_full_disk_gives_503_and_the_hub_recovers_by_itself);

async fn a_full_disk_gives_503_and_the_hub_recovers_by_itself(backend: Backend) {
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
