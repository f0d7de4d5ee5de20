//! Offers, slots, attempts and connections.

use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use crate::harness::{Backend, Hub, Stage, assert_has, attempt_of, comment, mention, on_every_backend, with};

on_every_backend!(
    a_daemon_gets_no_more_runs_than_its_slots,
    a_daemon_gets_only_agents_that_it_offers_and_may_serve,
    a_large_run_is_fetched_with_its_token,
    merged_text_beyond_one_body_is_all_delivered,
    losing_the_connection_starts_no_attempt,
    a_hello_that_omits_a_run_starts_the_next_attempt,
    the_fourth_attempt_is_the_last,
    a_finish_is_accepted_again_and_posted_once,
    a_daemon_cannot_touch_the_runs_of_another,
    a_newer_connection_replaces_the_older,
);

async fn a_daemon_gets_no_more_runs_than_its_slots(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.disconnect().await;
    for thread in ["a", "b", "c", "d"] {
        stage.tracker.wake(&mention(thread)).await;
    }
    let mut link = stage.laptop.connect_with(json!({"slots": 2})).await;
    let a = link.frame(json!({"thread": "a"})).await;
    let b = link.frame(json!({"thread": "b"})).await;
    link.assert_no_offer().await;
    let daemon = stage.hub.owner().get("/v1/daemons/laptop").await.expect(200);
    assert_has(&daemon, json!({"online": true, "slots": 2, "running": 2}));

    link.complete(&b, "Done.").await;
    let c = link.next_run().await;
    assert_has(&c, json!({"thread": "c"}));
    link.assert_no_offer().await;

    // The runs that it brings along count too.
    let running = [attempt_of(&a), attempt_of(&c)];
    let mut link = stage.laptop.connect_with(json!({"slots": 2, "running": running})).await;
    link.assert_no_offer().await;
    link.complete(&a, "Done.").await;
    assert_has(&link.next_run().await, json!({"thread": "d"}));
}

async fn a_daemon_gets_only_agents_that_it_offers_and_may_serve(backend: Backend) {
    let hub = Hub::start(backend).await;
    let tracker = hub.platform("tracker", json!({"agents": ["claude", "codex", "lint"]})).await;
    let laptop = hub.daemon("laptop", &["claude", "lint"]).await;
    tracker.notify(&comment("t", "@codex @lint @claude")).await;

    let mut link = laptop.connect_with(json!({"agents": ["claude", "codex"]})).await;
    assert_has(&link.next_run().await, json!({"agent": "claude"}));
    link.assert_no_offer().await;

    hub.owner().put("/v1/daemons/laptop", json!({"agents": ["lint"]})).await.expect(200);
    let id = tracker.wake(&mention("another")).await;
    assert_has(&hub.run(&id).await, json!({"state": "queued"}));
}

async fn a_large_run_is_fetched_with_its_token(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let small = format!("@claude {}", "a".repeat(7000));
    assert_has(
        &stage.offer(&comment("small", &small)).await,
        json!({"more": null, "messages": [{"text": small}]}),
    );

    // The limit is on the frame, where a quote takes two bytes.
    for words in ["\"".repeat(4200), "a".repeat(1_000_000)] {
        let words = format!("@claude {words}");
        let context = json!([{"author": {"id": "eve"}, "text": "an aside"}]);
        let run = stage.offer(&with(comment("large", &words), json!({"context": context}))).await;
        assert_has(&run, json!({"more": true, "messages": null, "material": null}));
        assert!(run.to_string().len() <= 8192);

        let whole = stage.hub.agent(&run).get("/v1/run").await.expect(200);
        assert_has(&whole, json!({"more": null, "messages": [{"text": words}], "material": context}));
        assert_has(
            &whole,
            json!({"run": run["run"], "attempt": 1, "thread": "large", "session": run["session"]}),
        );
        stage.link.complete(&run, "Done.").await;
    }

    let titled = stage.offer(&with(mention("titled"), json!({"title": "t".repeat(100_000)}))).await;
    assert!(titled.to_string().len() <= 8192);
}

async fn merged_text_beyond_one_body_is_all_delivered(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.disconnect().await;
    let sent: Vec<_> = (0..6)
        .map(|n| with(comment("t", &n.to_string().repeat(900_000)), json!({"direct": "claude"})))
        .collect();
    for event in &sent {
        stage.tracker.notify(event).await;
    }

    let mut link = stage.laptop.connect().await;
    let mut received = Vec::new();
    while received.len() < sent.len() {
        let run = link.next_run().await;
        let whole = stage.hub.agent(&run).get("/v1/run").await.expect(200);
        received.extend(whole["messages"].as_array().unwrap().iter().map(|message| message["text"].clone()));
        link.complete(&run, "Done.").await;
    }
    assert!(received.iter().eq(sent.iter().map(|event| &event["text"])));
}

async fn losing_the_connection_starts_no_attempt(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    stage.disconnect().await;
    let mut server = stage.hub.daemon("server", &["claude"]).await.connect().await;
    server.assert_no_offer().await;
    assert_has(&stage.hub.run(&run["run"]).await, json!({"state": "running", "attempt": 1}));
    stage.reply(&run, "Still working.").await;

    let mut link = stage.laptop.connect_holding(&[&run]).await;
    link.complete(&run, "Finished offline.").await;
    link.assert_no_offer().await;
    assert_has(&stage.replies("t").await, json!([{"text": "Still working."}, {"text": "Finished offline."}]));
}

async fn a_hello_that_omits_a_run_starts_the_next_attempt(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let first = stage.start_run("t").await;
    stage.reply(&first, "Looking.").await;

    let mut link = stage.laptop.connect().await;
    let second = link.next_run().await;
    assert_has(&second, json!({"run": first["run"], "attempt": 2, "messages": first["messages"]}));
    stage.hub.act(&first, json!({"type": "reply", "text": "Stale."})).await.problem(401, "unauthorized");
    assert!(!link.finish(&first, json!({"text": "Stale."})).await);
    assert!(!link.finish(&with(second.clone(), json!({"attempt": 3})), json!({"text": "Early."})).await);

    stage.reply(&second, "Looking.").await;
    link.complete(&second, "Done.").await;
    assert!(!link.finish(&first, json!({"text": "Stale."})).await);
    assert_has(&stage.replies("t").await, json!([{"text": "Looking."}, {"text": "Done."}]));
}

async fn the_fourth_attempt_is_the_last(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    for attempt in 2..=4 {
        stage.link = stage.laptop.connect().await;
        assert_has(&stage.link.next_run().await, json!({"run": run["run"], "attempt": attempt}));
    }
    stage.link = stage.laptop.connect().await;
    stage.hub.run_in_state(&run["run"], "failed").await;
    stage.link.assert_no_offer().await;
    assert_has(&stage.replies("t").await, json!([{"notice": "failed"}]));
    stage.start_run("t").await;
}

async fn a_finish_is_accepted_again_and_posted_once(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.cycle("t", "Done.").await;
    stage.link.complete(&run, "Done.").await;
    // As after a lost `finished`.
    stage.laptop.connect_holding(&[&run]).await.complete(&run, "Done.").await;
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
}

async fn a_daemon_cannot_touch_the_runs_of_another(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    stage.show_activities().await;
    let mut other = stage.hub.daemon("other", &["claude"]).await.connect_holding(&[&run]).await;
    assert_has(&other.frame(json!({})).await, with(attempt_of(&run), json!({"type": "cancel"})));
    other
        .send(&with(attempt_of(&run), json!({"type": "activity", "kind": "thought", "text": "Mine."})))
        .await;
    assert!(!other.finish(&run, json!({"text": "Mine."})).await);

    stage.link.complete(&run, "Done.").await;
    stage.hub.drained().await;
    assert_has(&stage.tracker.callbacks(json!({})).into(), json!([{"text": "Done."}]));
}

#[tokio::test]
async fn the_hub_answers_pings_and_sends_its_own() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    stage.link.try_send(Message::Ping("there?".into())).await.unwrap();
    stage.link.message_where(|message| *message == Message::Pong("there?".into())).await;
    stage.link.message_where(Message::is_ping).await;
    stage.cycle("t", "Done.").await;
}

async fn a_newer_connection_replaces_the_older(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    let newer = stage.laptop.connect_holding(&[&run]).await;
    assert_eq!(stage.link.closed().await.code, 4001);

    // The end of the older connection must not take the newer one's route with it.
    stage.link = newer;
    stage.link.complete(&run, "Done.").await;
    stage.start_run("t").await;
    stage.hub.daemon_online("laptop", true).await;
}
