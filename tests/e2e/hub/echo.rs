//! An agent's own words wake nobody, and the wake budget ends a loop that gets past that.

use serde_json::json;
use tokio::sync::mpsc;

use crate::harness::{Backend, Stage, assert_has, comment, mention, on_every_backend, text, with, within};

on_every_backend!(
    an_echo_from_inside_the_callback_handler_wakes_nobody,
    a_reply_excuses_one_comment_in_its_own_thread,
    the_delivery_field_marks_an_echo_whatever_its_text,
    the_wake_budget_stops_a_thread_and_says_so_once,
);

const REPLY: &str = "Done.\nAsk @claude if it breaks again.";

async fn an_echo_from_inside_the_callback_handler_wakes_nobody(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let (answers, mut answer) = mpsc::channel(4);
    let sender = stage.tracker.sender().clone();
    stage.tracker.answer_with(move |reply| {
        let (sender, answers) = (sender.clone(), answers.clone());
        // The platform labels the agent a member, and tells the hub before it answers.
        async move { answers.send(sender.send(&comment("t", text(&reply["text"]))).await).await.unwrap() }
    });

    let run = stage.start_run("t").await;
    stage.reply(&run, "@claude is looking.").await;
    assert!(stage.link.finish(&run, json!({"text": REPLY, "evidence": {"branch": "fix"}})).await);

    for _ in 0..2 {
        let echo = within("the echo", answer.recv()).await.unwrap().expect(202);
        assert_has(&echo, json!({"wakes": []}));
        stage
            .hub
            .ledger_entry(json!({"kind": "event.ignored", "reason": "echo", "event": echo["event"]}))
            .await;
    }
    stage.link.assert_no_offer().await;
}

async fn a_reply_excuses_one_comment_in_its_own_thread(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.cycle("t", REPLY).await;

    stage.tracker.wake(&comment("elsewhere", REPLY)).await;
    let as_stored = format!(" {}\r\n", REPLY.replace('\n', "\r\n"));
    assert_has(&stage.tracker.notify(&comment("t", &as_stored)).await, json!({"wakes": []}));
    // Now it is a person who repeats the words.
    stage.tracker.wake(&comment("t", REPLY)).await;
}

async fn the_delivery_field_marks_an_echo_whatever_its_text(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.cycle("t", REPLY).await;
    let reply = stage.tracker.callback(json!({"type": "reply"})).await;

    let echo = with(comment("t", &format!("@claude wrote: {REPLY}")), json!({"delivery": reply["id"]}));
    assert_has(&stage.tracker.notify(&echo).await, json!({"wakes": []}));
}

async fn the_wake_budget_stops_a_thread_and_says_so_once(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.hub.settings(json!({"thread_wakes_per_hour": 2})).await;
    // Somebody who may not wake the agent cannot spend the budget either.
    for _ in 0..3 {
        stage.tracker.notify(&with(mention("t"), json!({"author": {"id": "stranger"}}))).await;
    }
    stage.cycle("t", "One.").await;
    stage.cycle("t", "Two.").await;

    for _ in 0..3 {
        let refused = json!({"agent": "claude", "outcome": "refused", "reason": "wake_budget", "run": null});
        assert_has(&stage.tracker.notify(&mention("t")).await["wakes"], json!([refused]));
    }
    assert_has(
        &stage.replies("t").await,
        json!([{"text": "One."}, {"text": "Two."}, {"notice": "wake_budget"}]),
    );
    stage.start_run("another").await;
}
