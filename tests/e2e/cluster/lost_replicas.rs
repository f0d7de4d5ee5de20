//! A process that dies or hangs is worked around.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, Daemon, Excused, Stage, Traffic, assert_has, mention};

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
