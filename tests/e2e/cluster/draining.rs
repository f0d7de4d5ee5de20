//! SIGTERM of any role fails no request and restarts no run.

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{
    Cluster, Excused, Process, Sender, Stage, Traffic, agenthub, assert_has, isolated, mention, run, until,
};

#[tokio::test]
async fn every_process_is_replaced_in_turn_under_traffic() {
    let cluster = Cluster::builder().replicas(2).start().await;
    let mut bob = Stage::on(cluster.instance("bob").await).await;
    let held = bob.start_run("t").await;
    let traffic = Traffic::prepare(&cluster.instance("alice").await, Excused::Nothing).await;

    let rollout = async {
        for number in 1..=2 {
            for role in ["ingress", "gateway", "hub", "courier", "control"] {
                let name = format!("{role}-{number}");
                cluster.take_down(&name, Signal::TERM).await;
                traffic.more_replies(6).await;
                cluster.bring_up(&name).await;
            }
        }
    };
    let owner_at_work = async {
        loop {
            traffic.more_replies(1).await;
            bob.hub.settings(json!({"hop_limit": 4})).await;
            assert_has(&bob.hub.run(&held["run"]).await, json!({"state": "running", "attempt": 1}));
        }
    };
    let mut reconnections = 0;
    let daemon_at_work = async {
        loop {
            assert_eq!(bob.link.closed().await.code, 1012);
            bob.link = bob.laptop.connect_holding(&[&held]).await;
            reconnections += 1;
        }
    };
    tokio::select! {
        () = traffic.during(rollout) => {}
        () = owner_at_work => {}
        () = daemon_at_work => {}
    }

    assert!(reconnections > 0);
    bob.link.complete(&held, "Done.").await;
    assert_has(&bob.replies("t").await, json!([{"text": "Done."}]));
}

#[tokio::test]
async fn readiness_drops_while_requests_are_still_served() {
    let cluster = Cluster::builder().config("server.drain_delay_secs", "300").start().await;
    let mut stage = Stage::on(cluster.instance("alice").await).await;
    let edges = ["ingress-1", "gateway-1", "control-1"].map(|name| cluster.member(name));
    for edge in &edges {
        edge.signal(Signal::TERM);
        until("readiness to drop", async || edge.private().status_of("/readyz").await == Some(503)).await;
        edge.private().get("/livez").await.expect(200);
    }

    let [ingress, _, control] = edges.map(|edge| edge.serving(&stage.hub));
    Sender::new(ingress.anonymous(), &stage.tracker.sender().secret).send(&mention("t")).await.expect(202);
    let run = stage.link.next_run().await;
    stage.link.complete(&run, "Done.").await;
    control.run_in_state(&run["run"], "completed").await;
}

#[tokio::test]
async fn a_real_daemon_keeps_its_agent_working_while_its_gateway_is_replaced() {
    let cluster = Cluster::start().await;
    let alice = cluster.instance("alice").await;
    let tracker = alice.platform("tracker", json!({})).await;
    let home = TempDir::new().unwrap();
    let repository =
        "git init -q shop; git -C shop -c user.name=a -c user.email=a@b commit -qm a --allow-empty";
    run(isolated("sh", home.path()).args(["-ec", repository])).await.success();
    let agent = "agenthub reply Working. >/dev/null; while [ -d ~ ] && [ ! -e ~/go ]; do sleep 0.02; done; echo Fixed.";
    let config = format!(
        "url = '{}'\ntoken = '{}'\n[agents.claude]\nworkspace = 'shop'\ndriver = 'command'\ncommand = {}",
        alice.url(),
        alice.daemon("laptop", &["claude"]).await.token,
        json!(["sh", "-c", agent]),
    );
    std::fs::write(home.path().join("daemon.toml"), config).unwrap();
    let _daemon = Process::spawn(agenthub(home.path()).args(["daemon", "--config", "daemon.toml"]));

    let id = tracker.wake(&mention("t")).await;
    tracker.callback(json!({"text": "Working."})).await;
    cluster.take_down("gateway-1", Signal::TERM).await;
    alice.daemon_online("laptop", false).await;
    cluster.bring_up("gateway-1").await;
    alice.daemon_online("laptop", true).await;
    std::fs::write(home.path().join("go"), "").unwrap();

    assert_has(&alice.run_in_state(&id, "completed").await, json!({"attempt": 1}));
    alice.drained().await;
    assert_has(&tracker.callbacks(json!({})).into(), json!([{"text": "Working."}, {"text": "Fixed."}]));
}
