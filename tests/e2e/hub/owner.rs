//! The owner API's resources.

use serde_json::{Value, json};

use crate::harness::{Backend, Hub, Stage, assert_has, mention, on_every_backend, text, with};

on_every_backend!(
    a_resource_is_created_replaced_listed_and_deleted,
    replacing_keeps_the_credentials,
    settings_are_patched_field_by_field,
    lists_are_filtered_and_paged,
);

fn platform_spec(changes: Value) -> Value {
    with(
        json!({"callback": "https://tracker.example/hook", "visibility": "private", "agents": ["claude"]}),
        changes,
    )
}

async fn a_resource_is_created_replaced_listed_and_deleted(backend: Backend) {
    let hub = Hub::start(backend).await;
    let owner = hub.owner();
    let no_credential = json!({"name": "one", "secret": null, "token": null});
    for (kind, first, second) in [
        (
            "agents",
            json!({"scope": "user", "handoff_from": []}),
            json!({"scope": "thread", "handoff_from": ["codex"]}),
        ),
        ("platforms", platform_spec(json!({})), platform_spec(json!({"roles": {"editor": "write"}}))),
        ("daemons", json!({"agents": ["claude"]}), json!({"agents": ["claude", "lint"]})),
    ] {
        let (list, path) = (format!("/v1/{kind}"), format!("/v1/{kind}/one"));
        owner.get(&path).await.problem(404, "not_found");
        assert_has(&owner.put(&path, first.clone()).await.expect(201), first);
        let shown = with(second.clone(), no_credential.clone());
        assert_has(&owner.put(&format!("{list}/ONE"), second).await.expect(200), shown.clone());
        assert_has(&owner.get(&path).await.expect(200), shown.clone());
        let listed = owner.list(&list).await.into_iter().find(|item| item["name"] == "one");
        assert_has(&listed.unwrap(), shown);

        owner.delete(&path).await.expect(204);
        owner.get(&path).await.problem(404, "not_found");
        owner.delete(&path).await.problem(404, "not_found");
    }
    for implied in ["claude", "lint"] {
        assert_has(
            &owner.get(&format!("/v1/agents/{implied}")).await.expect(200),
            json!({"scope": "thread"}),
        );
    }
}

async fn replacing_keeps_the_credentials(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.tracker.change(json!({"actions": ["reply"]})).await;
    stage.hub.owner().put("/v1/daemons/laptop", json!({"agents": ["claude", "lint"]})).await.expect(200);
    stage.link = stage.laptop.connect().await;
    assert_has(&stage.cycle("t", "Done.").await, json!({"actions": ["reply"]}));
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
}

async fn settings_are_patched_field_by_field(backend: Backend) {
    let hub = Hub::start(backend).await;
    let defaults = hub.owner().get("/v1/settings").await.expect(200);
    assert_has(
        &defaults,
        json!({"hop_limit": 3, "thread_wakes_per_hour": 120, "run_expiry_secs": 7 * 86_400}),
    );

    tokio::join!(hub.settings(json!({"hop_limit": 5})), hub.settings(json!({"thread_wakes_per_hour": 9})));
    let expected = with(defaults, json!({"hop_limit": 5, "thread_wakes_per_hour": 9}));
    assert_eq!(hub.owner().get("/v1/settings").await.expect(200), expected);
}

async fn lists_are_filtered_and_paged(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.cycle("a", "Done.").await;
    stage.start_run("b").await;
    stage.disconnect().await;
    for thread in ["c", "a", "d"] {
        stage.tracker.wake(&mention(thread)).await;
    }
    stage.hub.daemon("server", &["b-2", "b1", "小助手", "z"]).await;

    let owner = stage.hub.owner();
    for (path, field, expected) in [
        ("/v1/runs?limit=2", "thread", &["d", "a", "c", "b", "a"][..]),
        ("/v1/runs?limit=1&state=queued", "thread", &["d", "a", "c"]),
        ("/v1/runs?thread=a&agent=claude", "state", &["queued", "completed"]),
        ("/v1/runs?agent=z", "state", &[]),
        ("/v1/agents?limit=2", "name", &["b-2", "b1", "claude", "z", "小助手"]),
    ] {
        let items = owner.list(path).await;
        assert_eq!(items.iter().map(|item| text(&item[field])).collect::<Vec<_>>(), expected, "{path}");
    }
    assert_has(&owner.get("/v1/runs?limit=2").await.expect(200), json!({"items": [{}, {}]}));
    owner.get("/v1/runs/run_unknown").await.problem(404, "not_found");
}

#[tokio::test]
async fn a_mistake_is_refused_by_name_and_changes_nothing() {
    let hub = Hub::start(Backend::Sqlite).await;
    let owner = hub.owner();
    let platform = |changes| ("/v1/platforms/p", platform_spec(changes));
    for ((path, body), field) in [
        (platform(json!({"role": {"guest": "none"}})), "role"),
        (platform(json!({"roles": {"guest": "admin"}})), "roles.guest"),
        (platform(json!({"visibility": "public", "agents": ["*"]})), "agents"),
        (platform(json!({"agents": ["not a name"]})), "agents[0]"),
        (platform(json!({"actions": ["reply", "merge"]})), "actions[1]"),
        (platform(json!({"callback": "tracker.example/hook"})), "callback"),
        (platform(json!({"callback": "ftp://tracker.example/hook"})), "callback"),
        (("/v1/platforms/p", json!({"callback": "https://tracker.example", "agents": ["a"]})), "visibility"),
        (
            ("/v1/platforms/p", json!({"callback": "https://tracker.example", "visibility": "public"})),
            "agents",
        ),
        (("/v1/daemons/d", json!({"agents": ["claude"], "slots": 4})), "slots"),
        (("/v1/agents/a", json!({"scope": "galaxy"})), "scope"),
        (("/v1/agents/not%20a%20name", json!({})), "name"),
    ] {
        owner.put(path, body).await.invalid(field);
    }
    for (patch, field) in [
        (json!({"hop_limt": 1}), "hop_limt"),
        (json!({"hop_limit": -1}), "hop_limit"),
        (json!({"run_expiry_secs": 0}), "run_expiry_secs"),
        (json!({"offline_notice_secs": 0}), "offline_notice_secs"),
    ] {
        owner.patch("/v1/settings", patch).await.invalid(field);
    }
    for (query, field) in [
        ("state=lost", "state"),
        ("treads=a", "treads"),
        ("limit=0", "limit"),
        ("limit=1001", "limit"),
        ("cursor=", "cursor"),
    ] {
        owner.get(&format!("/v1/runs?{query}")).await.invalid(field);
    }
    for list in ["/v1/platforms", "/v1/daemons", "/v1/agents"] {
        assert_has(&owner.list(list).await.into(), json!([]));
    }
}
