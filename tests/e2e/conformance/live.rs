//! An instance that is in use is left as it was.

use rustix::process::Signal;
use serde_json::json;

use super::{Suite, assert_left_as, contents, ids, passes};
use crate::harness::{Backend, Hub, Stage, agenthub, assert_has, run, until};

#[tokio::test]
async fn real_agents_and_rules_notice_nothing() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    stage.tracker.change(json!({"agents": ["*"]})).await;
    let action = json!({"type": "run", "agent": "claude", "platform": "tracker", "prompt": "Look."});
    let rules = json!({"rules": [{"name": "all", "from": ["*"], "actions": [action]}]});
    stage.hub.owner().put("/v1/rules", rules).await.expect(200);
    stage.hub.settings(json!({"hop_limit": 5, "thread_wakes_per_hour": 21, "offline_notice_secs": 1})).await;

    let cautious = passes(stage.hub.url(), &stage.hub, "--only T").await;
    assert_eq!(ids(&cautious, "pass"), [""; 0]);
    assert_eq!(stage.hub.ledger(json!({"kind": "rules.saved"})).await.len(), 1);
    let allowed = passes(stage.hub.url(), &stage.hub, "--change-rules --rate 1000").await;
    assert_eq!(ids(&allowed, "skipped"), [""; 0]);

    assert!(stage.hub.owner().list("/v1/runs?agent=claude").await.is_empty());
    assert!(stage.tracker.callbacks(json!({})).is_empty());
    stage.link = stage.laptop.connect().await;
    stage.cycle("t", "Done.").await;
}

#[tokio::test]
async fn an_interrupted_run_cleans_up() {
    let hub = Hub::start(Backend::Sqlite).await;
    let before = contents(&hub).await;
    let mut suite = Suite::start(hub.url(), &hub, "--json --only T,D --rate 1");
    until("a rule of the suite", async || contents(&hub).await["rules"] != before["rules"]).await;
    suite.process.signal(Signal::INT);
    let (status, report) = suite.report().await;
    assert_eq!((status, ids(&report, "fail")), (1, vec![]));
    assert_has(&report, json!({"interrupted": true, "leftovers": []}));
    assert_left_as(&hub, &before).await;
}

#[tokio::test]
async fn the_environment_names_the_hub_and_mistakes_are_explained() {
    let (hub, home) = (Hub::start(Backend::Sqlite).await, tempfile::tempdir().unwrap());
    let suite = async |token: &str, only: &str| {
        let mut command = agenthub(home.path());
        command.env("AGENTHUB_URL", hub.url()).env("AGENTHUB_TOKEN", token);
        run(command.args(["conformance", "--only", only])).await
    };
    let printed = suite(hub.owner_token(), "G1").await.success();
    assert!(printed.starts_with("pass     G1 ") && printed.ends_with("1 passed, 0 failed, 0 skipped.\n"));
    assert!(
        suite(hub.owner_token(), "G99").await.failure().contains("no requirement or group is called `G99`")
    );
    assert!(suite("aho_wrong", "G1").await.failure().contains("status 401"));
    hub.settings(json!({"thread_wakes_per_hour": 2})).await;
    assert!(
        suite(hub.owner_token(), "G1").await.failure().contains("`thread_wakes_per_hour` to be at least")
    );
}
