//! No text, secret or token can be read from what the hub stores or logs.

use serde_json::{Value, json};

use crate::harness::{Backend, Hub, Stage, comment, on_every_backend, text, unique, with};

on_every_backend!(nothing_private_is_stored_or_logged_in_clear);

/// Hex is how a Postgres dump writes binary columns.
fn holds(place: &[u8], words: &str) -> bool {
    let place = String::from_utf8_lossy(place);
    place.contains(words) || place.contains(&hex::encode(words))
}

async fn nothing_private_is_stored_or_logged_in_clear(backend: Backend) {
    let mut stage = Stage::on(Hub::builder(backend).env("AGENTHUB_LOG", "trace").start().await).await;
    stage.show_activities().await;
    stage.hub.settings(json!({"retain_text_days": 1})).await;
    let words = unique("private-words-");
    let talk = |thread: &str, kind: &str| {
        let context = json!([{"author": {"id": "eve"}, "text": format!("context {words}")}]);
        let more =
            json!({"context": context, "title": format!("title {words}"), "attachments": [{"name": words}]});
        with(comment(thread, &format!("{kind} {words}")), more)
    };

    // Leave text at every stage: ignored, refused, waiting, working, failed and undelivered. The
    // platform even quotes it in its error.
    stage
        .tracker
        .answer_with(|callback| async move { (axum::http::StatusCode::BAD_GATEWAY, callback.to_string()) });
    stage.tracker.notify(&talk("public-thread-key", "ignored")).await;
    stage.tracker.notify(&with(talk("t", "@claude"), json!({"author": {"id": "eve"}}))).await;
    stage.tracker.send(&with(talk("t", "@claude"), json!({"author": words}))).await.expect(422);
    let post = json!({"type": "post", "platform": "tracker", "text": "{{ text }}", "key": "{{ title }}", "approval": {}});
    let rules =
        json!([{"name": "r", "from": ["*"], "when": format!("text == '{words}'"), "actions": [post]}]);
    stage.hub.owner().put("/v1/rules", json!({"rules": rules})).await.expect(200);
    let trigger =
        json!({"type": "trigger", "kind": "k", "title": words, "text": words, "data": {"a": words}});
    assert_eq!(stage.tracker.notify(&trigger).await["rules"], json!(["r"]));
    let failed = stage.offer(&talk("failed", "@claude")).await;
    let failure = json!({"outcome": "failed", "error": {"code": "crashed", "message": words}});
    assert!(stage.link.finish(&failed, failure).await);
    let working = stage.offer(&talk("t", "@claude")).await;
    stage.tracker.wake(&talk("t", "@claude")).await;
    stage.hub.act(&working, json!({"type": "activity", "kind": "thought", "text": words})).await.expect(202);
    let question = json!({"kind": "approval", "text": words});
    stage.hub.agent(&working).put("/v1/run/questions/k", question).await.expect(200);
    stage.reply(&working, &words).await;
    stage.hub.ledger_entry(json!({"kind": "delivery.failed", "run": working["run"]})).await;
    stage.link.send(&json!({"type": "finish", "run": working["run"], "attempt": words})).await;
    stage.link.closed().await;

    let mut places = stage.hub.stored().await;
    assert!(
        places.values().any(|place| holds(place, "public-thread-key")),
        "the search finds nothing at all"
    );
    places.insert("the log".into(), stage.hub.logs().into());
    for list in ["ledger", "runs", "deliveries", "platforms", "daemons"] {
        let items = Value::from(stage.hub.owner().list(&format!("/v1/{list}")).await);
        places.insert(format!("the list of {list}"), items.to_string().into());
    }
    let credentials = [
        &stage.tracker.sender().secret,
        &stage.laptop.token,
        stage.hub.owner_token(),
        text(&working["token"]),
    ];
    let unprefixed = credentials.map(|credential| credential.split_once('_').unwrap().1);
    for private in unprefixed.into_iter().chain([words.as_str()]) {
        for (name, place) in &places {
            assert!(!holds(place, private), "{name} holds {private}");
        }
    }
}
