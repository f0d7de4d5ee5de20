//! An event sent twice makes one run.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Answer, Backend, Stage, assert_has, comment, mention, on_every_backend, with};

on_every_backend!(
    a_duplicate_gets_the_first_answer,
    an_id_is_scoped_by_platform_and_thread,
    without_an_id_the_webhook_id_decides,
    copies_sent_at_once_make_one_run,
);

async fn a_duplicate_gets_the_first_answer(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let event = with(mention("t"), json!({"id": 7}));
    let again = with(stage.tracker.notify(&event).await, json!({"duplicate": true}));
    let run = stage.link.next_run().await;

    assert_eq!(stage.tracker.notify(&with(event.clone(), json!({"id": "7", "text": "other"}))).await, again);
    stage.link.complete(&run, "Done.").await;
    assert_eq!(stage.tracker.notify(&event).await, again);
    assert_eq!(stage.hub.owner().list("/v1/runs").await.len(), 1);

    // An edit that adds a mention is still the same comment.
    let plain = comment("t", "no mention");
    let again = with(stage.tracker.notify(&plain).await, json!({"duplicate": true, "wakes": []}));
    assert_eq!(stage.tracker.notify(&with(plain, json!({"text": "@claude"}))).await, again);
}

async fn an_id_is_scoped_by_platform_and_thread(backend: Backend) {
    let stage = Stage::new(backend).await;
    let chat = stage.hub.platform("chat", json!({})).await;
    for (platform, thread, id) in [
        (&stage.tracker, "a", "1"),
        (&stage.tracker, "b", "1"),
        (&chat, "a", "1"),
        (&chat, "x:y", "z"),
        (&chat, "x", "y:z"),
    ] {
        let accepted = platform.notify(&with(mention(thread), json!({"id": id}))).await;
        assert_has(&accepted, json!({"duplicate": false, "wakes": [{"outcome": "queued"}]}));
    }
}

async fn without_an_id_the_webhook_id_decides(backend: Backend) {
    let stage = Stage::new(backend).await;
    let sender = stage.tracker.sender();
    let body = with(mention("t"), json!({"id": null})).to_string();
    for (webhook_id, duplicate) in [("msg_1", false), ("msg_1", true), ("msg_2", false)] {
        let answer = Answer::to(sender.request(sender.headers(webhook_id, 0, &body), &body)).await;
        assert_has(&answer.expect(202), json!({"duplicate": duplicate}));
    }
    let namesake = stage.tracker.notify(&with(mention("t"), json!({"id": "msg_1"}))).await;
    assert_has(&namesake, json!({"duplicate": false}));
}

async fn copies_sent_at_once_make_one_run(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let event = mention("t");
    let answers = join_all((0..32).map(|_| stage.tracker.notify(&event))).await;

    assert_eq!(answers.iter().filter(|answer| answer["duplicate"] == false).count(), 1);
    for answer in &answers {
        assert_has(answer, json!({"event": answers[0]["event"], "wakes": answers[0]["wakes"]}));
    }
    assert_has(&stage.link.next_run().await, json!({"messages": [{"id": event["id"]}]}));
    assert_eq!(stage.hub.owner().list("/v1/runs").await.len(), 1);
}
