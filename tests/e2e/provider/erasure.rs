//! Deleting an instance.

use std::time::Duration;

use serde_json::json;

use super::{INSTANCES, account, limited, trigger, used};
use crate::harness::{Cluster, Stage, assert_has, mention, unique, until};

#[tokio::test]
async fn a_deleted_instance_is_hidden_then_erased_but_for_its_name_and_usage() {
    let mut cluster = Cluster::start().await;
    let (provider, path) = (cluster.provider(), format!("{INSTANCES}/alice"));
    let mut alice = Stage::on(limited(&cluster, "alice", json!({})).await).await;
    let mut bob = Stage::on(cluster.instance("bob").await).await;
    let (hers, his) = (unique("thread"), unique("thread"));
    alice.cycle(&hers, "Fixed.").await;
    alice.hub.drained().await;
    let unfinished = alice.start_run(&hers).await;
    let neighbours = bob.start_run(&his).await;
    // That run will expire, and the platform would refuse a notice from the future.
    bob.tracker.change(json!({"actions": []})).await;

    assert_has(&provider.delete(&path).await.expect(200), json!({"state": "deleted"}));
    alice.tracker.send(&mention(&hers)).await.problem(404, "not_found");
    alice.hub.owner().get("/v1/runs").await.problem(404, "not_found");
    alice.link.closed().await;
    assert_eq!(alice.laptop.refusal().await, 404);
    provider.post(INSTANCES, json!({"name": "alice"})).await.problem(409, "conflict");
    provider.delete("/provider/v1/plans/alice").await.problem(409, "conflict");

    assert_has(&trigger(&cluster, "alice", "resume").await, json!({"state": "active", "erase_at": null}));
    alice.link = alice.laptop.connect_holding(&[&unfinished]).await;
    alice.link.complete(&unfinished, "Still here.").await;
    alice.hub.drained().await;
    alice.start_run(&hers).await;
    provider.delete(&path).await.expect(200);
    alice.link.closed().await;

    cluster.restart_later(Duration::from_hours(7 * 24 + 1)).await;
    let done = "SELECT count(*) FROM instances WHERE erase_at IS NULL AND length(wrapped_key) = 0";
    until("the erasure", async || cluster.sql(done).await.trim() == "1").await;
    assert_has(&account(&cluster, "alice").await, json!({"state": "erased", "stored_bytes": 0}));
    let dump = String::from_utf8_lossy(&cluster.stored().await["the Postgres dump"]).into_owned();
    assert!(!dump.contains(&hers) && dump.contains(&his));
    bob.hub.run(&neighbours["run"]).await;
    assert_has(&used(&cluster, "alice").await, json!({"events": 3, "runs": 3, "deliveries": 2}));

    provider.trigger(&format!("{path}/resume")).await.problem(409, "conflict");
    provider.post(INSTANCES, json!({"name": "alice"})).await.problem(409, "conflict");
    provider.delete("/provider/v1/plans/alice").await.expect(204);
    alice.hub.owner().get("/v1/runs").await.problem(404, "not_found");
}
