//! The provider API's own rules.

use axum::http::Method;
use serde_json::{Value, json};

use super::{INSTANCES, account, put_plan, trigger};
use crate::harness::{Answer, Cluster, assert_has, text};

#[tokio::test]
async fn instances_are_created_once_listed_changed_and_audited() {
    let cluster = Cluster::builder().config("provider.default_plan", "standard").start().await;
    let provider = cluster.provider();
    let created = provider.post(INSTANCES, json!({"name": "alice"})).await.expect(201);
    let url = format!("{}/t/alice", cluster.url());
    assert_has(&created, json!({"name": "alice", "url": url, "state": "active", "plan": "standard"}));
    let settings = async |token: &Value| {
        cluster.anonymous().bearer(text(token)).get("/t/alice/v1/settings").await.status
    };
    assert_eq!(settings(&created["owner_token"]).await, 200);

    let again = provider.post(INSTANCES, json!({"name": "alice", "plan": "standard"})).await.expect(200);
    assert_has(&again, json!({"created_at": created["created_at"], "owner_token": null}));
    provider.post(INSTANCES, json!({"name": "alice", "plan": "unlimited"})).await.problem(409, "conflict");
    for name in ["", "Alice", "-a", "a.b", "a/b", &"a".repeat(64)] {
        provider.post(INSTANCES, json!({"name": name})).await.invalid("name");
    }
    provider.post(INSTANCES, json!({"name": "bob", "plan": "gold"})).await.invalid("plan");
    provider.post(INSTANCES, json!({"name": "bob", "plna": "gold"})).await.problem(422, "invalid_field");
    provider.get(&format!("{INSTANCES}/bob")).await.problem(404, "not_found");
    provider.trigger(&format!("{INSTANCES}/%00/suspend")).await.problem(404, "not_found");

    let alice = format!("{INSTANCES}/alice");
    provider.patch(&alice, json!({"plan": "gold"})).await.invalid("plan");
    for _ in 0..2 {
        provider.patch(&alice, json!({"plan": "unlimited"})).await.expect(200);
    }
    assert_has(&account(&cluster, "alice").await, json!({"plan": "unlimited", "owner_token": null}));
    let reset = trigger(&cluster, "alice", "reset-owner-token").await;
    assert_eq!((settings(&created["owner_token"]).await, settings(&reset["owner_token"]).await), (401, 200));

    for name in ["d", "c", "b"] {
        cluster.instance(name).await;
    }
    trigger(&cluster, "c", "suspend").await;
    let names = async |query: &str| -> Vec<Value> {
        provider.list(&format!("{INSTANCES}?{query}")).await.iter().map(|it| it["name"].clone()).collect()
    };
    assert_eq!(names("limit=3").await, ["alice", "b", "c", "d"]);
    assert_eq!(names("limit=1&state=active").await, ["alice", "b", "d"]);
    provider.get(&format!("{INSTANCES}?limit=1001")).await.invalid("limit");

    let audit = Value::from(provider.list("/provider/v1/audit?instance=alice&limit=2").await);
    let expected = json!([
        {"seq": 1, "action": "instance.created", "plan": "standard"},
        {"seq": 2, "action": "instance.plan_changed", "plan": "unlimited", "previous_plan": "standard"},
        {"seq": 3, "action": "instance.owner_token_reset"},
    ]);
    assert_has(&audit, expected);
    let latest = provider.get("/provider/v1/audit?order=desc&limit=1").await.expect(200);
    assert_has(&latest, json!({"items": [{"action": "instance.suspended", "instance": "c"}]}));
    provider.get("/provider/v1/audit?cursor=x").await.invalid("cursor");
    let kept = format!("{audit}{}", cluster.logs());
    assert!(!kept.contains(text(&reset["owner_token"])) && !kept.contains(&cluster.provider_token()));
}

#[tokio::test]
async fn plans_are_checked_and_stay_while_in_use() {
    let cluster = Cluster::start().await;
    let (provider, gold) = (cluster.provider(), "/provider/v1/plans/gold");
    provider.put(gold, json!({"daemons": 2, "agents": 3})).await.expect(201);
    for _ in 0..2 {
        provider.put(gold, json!({"daemons": 5})).await.expect(200);
    }
    assert_has(&provider.get(gold).await.expect(200), json!({"name": "gold", "daemons": 5, "agents": null}));
    provider.put(gold, json!({"retention_days": 0})).await.invalid("retention_days");
    provider.put(gold, json!({"daemons": -1})).await.invalid("daemons");
    provider.put(gold, json!({"deamons": 1})).await.problem(422, "invalid_field");
    let listed = provider.list("/provider/v1/plans?limit=2").await.into();
    assert_has(&listed, json!([{"name": "gold"}, {"name": "standard"}, {"name": "unlimited"}]));

    provider.delete("/provider/v1/plans/unlimited").await.problem(409, "conflict");
    cluster.instance_from(json!({"name": "alice", "plan": "gold"})).await;
    provider.delete(gold).await.problem(409, "conflict");
    provider.patch(&format!("{INSTANCES}/alice"), json!({"plan": "standard"})).await.expect(200);
    provider.delete(gold).await.expect(204);
    provider.delete(gold).await.problem(404, "not_found");

    let mut audit = provider.list("/provider/v1/audit").await;
    audit.retain(|entry| entry["instance"].is_null());
    let saved = |daemons| json!({"action": "plan.saved", "plan": "gold", "limits": {"daemons": daemons}});
    assert_has(&audit.into(), json!([saved(2), saved(5), {"action": "plan.deleted", "plan": "gold"}]));
}

#[tokio::test]
async fn every_call_needs_the_provider_token_and_that_token_opens_no_instance() {
    let cluster = Cluster::start().await;
    let (alice, root, token) =
        (cluster.instance("alice").await, cluster.anonymous(), cluster.provider_token());
    put_plan(&cluster, "alice", json!({})).await;
    let strangers = [root.clone(), root.bearer(alice.owner_token()), root.bearer(&token[..token.len() - 1])];
    let document = root.get("/v1/openapi.json").await.expect(200);
    let mut calls = 0;
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys().filter(|_| path.starts_with("/provider/")) {
            let (method, path): (Method, _) =
                (method.to_uppercase().parse().unwrap(), path.replace("{name}", "alice"));
            for stranger in &strangers {
                Answer::to(stranger.request(method.clone(), &path)).await.problem(401, "unauthorized");
            }
            calls += 1;
        }
    }
    assert_eq!(calls, 17);
    assert_eq!(cluster.provider().list("/provider/v1/audit").await.len(), 2);

    let as_provider = alice.anonymous().bearer(&token);
    as_provider.get("/v1/settings").await.problem(401, "unauthorized");
    as_provider.get(INSTANCES).await.problem(404, "not_found");
}
