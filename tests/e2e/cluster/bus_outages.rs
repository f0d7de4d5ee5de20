//! NATS and Redis hold nothing that cannot be done without, or rebuilt.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Client, Cluster, Stage, assert_has, unique, until};

/// How many offers have entered the queue since it was made.
async fn queued(cluster: &Cluster) -> u64 {
    let monitor = Client::new(&format!("http://{}", cluster.member("nats-1").detail("monitor")), []);
    if monitor.status_of("/healthz").await != Some(200) {
        return 0;
    }
    let report = monitor.get("/jsz?streams=true").await.expect(200);
    report["account_details"][0]["stream_detail"][0]["state"]["last_seq"].as_u64().unwrap_or(0)
}

async fn routes(cluster: &Cluster) -> usize {
    cluster.redis(&["KEYS", "agenthub:route:*"]).await.lines().count()
}

#[tokio::test]
async fn the_cycle_goes_on_without_them_and_they_are_rebuilt_when_they_come_back_empty() {
    let cluster = Cluster::builder().count("hub", 2).start().await;
    let before = cluster.members_in("hub");
    let mut stage = Stage::on(cluster.instance("alice").await).await;
    let mut cycle = async || {
        let thread = unique("t");
        let run = stage.cycle(&thread, "Done.").await;
        assert_eq!(run["attempt"], 1);
        assert_has(&stage.replies(&thread).await, json!([{"text": "Done."}]));
    };

    for _ in ["as they start", "after a wipe"] {
        until("the daemon's route in Redis", async || routes(&cluster).await == 1).await;
        until("an offer in JetStream", async || {
            cycle().await;
            queued(&cluster).await > 0
        })
        .await;

        cluster.take_down("redis", Signal::KILL).await;
        cycle().await;
        let nats = cluster.take_down("nats-1", Signal::KILL).await;
        cycle().await;
        std::fs::remove_dir_all(nats.detail("data")).unwrap();
        cluster.bring_up("nats-1").await;
        cluster.bring_up("redis").await;
    }
    until("the daemon's route in Redis", async || routes(&cluster).await == 1).await;
    assert_eq!(cluster.members_in("hub"), before);
}

#[tokio::test]
async fn a_daemon_connects_and_works_while_they_hang() {
    let cluster = Cluster::start().await;
    for name in ["nats-1", "redis"] {
        cluster.member(name).signal(Signal::STOP);
    }
    let mut stage = Stage::on(cluster.instance("alice").await).await;
    stage.cycle("t", "Done.").await;
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
}
