//! A platform is asked for the comments that a session has not seen.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::harness::{Backend, Hub, Stage, assert_has, comment, mention, on_every_backend};

on_every_backend!(each_run_gets_what_is_new_within_the_budget, a_failing_platform_costs_only_the_material);

fn texts(run: &Value) -> Vec<&str> {
    run["material"].as_array().unwrap().iter().map(|comment| comment["text"].as_str().unwrap()).collect()
}

async fn each_run_gets_what_is_new_within_the_budget(backend: Backend) {
    let mut stage = Stage::new(backend).await.with_agents(&["claude", "codex"]).await;
    stage.tracker.change(json!({"agents": ["claude", "codex"], "actions": ["reply", "history"]})).await;
    let thread = Arc::new(Mutex::new(Vec::new()));
    let stored = thread.clone();
    // It ignores `after`, as a simple platform would.
    stage.tracker.answer_with(move |callback| {
        let mut comments = stored.lock().unwrap();
        if callback["type"] == "reply" {
            comments.push(
                json!({"id": callback["id"], "author": {"id": callback["agent"]}, "text": callback["text"]}),
            );
        }
        std::future::ready(Json(json!({"comments": *comments})))
    });
    let write = |words: &str| {
        let event = comment("t", words);
        thread.lock().unwrap().push(event.clone());
        event
    };

    write("The refund is wrong.");
    let request = write("@claude look");
    let first = stage.offer(&request).await;
    assert_has(&first, json!({"messages": [{"id": request["id"]}], "material_incomplete": null}));
    assert_eq!(texts(&first), ["The refund is wrong."]);
    stage.link.complete(&first, "It is the tax.").await;
    stage.hub.drained().await;

    write("Is it?");
    let failed = stage.offer(&write("@claude again")).await;
    assert_eq!(texts(&failed), ["Is it?"]);
    stage.tracker.callback(json!({"type": "history", "run": failed["run"], "after": request["id"]})).await;
    assert!(stage.link.finish(&failed, json!({"outcome": "failed"})).await);
    stage.hub.drained().await;
    let after_failure = stage.offer(&write("@claude once more")).await;
    assert_eq!(texts(&after_failure)[..2], ["Is it?", "@claude again"]);

    // Another agent has seen nothing, and reads the first one's reply like anyone's.
    let other = stage.offer(&write("@codex and you?")).await;
    assert_eq!(texts(&other)[..3], ["The refund is wrong.", "@claude look", "It is the tax."]);
    stage.link.complete(&other, "Agreed.").await;
    stage.hub.drained().await;

    stage.hub.settings(json!({"history_bytes": 1024})).await;
    let long = ["a", "b", "c"].map(|letter| letter.repeat(400));
    long.iter().for_each(|words| drop(write(words)));
    let cut = stage.offer(&write("@codex sum up")).await;
    assert_eq!((texts(&cut), &cut["material_incomplete"]), (vec![&*long[1], &*long[2]], &json!(true)));
}

#[tokio::test]
async fn a_placeholder_is_read_once_it_has_become_an_answer() {
    let mut stage = Stage::new(Backend::Sqlite).await.with_agents(&["claude", "codex"]).await;
    let spec =
        json!({"agents": ["claude", "codex"], "actions": ["reply", "history"], "progress": "placeholder"});
    stage.tracker.change(spec).await;
    stage.hub.settings(json!({"history_bytes": 4096})).await;
    let thread = Arc::new(Mutex::new(Vec::<Value>::new()));
    let stored = thread.clone();
    stage.tracker.answer_with(move |callback| {
        let mut comments = stored.lock().unwrap();
        match comments.iter_mut().find(|it| it["id"] == callback["replaces"]["comment"]) {
            Some(placeholder) => placeholder["text"] = callback["text"].clone(),
            None if callback["type"] == "reply" => {
                comments
                    .push(json!({"id": callback["id"], "author": {"id": "bot"}, "text": callback["text"]}));
            }
            None => {}
        }
        std::future::ready(Json(json!({"id": callback["id"], "comments": *comments})))
    });
    let slow = stage.start_run("t").await;
    stage.hub.drained().await;
    thread.lock().unwrap().extend([comment("t", &"long ".repeat(20_000)), comment("t", "Hm.")]);
    let quick = stage.offer(&comment("t", "@codex look")).await;
    assert!(matches!(texts(&quick)[..], [long, "Hm."] if long.ends_with("[…]")));
    stage.link.complete(&quick, "Not mine.").await;
    stage.link.complete(&slow, "It is the tax.").await;
    stage.hub.drained().await;
    let later = stage.offer(&comment("t", "@codex what did it say?")).await;
    assert!(texts(&later).contains(&"It is the tax.") && !texts(&later).contains(&"Not mine."));
}

async fn a_failing_platform_costs_only_the_material(backend: Backend) {
    let mut stage = Stage::on(Hub::builder(backend).config("courier.timeout_secs", "1").start().await).await;
    stage.tracker.change(json!({"actions": ["reply", "history"]})).await;
    stage.tracker.answer_with(async |callback| match callback["thread"].as_str() {
        Some("hangs") => std::future::pending().await,
        Some("fails") => (StatusCode::BAD_GATEWAY, ""),
        _ => (StatusCode::OK, r#"{"comments": "none"}"#),
    });
    for thread in ["hangs", "fails", "garbles"] {
        let run = stage.offer(&mention(thread)).await;
        assert_has(&run, json!({"material": [], "material_incomplete": true}));
    }
    stage.hub.drained().await;
}
