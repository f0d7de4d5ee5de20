//! Everything carries over, and nothing is lost or done twice on the way.

use std::sync::Arc;

use axum::http::StatusCode;
use serde_json::json;
use tokio::sync::Semaphore;

use super::{Furnished, assert_ledger_intact, migrate, seen, state_of};
use crate::harness::{
    Backend, Excused, Hub, Stage, Traffic, assert_has, comment, eventually, mention, on_every_backend, text,
    until,
};

on_every_backend!(the_url_is_all_that_a_platform_or_a_daemon_changes);

async fn the_url_is_all_that_a_platform_or_a_daemon_changes(backend: Backend) {
    let other = if backend == Backend::Sqlite { Backend::Cluster } else { Backend::Sqlite };
    let (old, new) = tokio::join!(Hub::start(backend), Hub::start(other));
    let Furnished { mut stage, answered, running, waiting } = Furnished::on(old).await;
    let (before, ledger) = (seen(&stage.hub).await, stage.hub.ledger(json!({})).await);

    migrate(&stage.hub, &new, "").await.success();
    stage.hub.owner().get("/v1/runs").await.problem(410, "moved");
    stage.hub.kill();
    assert_eq!(seen(&new).await, before);
    assert_eq!(new.ledger(json!({})).await[..ledger.len()], ledger);
    assert_ledger_intact(&new).await;
    let old_owner = new.anonymous().bearer(stage.hub.owner_token());

    let (tracker, mut link) =
        (stage.tracker_at(&new), stage.laptop_at(&new).connect_holding(&[&running]).await);
    assert_has(&tracker.send(&answered).await.expect(202), json!({"duplicate": true}));
    tracker.send(&mention("done")).await.expect(202);
    assert_has(&link.next_run().await, json!({"thread": "done", "session": {"resume": "kept"}}));

    new.act(&running, json!({"type": "reply", "text": "Still at it."})).await.expect(202);
    link.complete(&running, "Finished.").await;
    let next = link.next_run().await;
    assert_has(
        &next,
        json!({"run": waiting, "attempt": 1, "messages": [{"text": "@claude the refund is wrong"}]}),
    );
    let undelivered = eventually("a second failed try", async || {
        old_owner.list("/v1/deliveries").await.into_iter().find(|it| it["attempts"] == 2)
    })
    .await;
    stage.tracker.answer_status(204);
    old_owner.trigger(&format!("/v1/deliveries/{}/resend", text(&undelivered["id"]))).await.expect(200);
    let approval = old_owner.list("/v1/approvals").await.remove(0);
    old_owner.trigger(&format!("/v1/approvals/{}/approve", text(&approval["code"]))).await.expect(204);
    new.drained().await;
    assert_has(
        &stage.tracker.callbacks(json!({"thread": "busy"})).into(),
        json!([{"text": "Undelivered."}, {"text": "Still at it."}, {"text": "Finished."}]),
    );
    stage.tracker.callback(json!({"thread": "news", "text": "Version 2"})).await;
}

#[tokio::test]
async fn from_a_cluster_to_sqlite_and_back_under_traffic_with_a_run_in_progress() {
    let (hosted, own) = tokio::join!(Hub::start(Backend::Cluster), Hub::start(Backend::Sqlite));
    let traffic = Traffic::prepare(&hosted, Excused::Unavailable).await;
    let (wiki, desktop) = (
        hosted.platform("wiki", json!({"agents": ["codex"]})).await,
        hosted.daemon("desktop", &["codex"]).await,
    );
    let mut link = desktop.connect().await;
    wiki.wake(&comment("long", "@codex take your time")).await;
    let long = link.next_run().await;

    traffic
        .during(async {
            traffic.more_replies(20).await;
            for (from, to) in [(&hosted, &own), (&own, &hosted)] {
                migrate(from, to, "").await.success();
                assert_eq!((state_of(from).await, state_of(to).await), (json!("moved"), json!("live")));
                link.closed().await;
                link = desktop.connect_holding(&[&long]).await;
                hosted.act(&long, json!({"type": "reply", "text": to.url()})).await.expect(202);
                traffic.more_replies(30).await;
            }
            link.complete(&long, "Finished.").await;
        })
        .await;

    assert_eq!(traffic.repeated_callbacks(), 0);
    let replies: Vec<_> = wiki.tries(json!({})).into_iter().map(|it| it.body["text"].clone()).collect();
    assert_eq!(replies, [own.url(), hosted.url(), "Finished."]);
    assert_has(&hosted.run(&long["run"]).await, json!({"state": "completed", "attempt": 1}));
    assert_ledger_intact(&hosted).await;
}

#[tokio::test]
async fn the_cut_over_waits_for_a_callback_under_way_and_takes_events_meanwhile() {
    let (mut stage, new) = tokio::join!(Stage::new(Backend::Sqlite), Hub::start(Backend::Sqlite));
    let answers = Arc::new(Semaphore::new(0));
    let gate = answers.clone();
    stage.tracker.answer_with(move |_| {
        let gate = gate.clone();
        async move { gate.acquire().await.map(|_| StatusCode::NO_CONTENT).unwrap() }
    });
    stage.cycle("t", "Slowly taken.").await;
    stage.tracker.callback(json!({})).await;

    let meanwhile = async {
        until("the copy to arrive", async || state_of(&new).await == "arriving").await;
        let run = stage.tracker.wake(&mention("late")).await;
        answers.add_permits(1);
        run
    };
    let (finished, late) = tokio::join!(migrate(&stage.hub, &new, ""), meanwhile);
    finished.success();
    new.drained().await;
    assert_eq!(stage.tracker.tries(json!({"thread": "t"})).len(), 1);
    assert_has(&new.run(&late).await, json!({"thread": "late"}));
}
