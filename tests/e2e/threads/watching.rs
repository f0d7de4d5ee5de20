//! A run watched live, with the official AG-UI client.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Backend, Process, Stage, assert_has, isolated, mention, on_every_backend, text};

on_every_backend!(the_official_client_follows_a_run_to_its_end, a_token_shows_one_run_and_does_nothing_else);

const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/agents/watch.mjs");

async fn the_official_client_follows_a_run_to_its_end(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.tracker.change(json!({"actions": ["reply"], "watch": true})).await;
    let home = tempfile::tempdir().unwrap();
    let other = stage.start_run("other").await;
    for (thread, finish, ending) in [
        ("a", json!({"text": "Done.\n\ndata: 退款"}), json!({"type": "RUN_FINISHED", "threadId": "a"})),
        (
            "b",
            json!({"outcome": "failed", "error": {"code": "crashed"}}),
            json!({"type": "RUN_ERROR", "code": "crashed"}),
        ),
    ] {
        let token = stage.tracker.notify(&mention(thread)).await["wakes"][0]["watch"].clone();
        let run = stage.link.next_run().await;
        let url = format!("{}/v1/run/watch", stage.hub.url());
        let mut client = Process::spawn(isolated("node", home.path()).args([CLIENT, &url, text(&token)]));
        client.line_with("STATE_SNAPSHOT").await;
        stage.reply(&other, "Not for this watcher.").await;
        for kind in ["thought", "action", "elicitation", "error", "response"] {
            stage.hub.act(&run, json!({"type": "activity", "kind": kind, "text": kind})).await.expect(202);
            client.line_with(kind).await;
        }
        assert!(stage.link.finish(&run, finish.clone()).await);
        assert_eq!(stage.tracker.callback(json!({"thread": thread})).await["watch"], token);

        let seen: Value = serde_json::from_str(&client.finish().await.success()).unwrap();
        assert_has(&seen["last"], ending);
        let last = finish
            .get("text")
            .map_or(json!({"role": "system"}), |text| json!({"role": "assistant", "content": text}));
        let messages = json!([
            {"role": "reasoning", "content": "thought"},
            {"toolCalls": [{"function": {"name": "action", "arguments": r#"{"text":"action"}"#}}]},
            {"activityType": "elicitation"},
            {"activityType": "error"},
            {"activityType": "response"},
            last,
        ]);
        assert_has(&seen["messages"], messages);
    }
}

async fn a_token_shows_one_run_and_does_nothing_else(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.cycle("t", "Private.").await;
    assert_has(&stage.replies("t").await, json!([{"watch": null}]));
    let minted =
        stage.hub.owner().trigger(&format!("/v1/runs/{}/watch", text(&run["run"]))).await.expect(200);
    let token = text(&minted["token"]);

    let request = stage.hub.anonymous().request(Method::GET, &format!("/v1/run/watch?token={token}"));
    let answer = request.send().await.unwrap();
    assert_eq!(answer.headers()["access-control-allow-origin"], "*");
    let events = answer.text().await.unwrap();
    assert!(events.contains("RUN_FINISHED") && !events.contains("Private."), "{events}");

    for path in ["/v1/run", "/v1/runs"] {
        stage.hub.anonymous().bearer(token).get(path).await.problem(401, "unauthorized");
    }
    let active = stage.start_run("t").await;
    stage.hub.agent(&active).get("/v1/run/watch").await.problem(401, "unauthorized");
    stage.tracker.change(json!({"actions": []})).await;
    stage.hub.restart_later(std::time::Duration::from_mins(61)).await;
    stage.hub.anonymous().bearer(token).get("/v1/run/watch").await.problem(401, "unauthorized");
}
