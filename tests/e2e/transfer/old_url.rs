//! What becomes of requests to the URL that an instance has left.

use std::time::Duration;

use serde_json::json;

use super::{between, migrate, state_of};
use crate::harness::{
    Answer, Backend, Hub, Instance, Relay, Sender, Stage, assert_has, comment, mention, on_every_backend,
    until,
};

const DAY: Duration = Duration::from_hours(24);

on_every_backend!(it_is_passed_on_until_the_grace_period_ends, a_hub_that_cannot_be_reached_pulls_its_events);

async fn it_is_passed_on_until_the_grace_period_ends(backend: Backend) {
    let (mut stage, mut new) = tokio::join!(Stage::new(backend), Hub::start(Backend::Sqlite));
    migrate(&stage.hub, &new, "--grace 2d").await.success();
    stage.link.closed().await;

    stage.link = stage.laptop.connect().await;
    let run = stage.start_run("t").await;
    stage.reply(&run, "Through the old hub.").await;
    stage.link.complete(&run, "Done.").await;
    new.run_in_state(&run["run"], "completed").await;
    stage.tracker.callback(json!({"text": "Done."})).await;
    // The new hub is the judge of credentials, also of those that it made.
    let blog = new.platform("blog", json!({})).await;
    Sender::new(stage.hub.anonymous(), &blog.sender().secret).send(&comment("t", "Hi.")).await.expect(202);
    new.owner().delete("/v1/platforms/blog").await.expect(204);
    let refusal = Sender::new(stage.hub.anonymous(), &blog.sender().secret).send(&comment("t", "Hi.")).await;
    refusal.problem(401, "unauthorized");

    new.kill();
    stage.tracker.send(&mention("t")).await.problem(503, "unavailable");
    new.start_again().await;

    stage.hub.restart_later(4 * DAY).await;
    let body = mention("t").to_string();
    let sender = stage.tracker.sender();
    let late = Answer::to(sender.request(sender.headers("msg_late", 4 * 86_400, &body), &body)).await;
    assert!(!late.problem(410, "moved").to_string().contains(new.url()));
    assert_eq!(stage.laptop.refusal().await, 410);
    until("the copy to be erased", async || state_of(&stage.hub).await == "vacant").await;
    assert_eq!(
        stage.hub.sql("SELECT count(*) FROM runs UNION ALL SELECT count(*) FROM ledger").await.trim(),
        "0\n0"
    );
}

/// As behind NAT: the old hub's guard does not let it call the address that the owner knows the new one by.
async fn move_out_of_reach(backend: Backend) -> (Stage, Hub) {
    let old = Hub::builder(backend).config("courier.allow", r#"["127.0.0.1/32"]"#).start();
    let (old, new) = tokio::join!(old, Hub::start(Backend::Sqlite));
    let stage = Stage::on(old).await;
    let relay = Relay::at("127.0.0.2:0", new.url().trim_start_matches("http://").parse().unwrap()).await;
    let line = format!("migrate --from {} --to http://{}", stage.hub.url(), relay.address);
    assert_has(&between(&stage.hub, &new).json(&line).await, json!({"moved": true, "passing": "spool"}));
    (stage, new)
}

async fn assert_all_wait(instance: &Instance, count: usize) {
    until("every event", async || instance.owner().list("/v1/runs").await.len() == count).await;
}

async fn a_hub_that_cannot_be_reached_pulls_its_events(backend: Backend) {
    let (mut stage, mut new) = move_out_of_reach(backend).await;
    assert_eq!(stage.laptop.refusal().await, 503);
    new.kill();
    let (first, secret_words) = (comment("t", "@claude first"), "@claude second, about the merger");
    for event in [&first, &first, &comment("t", secret_words), &mention("other")] {
        assert_has(&stage.tracker.notify(event).await, json!({"spooled": true}));
    }
    let stranger = Sender::new(stage.hub.anonymous(), "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw");
    stranger.send(&first).await.problem(401, "unauthorized");
    for (place, bytes) in stage.hub.stored().await {
        assert!(!String::from_utf8_lossy(&bytes).contains(secret_words), "{place}");
    }
    stage.hub.crash_and_restart().await;

    new.start_again().await;
    assert_all_wait(&new, 2).await;
    let run = stage.laptop_at(&new).connect().await.frame(json!({"type": "run", "thread": "t"})).await;
    assert_has(&run["messages"], json!([{"text": "@claude first"}, {"text": secret_words}]));
    until("an empty spool", async || stage.hub.sql("SELECT count(*) FROM spool").await.trim() == "0").await;
}

#[tokio::test]
async fn an_event_that_was_never_pulled_is_taken_after_a_move_back() {
    let (stage, mut new) = move_out_of_reach(Backend::Sqlite).await;
    new.configure("courier.allow", r#"["127.0.0.9/32"]"#);
    new.crash_and_restart().await;
    assert_has(&stage.tracker.notify(&mention("t")).await, json!({"spooled": true}));

    migrate(&new, &stage.hub, "").await.success();
    assert_all_wait(&stage.hub, 1).await;
    assert_has(&stage.laptop.connect().await.next_run().await, json!({"thread": "t"}));
}

#[tokio::test]
async fn a_further_move_must_not_strand_the_spool() {
    let (stage, new) = move_out_of_reach(Backend::Sqlite).await;
    let third = Hub::builder(Backend::Sqlite).config("courier.allow", r#"["127.0.0.9/32"]"#).start().await;
    let refusal = migrate(&new, &third, "--dry-run").await.failure();
    assert!(refusal.contains(&format!("events still come to {}", stage.hub.url())), "{refusal}");
}
