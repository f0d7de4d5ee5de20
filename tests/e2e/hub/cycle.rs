//! The whole cycle, with every shape as the protocol writes it.

use serde_json::json;

use crate::harness::{Backend, Hub, Stage, assert_has, comment, mention, on_every_backend, text, with};

on_every_backend!(
    a_mention_comes_back_as_a_signed_reply,
    text_and_keys_pass_byte_for_byte,
    one_comment_wakes_each_agent_it_names,
);

async fn a_mention_comes_back_as_a_signed_reply(backend: Backend) {
    let hub = Hub::start(backend).await;
    let tracker = hub.platform("tracker", json!({"actions": ["reply", "status"]})).await;
    let laptop = hub.daemon("laptop", &["claude"]).await;
    let mut link = laptop.connect().await;
    let bob = json!({"id": "u7", "name": "bob", "role": "member"});
    let earlier =
        json!({"id": "c-1016", "author": {"id": "u9", "name": "eve", "role": "guest"}, "text": "…"});
    let attachments = json!([{"name": "receipt.png", "url": "https://tracker.example/files/1"}]);
    let event = json!({
        "type": "comment", "id": "c-1017", "thread": "issue:MUL-42", "author": bob,
        "text": "@claude the refund is wrong", "context": [earlier], "attachments": attachments,
        "title": "Refunds", "url": "https://tracker.example/MUL-42", "a_later_field": {"is": "ignored"},
    });

    let accepted = tracker.notify(&event).await;
    let id = &accepted["wakes"][0]["run"];
    assert_has(&accepted, json!({"duplicate": false, "wakes": [{"agent": "claude", "outcome": "queued"}]}));

    let run = link.next_run().await;
    assert_has(
        &run,
        json!({
            "run": id, "attempt": 1, "agent": "claude", "platform": "tracker", "thread": "issue:MUL-42",
            "access": "write", "actions": ["reply", "status"], "session": {"resume": null}, "more": null,
            "messages": [{"id": "c-1017", "author": bob, "text": event["text"], "attachments": attachments}],
            "material": [earlier], "title": "Refunds", "url": event["url"],
        }),
    );
    assert_has(&hub.run(id).await, json!({"state": "running", "attempt": 1, "daemon": "laptop"}));

    hub.act(&run, json!({"type": "status", "value": "in_review"})).await.expect(202);
    assert!(link.finish(&run, json!({"text": "Fixed on a branch.", "a_later_field": 1})).await);
    assert_has(&hub.run(id).await, json!({"state": "completed"}));

    hub.drained().await;
    let callbacks = tracker.callbacks(json!({}));
    let about = json!({"thread": "issue:MUL-42", "agent": "claude", "run": id});
    let status = json!({"id": callbacks[0]["id"], "type": "status", "value": "in_review"});
    let reply = json!({"id": callbacks[1]["id"], "type": "reply", "in_reply_to": "c-1017", "text": "Fixed on a branch."});
    assert_eq!(callbacks, [with(status, about.clone()), with(reply, about)]);

    for (value, prefix) in [
        (&accepted["event"], "evt_"),
        (id, "run_"),
        (&run["token"], "ahr_"),
        (&run["session"]["id"], "ses_"),
        (&callbacks[0]["id"], "dlv_"),
        (&json!(laptop.token), "ahd_"),
        (&json!(hub.owner_token()), "aho_"),
        (&json!(tracker.sender().secret), "whsec_"),
    ] {
        assert!(text(value).starts_with(prefix), "{value}");
    }
}

async fn text_and_keys_pass_byte_for_byte(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let awkward = "  ＠Claude\r\n\t'; DROP TABLE runs; -- $(id) %s \\u0000 <b>&amp;</b> e\u{301} 👩‍👩‍👧 \u{202e}\u{1b}[2J\u{feff} \n\n";
    let longest = "é".repeat(256);
    for thread in ["a/b?c=d&e#f %_ '\" 线程", "Thread", "thread", "thread ", &longest] {
        let run = stage.offer(&with(comment(thread, awkward), json!({"id": longest}))).await;
        assert_has(&run, json!({"thread": thread, "messages": [{"id": longest, "text": awkward}]}));
        assert_has(&run, json!({"session": {"resume": null}}));
        assert!(stage.link.finish(&run, json!({"text": awkward, "resume": "its own"})).await);
        assert_has(&stage.replies(thread).await, json!([{"text": awkward, "in_reply_to": longest}]));
    }

    let run = stage
        .offer(&with(mention(""), json!({"thread": 42, "id": 7, "author": {"id": 9, "role": "member"}})))
        .await;
    assert_has(&run, json!({"thread": "42", "messages": [{"id": "7", "author": {"id": "9"}}]}));
}

async fn one_comment_wakes_each_agent_it_names(backend: Backend) {
    let hub = Hub::start(backend).await;
    let tracker = hub.platform("tracker", json!({"agents": ["claude", "codex"]})).await;
    let mut laptop = hub.daemon("laptop", &["claude"]).await.connect().await;
    let mut server = hub.daemon("server", &["codex"]).await.connect().await;

    let accepted = tracker.notify(&comment("t", "@claude write it, @codex check it, thanks @claude")).await;
    assert_has(&accepted["wakes"], json!([{"outcome": "queued"}, {"outcome": "queued"}]));

    let (first, second) = (laptop.next_run().await, server.next_run().await);
    assert_eq!([&first["agent"], &second["agent"]], ["claude", "codex"]);
    assert_ne!(first["session"]["id"], second["session"]["id"]);
    server.complete(&second, "Checked.").await;
    laptop.complete(&first, "Written.").await;
    hub.drained().await;
    assert_has(
        &tracker.callbacks(json!({})).into(),
        json!([{"agent": "codex", "text": "Checked."}, {"agent": "claude", "text": "Written."}]),
    );
}
