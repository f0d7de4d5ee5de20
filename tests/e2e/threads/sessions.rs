//! Scopes, and the commands that choose a session.

use serde_json::{Value, json};

use super::assert_says;
use crate::harness::{
    Backend, Stage, admin, assert_has, comment, comment_by, mention, on_every_backend, with,
};

on_every_backend!(
    sessions_are_begun_named_switched_and_deleted,
    a_scope_is_set_by_platform_and_left_by_thread
);

impl Stage {
    async fn session_of(&mut self, event: &Value) -> Value {
        let run = self.offer(event).await;
        assert!(self.link.finish(&run, json!({"resume": run["run"]})).await);
        run["session"].clone()
    }
}

async fn sessions_are_begun_named_switched_and_deleted(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.link = stage.laptop.connect_with(json!({"abilities": {"claude": {"commands": ["delete"]}}})).await;
    stage.tracker.change(json!({"roles": {"guest": "read"}})).await;
    let first = stage.start_run("t").await;
    let before = stage.tracker.wake(&mention("t")).await;
    assert_says(&stage.command(&comment("t", "@claude /rename `Refunds`")).await, "session 1 `Refunds`");
    assert_says(&stage.command(&comment("t", "@claude /new 税")).await, "session 2 `税`");
    let after = stage.tracker.wake(&mention("t")).await;
    assert_says(&stage.command(&comment("t", "@claude /delete 1")).await, "under way");

    // Each run stays in the session in which it was asked for.
    assert!(stage.link.finish(&first, json!({"resume": "old"})).await);
    let second = stage.link.next_run().await;
    assert_has(&second, json!({"run": before, "session": {"id": first["session"]["id"], "resume": "old"}}));
    stage.link.complete(&second, "Done.").await;
    let third = stage.link.next_run().await;
    assert_has(&third, json!({"run": after, "session": {"resume": null}}));
    assert_ne!(third["session"]["id"], first["session"]["id"]);
    stage.link.complete(&third, "Done.").await;

    let list = stage.command(&comment("t", "@claude /list")).await;
    assert!(list.contains("1 `Refunds`") && list.ends_with("(current)"), "{list}");
    // Nothing of them shows in another thread, to less access, or in a direct message.
    let guest = json!({"id": "g", "role": "guest"});
    for (author, thread, more) in
        [(admin(), "other", json!({})), (guest, "t", json!({})), (admin(), "t", json!({"direct": "claude"}))]
    {
        let say = |words| with(comment_by(author.clone(), thread, words), more.clone());
        assert_says(&stage.command(&say("@claude /list")).await, "no session here");
        assert_says(&stage.command(&say("@claude /switch refunds")).await, "no such session");
    }
    assert_says(&stage.command(&comment("t", "@claude /new refunds")).await, "a session's name already");
    stage.command(&comment("t", "@claude /switch refunds")).await;
    assert_has(
        &stage.session_of(&mention("t")).await,
        json!({"id": first["session"]["id"], "resume": "old"}),
    );

    stage.tracker.notify(&comment("t", "@claude /delete #1")).await;
    let erasure = stage.link.next_run().await;
    assert_has(&erasure, json!({"cause": {"name": "delete"}, "session": {"id": first["session"]["id"]}}));
    stage.link.complete(&erasure, "Erased.").await;
    let fresh = stage.session_of(&mention("t")).await;
    assert!(fresh["id"] != first["session"]["id"] && fresh["id"] != third["session"]["id"], "{fresh}");
}

async fn a_scope_is_set_by_platform_and_left_by_thread(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.put_agent("claude", json!({"scope": "user", "scopes": {"tracker": "channel"}})).await;
    let in_channel = |event| with(event, json!({"channel": "shop"}));
    let shared = stage.session_of(&in_channel(mention("a"))).await["id"].clone();
    assert_eq!(stage.session_of(&in_channel(comment_by(admin(), "b", "@claude hi"))).await["id"], shared);
    assert_eq!(
        stage.tracker.notify(&in_channel(comment("b", "and another thing"))).await["wakes"],
        json!([])
    );

    assert_says(
        &stage.command(&in_channel(comment("b", "@claude /thread"))).await,
        "every thread of this channel",
    );
    assert_says(
        &stage.command(&in_channel(comment("a", "@claude /rename layoffs\n\nand fix it"))).await,
        "did not reach claude",
    );
    assert!(!stage.command(&in_channel(comment("b", "@claude /list"))).await.contains("layoffs"));
    assert_says(&stage.command(&in_channel(comment("b", "@claude /delete 1"))).await, "only an approver");
    assert_says(&stage.command(&in_channel(comment("b", "@claude /thread on"))).await, "this thread alone");
    assert_ne!(stage.session_of(&in_channel(mention("b"))).await["id"], shared);
    assert_eq!(stage.session_of(&in_channel(mention("a"))).await["id"], shared);
    stage.command(&in_channel(comment("b", "@claude /thread off"))).await;
    assert_eq!(stage.session_of(&in_channel(mention("b"))).await["id"], shared);
}
