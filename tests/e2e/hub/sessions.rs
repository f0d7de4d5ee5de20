//! Sessions: what shares a history, where it lives, and one run at a time.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Backend, Stage, assert_has, comment, mention, on_every_backend, with};

on_every_backend!(
    a_second_mention_resumes_the_session,
    a_session_sticks_to_the_daemon_that_holds_its_history,
    the_scope_decides_what_shares_a_session,
    later_mentions_wait_and_merge,
    mentions_sent_at_once_are_each_offered_once,
    threads_that_share_a_session_take_turns_and_never_merge,
);

async fn a_second_mention_resumes_the_session(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let first = stage.start_run("t").await;
    let session = &first["session"]["id"];
    assert!(stage.link.finish(&first, json!({"text": "One.", "resume": "handle-1"})).await);

    for (handle, result) in [
        ("handle-1", json!({"resume": "handle-2"})),
        ("handle-2", json!({"outcome": "failed", "error": {"code": "crashed", "message": "It crashed."}})),
        ("handle-2", json!({})),
    ] {
        let run = stage.start_run("t").await;
        assert_has(&run["session"], json!({"id": session, "resume": handle}));
        assert!(stage.link.finish(&run, result).await);
    }

    let chat = stage.hub.platform("chat", json!({})).await;
    chat.wake(&mention("t")).await;
    for run in [stage.link.next_run().await, stage.start_run("other").await] {
        assert_ne!(&run["session"]["id"], session);
        assert_has(&run["session"], json!({"resume": null}));
    }
}

async fn a_session_sticks_to_the_daemon_that_holds_its_history(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let first = stage.start_run("old").await;
    assert!(stage.link.finish(&first, json!({"resume": "on the laptop"})).await);
    stage.disconnect().await;
    let mut server = stage.hub.daemon("server", &["claude"]).await.connect().await;

    let waiting = stage.tracker.wake(&mention("old")).await;
    stage.tracker.wake(&mention("new")).await;
    assert_has(&server.next_run().await, json!({"thread": "new"}));
    server.assert_no_offer().await;

    let resumed = stage.laptop.connect().await.next_run().await;
    assert_has(&resumed, json!({"run": waiting, "session": {"resume": "on the laptop"}}));
}

async fn session_of(stage: &mut Stage, fields: Value) -> Value {
    let run = stage.offer(&with(mention("t"), fields)).await;
    stage.link.complete(&run, "Done.").await;
    run["session"]["id"].clone()
}

async fn the_scope_decides_what_shares_a_session(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let alice = json!({"id": "alice", "role": "member"});
    let (shared, apart) = (true, false);
    for (scope, one, other, expected) in [
        ("thread", json!({}), json!({"author": alice}), shared),
        ("thread", json!({"channel": "c"}), json!({"channel": "c", "thread": "u"}), apart),
        ("thread", json!({}), json!({"direct": "claude"}), apart),
        ("channel", json!({"channel": "c"}), json!({"channel": "c", "thread": "u"}), shared),
        ("channel", json!({"channel": "c"}), json!({"channel": "d", "thread": "u"}), apart),
        ("channel", json!({}), json!({"thread": "u"}), apart),
        ("channel", json!({}), json!({"channel": "t", "thread": "u"}), apart),
        ("channel", json!({"channel": "c"}), json!({"channel": "c", "direct": "claude"}), apart),
        ("user", json!({}), json!({"thread": "u"}), shared),
        ("user", json!({}), json!({"author": alice}), apart),
        ("user", json!({}), json!({"direct": "claude"}), apart),
    ] {
        stage.hub.owner().put("/v1/agents/claude", json!({"scope": scope})).await.expect(200);
        let same = session_of(&mut stage, one.clone()).await == session_of(&mut stage, other.clone()).await;
        assert_eq!(same, expected, "scope {scope}: {one} and {other}");
    }
}

async fn later_mentions_wait_and_merge(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let active = stage.start_run("t").await;
    let aside = json!({"id": "c-0", "author": {"id": "eve"}, "text": "an aside"});
    let [second, third] = ["@claude also", "@claude and"].map(|words| comment("t", words));
    let second_as_context = json!({"id": second["id"], "author": second["author"], "text": second["text"]});

    let waiting = stage.tracker.wake(&with(second.clone(), json!({"context": [aside]}))).await;
    assert_ne!(waiting, active["run"]);
    let merged =
        stage.tracker.notify(&with(third.clone(), json!({"context": [aside, second_as_context]}))).await;
    assert_has(&merged["wakes"], json!([{"outcome": "merged", "run": waiting}]));
    stage.link.assert_no_offer().await;
    assert_has(&stage.hub.run(&waiting).await, json!({"state": "queued", "messages": 2, "attempt": 0}));

    assert!(stage.link.finish(&active, json!({"text": "First.", "resume": "handle"})).await);
    let run = stage.link.next_run().await;
    assert_has(&run, json!({"run": waiting, "session": {"resume": "handle"}, "material": [aside]}));
    assert_has(&run["messages"], json!([{"text": "@claude also"}, {"text": "@claude and"}]));
    stage.link.complete(&run, "Both.").await;
    assert_has(&stage.replies("t").await, json!([{"text": "First."}, {"in_reply_to": third["id"]}]));
}

async fn mentions_sent_at_once_are_each_offered_once(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let events: Vec<_> = (0..30).map(|_| mention("t")).collect();
    let answers = join_all(events.iter().map(|event| stage.tracker.notify(event))).await;
    let promises = events.iter().zip(&answers);
    let mut promised: Vec<_> =
        promises.map(|(event, answer)| (event["id"].clone(), answer["wakes"][0]["run"].clone())).collect();

    while !promised.is_empty() {
        let run = stage.link.next_run().await;
        stage.link.assert_no_offer().await;
        let whole = stage.hub.agent(&run).get("/v1/run").await.expect(200);
        for message in whole["messages"].as_array().unwrap() {
            let offered = (message["id"].clone(), run["run"].clone());
            promised.remove(promised.iter().position(|promise| *promise == offered).expect("promised once"));
        }
        stage.link.complete(&run, "Done.").await;
    }
    stage.link.assert_no_offer().await;
}

async fn threads_that_share_a_session_take_turns_and_never_merge(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.hub.owner().put("/v1/agents/claude", json!({"scope": "user"})).await.expect(200);
    for thread in ["a", "b", "c"] {
        stage.tracker.wake(&mention(thread)).await;
    }
    for thread in ["a", "b", "c"] {
        let run = stage.link.next_run().await;
        assert_has(&run, json!({"thread": thread, "messages": [{}]}));
        stage.link.assert_no_offer().await;
        stage.link.complete(&run, "Done.").await;
    }
}
