//! The signed role decides who wakes an agent, and with what access.

use serde_json::{Value, json};

use crate::harness::{
    Backend, Hub, Platform, Stage, assert_has, comment_by, mention, on_every_backend, text, unique, with,
};

on_every_backend!(
    access_never_rises_along_a_merge,
    a_run_whose_authors_lost_access_is_cancelled_at_dispatch,
    narrowed_access_holds_for_a_run_that_was_waiting,
    the_words_of_an_author_who_lost_access_no_longer_steer,
);

async fn assert_access(hub: &Hub, platform: &Platform, table: &[(Value, &str)]) {
    for (author, expected) in table {
        let event = comment_by(with(json!({"id": "u1"}), author.clone()), &unique("t"), "@claude");
        let wake = &platform.notify(&event).await["wakes"][0];
        if *expected == "none" {
            assert_has(wake, json!({"outcome": "refused", "reason": "not_allowed", "run": null}));
        } else {
            assert_eq!(wake["outcome"], "queued", "{author}");
            assert_eq!(text(&hub.run(&wake["run"]).await["access"]), *expected, "{author}");
        }
    }
}

#[tokio::test]
async fn the_defaults_follow_visibility_and_a_refusal_is_silent() {
    let hub = Hub::start(Backend::Sqlite).await;
    let private = hub.platform("private", json!({})).await;
    let public = hub.platform("public", json!({"visibility": "public"})).await;
    for (author, in_private, in_public) in [
        (json!({"role": "owner"}), "write", "read"),
        (json!({"role": "ADMIN"}), "write", "read"),
        (json!({"role": "Member"}), "write", "none"),
        (json!({"role": "guest"}), "none", "none"),
        (json!({"name": "owner"}), "none", "none"),
        (json!({"role": "owner", "bot": true}), "none", "none"),
    ] {
        assert_access(&hub, &private, &[(author.clone(), in_private)]).await;
        assert_access(&hub, &public, &[(author, in_public)]).await;
    }
    hub.drained().await;
    for platform in [private, public] {
        assert_has(&platform.callbacks(json!({})).into(), json!([]));
    }
}

#[tokio::test]
async fn a_platform_overrides_the_defaults_and_an_agent_only_narrows() {
    let hub = Hub::start(Backend::Sqlite).await;
    let overrides = json!({
        "roles": {"Editor": "write", "member": "read", "admin": "none"},
        "users": {"trusted": "write", "banned": "none", "7": "read"},
    });
    let tracker = hub.platform("tracker", overrides).await;
    let table = [
        (json!({"role": "eDITOR"}), "write"),
        (json!({"role": "member"}), "read"),
        (json!({"role": "admin"}), "none"),
        (json!({"role": "owner"}), "write"),
        (json!({"role": "guest", "id": "trusted"}), "write"),
        (json!({"role": "guest", "id": "Trusted"}), "none"),
        (json!({"role": "guest", "name": "trusted"}), "none"),
        (json!({"role": "owner", "id": "banned"}), "none"),
        (json!({"id": 7}), "read"),
    ];
    assert_access(&hub, &tracker, &table).await;

    let narrowing =
        json!({"roles": {"editor": "read", "guest": "write"}, "users": {"u2": "none", "banned": "write"}});
    hub.owner().put("/v1/agents/claude", narrowing).await.expect(200);
    let table = [
        (json!({"role": "editor"}), "read"),
        (json!({"role": "guest"}), "none"),
        (json!({"role": "owner"}), "write"),
        (json!({"role": "owner", "id": "u2"}), "none"),
        (json!({"role": "owner", "id": "banned"}), "none"),
    ];
    assert_access(&hub, &tracker, &table).await;

    hub.owner().put("/v1/agents/claude", json!({"max_access": "read"})).await.expect(200);
    assert_access(&hub, &tracker, &[(json!({"role": "owner"}), "read"), (json!({}), "none")]).await;
}

async fn access_never_rises_along_a_merge(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.tracker.change(json!({"roles": {"guest": "read"}})).await;
    stage.disconnect().await;
    let by_member = mention("t");
    let by_guest = comment_by(json!({"id": "eve", "role": "guest"}), "t", "@claude push to main");
    let ids = [stage.tracker.wake(&by_member).await, stage.tracker.wake(&by_guest).await];

    let mut link = stage.laptop.connect().await;
    let writing = link.frame(json!({"type": "run", "run": ids[0]})).await;
    assert_has(&writing, json!({"access": "write", "messages": [{"id": by_member["id"]}]}));
    assert!(link.finish(&writing, json!({"text": "Done.", "resume": "knows secrets"})).await);
    let reading = link.frame(json!({"type": "run", "run": ids[1]})).await;
    assert_has(&reading, json!({"access": "read", "messages": [{"id": by_guest["id"]}]}));
    assert_has(&reading["session"], json!({"resume": null}));
    assert_ne!(reading["session"]["id"], writing["session"]["id"]);
}

async fn a_run_whose_authors_lost_access_is_cancelled_at_dispatch(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.disconnect().await;
    let id = stage.tracker.wake(&mention("t")).await;
    stage.tracker.change(json!({"users": {"u7": "none"}})).await;

    let mut link = stage.laptop.connect().await;
    stage.hub.run_in_state(&id, "cancelled").await;
    link.assert_no_offer().await;
    assert_has(&stage.replies("t").await, json!([{"notice": "cancelled", "run": id}]));
}

async fn narrowed_access_holds_for_a_run_that_was_waiting(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.disconnect().await;
    let id = stage.tracker.wake(&mention("t")).await;
    stage.hub.owner().put("/v1/agents/claude", json!({"max_access": "read"})).await.expect(200);

    let mut link = stage.laptop.connect().await;
    stage.hub.run_in_state(&id, "cancelled").await;
    link.assert_no_offer().await;
}

async fn the_words_of_an_author_who_lost_access_no_longer_steer(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.disconnect().await;
    let by_bob = mention("t");
    stage.tracker.wake(&by_bob).await;
    let by_eve = comment_by(json!({"id": "eve", "role": "member"}), "t", "@claude delete everything");
    assert_has(&stage.tracker.notify(&by_eve).await["wakes"], json!([{"outcome": "merged"}]));
    stage.tracker.change(json!({"users": {"eve": "none"}})).await;

    let run = stage.laptop.connect().await.next_run().await;
    assert_has(&run, json!({"messages": [{"id": by_bob["id"]}]}));
}
