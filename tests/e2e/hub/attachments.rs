//! Files travel with the text, in both directions, and are erased with it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::{Backend, Stage, mention, on_every_backend, with};

on_every_backend!(files_pass_byte_for_byte_up_to_their_limit);

const LIMIT: usize = 750 << 10;

fn file(bytes: usize) -> Value {
    let content: Vec<u8> = (0..=255).cycle().take(bytes).collect();
    json!({"name": "退款.png", "media_type": "image/png", "data": BASE64_STANDARD.encode(content)})
}

async fn files_pass_byte_for_byte_up_to_their_limit(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let damaged = with(mention("t"), json!({"attachments": [{"data": "not base64!"}]}));
    stage.tracker.send(&damaged).await.invalid("attachments[0].data");
    let run = stage.offer(&with(mention("t"), json!({"attachments": [file(LIMIT)]}))).await;
    let whole = stage.hub.agent(&run).get("/v1/run").await.expect(200);
    assert!(whole["messages"][0]["attachments"][0] == file(LIMIT));

    let action = with(file(LIMIT), json!({"type": "attachment"}));
    stage.hub.act(&run, action.clone()).await.problem(403, "forbidden");
    stage.tracker.change(json!({"actions": ["reply", "attachment"]})).await;
    stage.hub.act(&run, action.clone()).await.expect(202);
    assert!(
        stage.tracker.callback(json!({"type": "attachment", "thread": "t"})).await["data"] == action["data"]
    );

    stage.hub.act(&run, with(action.clone(), file(LIMIT + 1))).await.problem(413, "too_large");
    for (field, value) in [("name", "../a"), ("name", ".."), ("media_type", "text/html\r\nx: y")] {
        stage.hub.act(&run, with(action.clone(), json!({field: value, "data": ""}))).await.invalid(field);
    }
}
