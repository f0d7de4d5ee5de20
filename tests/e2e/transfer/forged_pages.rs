//! An owner can send any page. None may reach a neighbour, take over the instance or get round the plan.

use serde_json::{Value, json};

use super::{Furnished, assert_empty, seen};
use crate::harness::{Answer, Cluster, Instance, Stage, assert_has, comment, mention};
use crate::provider::limited;

async fn step(instance: &Instance, step: Value) -> Value {
    instance.owner().post("/v1/transfer", step).await.expect(200)
}

/// The first, with every row, and the last, with the counts.
async fn pages_of(instance: &Instance) -> [Value; 2] {
    let copy = step(instance, json!({"step": "copy"})).await["copy"].clone();
    let first = instance.owner().post("/v1/transfer/read", json!({"copy": copy})).await.expect(200);
    let query = json!({"copy": copy, "cursor": first["next"], "finish": true});
    [first, instance.owner().post("/v1/transfer/read", query).await.expect(200)]
}

async fn clear(instance: &Instance) {
    while step(instance, json!({"step": "clear"})).await["state"] == "clearing" {}
}

async fn write(instance: &Instance, page: &Value) -> Answer {
    instance.owner().post("/v1/transfer/write", page.clone()).await
}

fn rows_in<'a>(page: &'a mut Value, table: &str) -> impl Iterator<Item = &'a mut Value> {
    page["rows"].as_array_mut().unwrap().iter_mut().filter(move |row| row[0] == table)
}

#[tokio::test]
async fn a_twin_on_the_same_cluster_leaves_the_original_alone() {
    let cluster = Cluster::start().await;
    let Furnished { mut stage, running, .. } = Furnished::on(cluster.instance("alice").await).await;
    let ([first, last], twin) = (pages_of(&stage.hub).await, cluster.instance("twin").await);
    let before = seen(&stage.hub).await;

    write(&stage.hub, &first).await.problem(409, "conflict");
    clear(&twin).await;
    write(&twin, &last).await.problem(409, "conflict");
    for page in [&first, &first, &last] {
        write(&twin, page).await.expect(204);
    }
    step(&twin, json!({"step": "activate", "copy": first["copy"]})).await;
    // Its rows name the original's socket, runs and deliveries.
    stage.tracker_at(&twin).send(&mention("only the twin's")).await.expect(202);
    twin.owner().trigger(&format!("/v1/runs/{}/cancel", running["run"].as_str().unwrap())).await.expect(200);

    stage.link.assert_no_offer().await;
    assert_eq!(seen(&stage.hub).await, before);
    stage.link.complete(&running, "Not cancelled.").await;
    assert_has(&stage.hub.run(&running["run"]).await, json!({"state": "completed"}));
}

#[tokio::test]
async fn an_unsound_page_is_refused_whole() {
    let cluster = Cluster::start().await;
    let alice = Furnished::on(cluster.instance("alice").await).await.stage.hub;
    let ([first, _], target) = (pages_of(&alice).await, cluster.instance("target").await);
    let with_row = |row: Value| {
        let mut page = first.clone();
        page["rows"].as_array_mut().unwrap().push(row);
        page
    };
    let mut twisted = first.clone();
    rows_in(&mut twisted, "runs").for_each(|row| row[1] = json!("run_other"));
    let mut newer = first.clone();
    newer["format"] = json!(2);

    clear(&target).await;
    for (page, status) in [
        (with_row(json!(["instances", 1, {}])), 400),
        (with_row(json!(["runs; DROP TABLE runs", "x", null])), 400),
        (with_row(json!(["catalog", "owner", null])), 400),
        (with_row(json!(["ledger", [1, "00"], "{}"])), 400),
        (with_row(json!(["ledger", [i64::MAX, "00"], "{}"])), 400),
        (twisted, 400),
        (newer, 422),
    ] {
        assert_eq!(write(&target, &page).await.status, status);
        assert_empty(&target).await;
    }
    write(&target, &first).await.expect(204);
}

#[tokio::test]
async fn a_plan_goes_by_the_rows_and_not_by_what_a_page_says() {
    let cluster = Cluster::start().await;
    let mut stage = Stage::on(cluster.instance("alice").await).await;
    stage.disconnect().await;
    stage.hub.platform("blog", json!({})).await;
    for thread in ["a", "b"] {
        stage.tracker.wake(&comment(thread, &format!("@claude {}", "x".repeat(100_000)))).await;
    }
    let [mut page, _] = pages_of(&stage.hub).await;
    page["contents"] = Value::Null;
    rows_in(&mut page, "runs").for_each(|row| row[2]["input_bytes"] = json!(1));

    for (limit, most) in [("platforms", 1), ("waiting_runs", 1), ("storage_bytes", 150_000)] {
        let target = limited(&cluster, &limit.replace('_', "-"), json!({limit: most})).await;
        clear(&target).await;
        assert!(write(&target, &page).await.problem(409, "conflict").to_string().contains("plan"), "{limit}");
        assert_empty(&target).await;
    }
}
