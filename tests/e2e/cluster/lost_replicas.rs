//! A process that dies or hangs is worked around.

use std::time::{Duration, UNIX_EPOCH};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, Daemon, Excused, Relay, Stage, Traffic, assert_has, mention, until};

#[tokio::test]
async fn a_paused_gateway_is_given_up_and_exits_when_it_wakes() {
    let cluster = Cluster::builder().count("gateway", 2).start().await;
    let mut stage = Stage::on(cluster.instance("alice").await).await;
    let [paused, other] = ["gateway-1", "gateway-2"].map(|name| cluster.member(name));
    let [at_paused, at_other] = [&paused, &other]
        .map(|gateway| Daemon::new(gateway.serving(&stage.hub).url(), &stage.laptop.token, &["claude"]));
    stage.link = at_paused.connect().await;
    let held = stage.start_run("held").await;

    paused.signal(Signal::STOP);
    stage.hub.daemon_online("laptop", false).await;
    let waiting = stage.tracker.wake(&mention("waiting")).await;
    let mut link = at_other.connect_holding(&[&held]).await;
    assert_has(&link.next_run().await, json!({"run": waiting, "attempt": 1}));

    paused.signal(Signal::CONT);
    paused.ended().await;
    assert!(stage.link.closed().await.code < 4000, "the daemon was told not to come back");
    cluster.ready("gateway-1").await;

    // Its last words took nothing from the newer connection.
    stage.link = link;
    stage.link.complete(&held, "Done.").await;
    stage.cycle("later", "Done.").await;
    assert_has(&stage.hub.run(&held["run"]).await, json!({"state": "completed", "attempt": 1}));
}

#[tokio::test]
async fn either_hub_serves_an_instance_while_the_other_is_dead_or_hangs() {
    let cluster = Cluster::builder().count("hub", 2).start().await;
    let traffic = Traffic::prepare(&cluster.instance("alice").await, Excused::Unavailable).await;
    let losses = async {
        for name in ["hub-1", "hub-2"] {
            traffic.more_replies(10).await;
            cluster.take_down(name, Signal::KILL).await;
            traffic.more_replies(20).await;
            cluster.bring_up(name).await;
        }
        for hub in cluster.members_in("hub") {
            traffic.more_replies(10).await;
            hub.signal(Signal::STOP);
            traffic.more_replies(20).await;
            hub.signal(Signal::CONT);
        }
    };
    traffic.during(losses).await;
}

#[tokio::test]
async fn a_dead_couriers_callbacks_do_not_wait_for_their_leases() {
    let cluster = Cluster::builder().config("courier.timeout_secs", "300").start().await;
    let mut stage = Stage::on(cluster.instance("alice").await).await;
    stage.tracker.hang();
    stage.cycle("t", "Done.").await;
    stage.tracker.wait_for_tries(json!({}), 1).await;

    stage.tracker.answer_status(200);
    cluster.member("courier-1").signal(Signal::KILL);
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
}

#[tokio::test]
async fn a_hub_that_loses_the_database_leaves_its_instances_to_the_other() {
    let cluster = Cluster::builder().own_postgres().count("hub", 2).start().await;
    let tracker = cluster.instance("alice").await.platform("tracker", json!({})).await;
    let postgres = cluster.member("postgres").detail("address").to_owned();
    // One of the two is the instance's own.
    for name in ["hub-1", "hub-2"] {
        let relay = Relay::to(postgres.parse().unwrap()).await;
        let address = relay.address.to_string();
        let hub = cluster.reconfigure(name, |config| config.replace(&postgres, &address)).await;
        let ingress = cluster.member("ingress-1").private();
        until("both links", async || {
            ingress.get("/metrics").await.body.as_str().unwrap().contains("agenthub_hub_links 2")
        })
        .await;

        drop(relay);
        until("an unready hub", async || hub.private().status_of("/readyz").await == Some(503)).await;
        until("a 202", async || tracker.send(&mention("t")).await.status == 202).await;
        cluster.reconfigure(name, |config| config.replace(&address, &postgres)).await;
    }
}

#[tokio::test]
async fn a_role_follows_the_hubs_name_to_a_new_address() {
    let hosts = tempfile::NamedTempFile::new().unwrap();
    let point_at = |ip: &str, version: u64| {
        std::fs::write(hosts.path(), format!("{ip} hubs.test\n")).unwrap();
        // The wrapper reads the file again only when its time, in seconds, has changed.
        hosts.as_file().set_modified(UNIX_EPOCH + Duration::from_secs(version)).unwrap();
    };
    point_at("127.0.0.2", 1);
    let builder = Cluster::builder().env("LD_PRELOAD", "libnss_wrapper.so");
    let cluster = builder.env("NSS_WRAPPER_HOSTS", hosts.path().to_str().unwrap()).start().await;
    let tracker = cluster.instance("alice").await.platform("tracker", json!({})).await;
    let hub = cluster.member("hub-1").detail("address").to_owned();
    let old = Relay::at("127.0.0.2:0", hub.parse().unwrap()).await;
    let port = old.address.port();
    let _new = Relay::at(&format!("127.0.0.3:{port}"), hub.parse().unwrap()).await;
    let ingress =
        cluster.reconfigure("ingress-1", |config| config.replace(&hub, &format!("hubs.test:{port}"))).await;

    drop(old);
    until("an unready ingress", async || ingress.private().status_of("/readyz").await == Some(503)).await;
    point_at("127.0.0.3", 2);
    until("a 202", async || tracker.send(&mention("t")).await.status == 202).await;
}
