//! What an agent says and reads during its run, through the daemon.

use serde_json::{Value, json};

use super::laptop::Laptop;
use crate::harness::{assert_has, comment, mention, text, with};

#[tokio::test]
async fn no_secret_leaves_by_any_way_out() {
    let mut laptop = Laptop::with_script(
        r#"
        secrets="$SHOP_API_KEY $AGENTHUB_RUN_TOKEN $(grep ^token ~/daemon.toml | cut -d"'" -f2) AKIAABCDEFGHIJKLMNOP"
        agenthub reply "reply $secrets" >&2
        agenthub status "status $secrets" >&2
        agenthub activity thought "thought $secrets" >&2
        echo "file $secrets" >~/notes.txt; agenthub attach ~/notes.txt >&2
        agenthub ask "question $secrets" >&2
        echo "answer $secrets""#,
    )
    .await;
    laptop.env.push(("SHOP_API_KEY", "correct horse (battery)".into()));
    laptop.platform.change(json!({"actions": ["reply", "status", "activity", "attachment"]})).await;
    laptop.start().await;
    let run = laptop.platform.wake(&mention("t")).await;
    let question = laptop.platform.callback(json!({"notice": "question"})).await;
    laptop.platform.notify(&comment("t", "@claude go on")).await;
    laptop.outcome(&run, "completed").await;

    let clean = |word: &str| format!("{word}{}", " [redacted]".repeat(4));
    assert!(text(&question["text"]).starts_with(&clean("question")), "{question}");
    let file = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, clean("file") + "\n");
    for expected in [
        json!({"type": "reply", "text": clean("reply")}),
        json!({"type": "status", "value": clean("status")}),
        json!({"type": "attachment", "name": "notes.txt", "media_type": "text/plain", "data": file}),
        json!({"type": "reply", "text": clean("answer")}),
    ] {
        laptop.platform.callback(expected).await;
    }
    laptop.platform.callback(json!({"type": "activity", "kind": "thought", "text": clean("thought")})).await;
}

#[tokio::test]
async fn an_agent_reads_the_thread_its_files_and_the_answer_to_its_question() {
    let laptop = Laptop::running(
        r#"
        cat >~/prompt
        agenthub attachment log.bin | od -An -tx1 >~/file
        agenthub ask 'Which currency?' >~/answer
        agenthub thread >~/thread
        AGENTHUB_RUN_TOKEN=ahr_wrong agenthub reply intruder 2>~/refusal
        echo Done."#,
    )
    .await;
    let files = json!([{"name": "log.bin", "data": "AP8K"}]);
    let context = json!([{"author": {"id": "eve"}, "text": "Me too."}]);
    let run =
        laptop.platform.wake(&with(mention("t"), json!({"attachments": files, "context": context}))).await;
    laptop.hub.run_in_state(&run, "waiting").await;
    laptop.platform.notify(&comment("t", "@claude euros")).await;
    let (_, replies) = laptop.outcome(&run, "completed").await;
    assert_has(&replies.into(), json!([{"notice": "question"}, {"text": "Done."}]));

    let read = |name| std::fs::read_to_string(laptop.path(name)).unwrap();
    let document = |name| serde_json::from_str::<Value>(&read(name)).unwrap();
    assert_eq!(read("file"), " 00 ff 0a\n");
    assert!(read("prompt").contains(r#"{"name":"log.bin","bytes":3}"#), "{}", read("prompt"));
    assert_has(
        &document("answer"),
        json!({"answers": [{"text": "@claude euros", "author": {"name": "bob"}}]}),
    );
    let messages = json!([{"attachments": [{"bytes": 3, "data": null}]}, {"text": "@claude euros"}]);
    assert_has(&document("thread"), json!({"material": [{"text": "Me too."}], "messages": messages}));
    assert!(read("refusal").contains("run token"));
}
