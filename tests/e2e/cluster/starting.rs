//! Replicas start in any order, and only with the cluster's master key.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, Stage, agenthub, assert_has, run, until};

#[tokio::test]
async fn several_hubs_migrate_an_empty_database_at_once() {
    // The script starts them together, and gives up if one of them dies.
    let cluster = Cluster::builder().count("hub", 5).start().await;
    for number in 0..5 {
        let mut stage = Stage::on(cluster.instance(&format!("instance-{number}")).await).await;
        stage.cycle("t", "Done.").await;
        assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
    }
}

#[tokio::test]
async fn a_replica_with_another_master_key_is_refused() {
    let cluster = Cluster::start().await;
    for role in ["hub", "control"] {
        let member = cluster.take_down(&format!("{role}-1"), Signal::KILL).await;
        let mut replica = agenthub(cluster.dir());
        replica.args(["serve", "--roles", role, "--config", member.detail("config")]);
        replica.env("AGENTHUB__DATABASE__URL", cluster.database_url());
        replica.env("AGENTHUB__DATABASE__MASTER_KEY", "QW5vdGhlciBrZXksIG9mIHRoZSByaWdodCBsZW5ndGg=");
        let complaint = run(&mut replica).await.failure();
        assert!(complaint.contains("master"), "{complaint}");
    }
}

#[tokio::test]
async fn an_edge_that_starts_before_any_hub_is_not_ready_until_one_comes() {
    let cluster = Cluster::start().await;
    let alice = cluster.instance("alice").await;
    cluster.take_down("hub-1", Signal::KILL).await;
    let edges = ["ingress-1", "gateway-1"].map(|name| cluster.member(name));
    for edge in &edges {
        edge.signal(Signal::KILL);
        edge.ended().await;
        until("it to run again", async || edge.private().status_of("/livez").await == Some(200)).await;
        edge.private().get("/readyz").await.expect(503);
    }
    cluster.bring_up("hub-1").await;
    // Until then the proxy may still pass a request to one that it is about to mark as down.
    for name in ["ingress-1", "gateway-1", "control-1"] {
        cluster.ready(name).await;
    }
    for path in ["/v1/run", "/v1/daemon", "/v1/runs"] {
        until(path, async || alice.anonymous().status_of(path).await == Some(401)).await;
    }
    Stage::on(alice).await.cycle("t", "Done.").await;
}
