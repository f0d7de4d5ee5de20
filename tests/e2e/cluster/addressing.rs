//! An instance is found by its path or its subdomain, and the provider API by neither.

use serde_json::json;

use crate::harness::{Cluster, Instance, Sender, Stage, assert_has, mention};

#[tokio::test]
async fn a_path_and_a_subdomain_lead_to_the_same_instance() {
    let cluster = Cluster::builder().config("server.public_url", "https://hub.example").start().await;
    let by_path = cluster.instance("alice").await;
    cluster.instance("bob").await;
    let under = |host: &str| Instance::new(cluster.anonymous().with_host(host), by_path.owner_token());

    let mut stage = Stage::on(under("alice.hub.example")).await;
    let run = stage.start_run("t").await;
    stage.reply(&run, "By subdomain.").await;
    by_path.act(&run, json!({"type": "reply", "text": "By path."})).await.expect(202);
    assert_has(&stage.replies("t").await, json!([{"text": "By subdomain."}, {"text": "By path."}]));

    // Nothing signed or stored depends on the URL.
    let event = mention("other");
    stage.tracker.notify(&event).await;
    let again = Sender::new(by_path.anonymous(), &stage.tracker.sender().secret).send(&event).await;
    assert_has(&again.expect(202), json!({"duplicate": true}));

    for host in ["alice.hub.example:443", "ALICE.Hub.Example"] {
        under(host).run(&run["run"]).await;
    }
    under("bob.hub.example").owner().get("/v1/runs").await.problem(401, "unauthorized");
    for host in
        ["hub.example", "carol.hub.example", "x.alice.hub.example", "alicehub.example", "alice.example"]
    {
        under(host).owner().get("/v1/runs").await.problem(404, "not_found");
    }
    for path in ["/t/carol/v1/runs", "/t//v1/runs", "/t/a%00b/v1/runs", "/t/alice", "/t/bob/t/alice/v1/runs"]
    {
        cluster.anonymous().bearer(by_path.owner_token()).get(path).await.problem(404, "not_found");
    }
}

#[tokio::test]
async fn the_provider_api_is_at_the_root_alone() {
    let builder = Cluster::builder().config("server.public_url", "https://hub.example");
    let cluster = builder.config("server.instance_urls", "subdomain").start().await;
    let alice = cluster.instance("alice").await;
    let provider = cluster.provider();
    let instances = provider.with_host("hub.example").list("/provider/v1/instances").await;
    assert_has(&instances.into(), json!([{"name": "alice", "url": "https://alice.hub.example"}]));

    for client in
        [provider.with_host("alice.hub.example"), alice.anonymous().bearer(&cluster.provider_token())]
    {
        client.get("/provider/v1/instances").await.problem(404, "not_found");
        client.post("/provider/v1/instances", json!({"name": "bob"})).await.problem(404, "not_found");
        client.get("/v1/runs").await.problem(401, "unauthorized");
    }
}
