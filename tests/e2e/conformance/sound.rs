//! Every way of running the hub conforms.

use serde_json::json;

use super::{ids, passes};
use crate::harness::{Backend, Cluster, Hub, assert_has};

/// Only a plan limits the rate.
const UNPACED: &str = "--rate 1000";

async fn passes_all(backend: Backend) {
    let hub = Hub::start(backend).await;
    let report = passes(hub.url(), &hub, UNPACED).await;
    assert_has(&report, json!({"callbacks": {"mode": "sent"}}));
    assert_eq!(ids(&report, "skipped"), [""; 0]);
}

#[tokio::test]
async fn sqlite() {
    passes_all(Backend::Sqlite).await;
}

#[tokio::test]
async fn postgres() {
    passes_all(Backend::Postgres).await;
}

#[tokio::test]
async fn a_cluster_instance_by_path() {
    passes_all(Backend::Cluster).await;
}

/// As a provider hosts it: under a plan, and unable to call the tester's machine.
#[tokio::test]
async fn a_hosted_instance_by_subdomain_is_tested_by_pulling() {
    let builder = Cluster::builder().config("server.public_url", "http://hub.localhost");
    let cluster = builder.config("courier.allow", "[]").start().await;
    let alice = cluster.instance_from(json!({"name": "alice", "plan": "standard"})).await;
    let url = cluster.url().replace("127.0.0.1", "alice.hub.localhost");
    // Faster than the plan allows, so that it is told to wait.
    let report = passes(&url, &alice, "--resolve 127.0.0.1 --rate 40").await;
    assert_has(&report, json!({"callbacks": {"mode": "pulled"}}));
    assert_eq!(ids(&report, "skipped"), ["C8"]);
}

#[tokio::test]
async fn checks_take_turns_where_the_plan_is_nearly_full() {
    let cluster = Cluster::start().await;
    cluster.provider().put("/provider/v1/plans/tiny", json!({"daemons": 1})).await.expect(201);
    let alice = cluster.instance_from(json!({"name": "alice", "plan": "tiny"})).await;
    let report = passes(alice.url(), &alice, "--only D2,D6,D10,D11").await;
    assert_eq!((ids(&report, "pass"), ids(&report, "skipped")), (vec!["D2", "D6", "D10"], vec!["D11"]));
}
