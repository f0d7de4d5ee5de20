//! What a plan's retention prunes, days later.

use std::time::Duration;

use serde_json::json;

use super::{account, limited, put_plan, used};
use crate::harness::{Answer, Cluster, Stage, assert_has, mention, text, until};

const DAY: Duration = Duration::from_hours(24);

#[tokio::test]
async fn finished_work_is_pruned_and_open_work_is_not() {
    let mut cluster = Cluster::start().await;
    let mut alice = Stage::on(limited(&cluster, "alice", json!({"retention_days": 2})).await).await;
    let mut bob = Stage::on(limited(&cluster, "bob", json!({})).await).await;
    alice.hub.settings(json!({"run_expiry_secs": 30 * DAY.as_secs()})).await;
    let event = mention("done");
    let done = alice.offer(&event).await;
    alice.link.complete(&done, "Fixed.").await;
    let failed = alice.start_run("failed").await;
    assert!(alice.link.finish(&failed, json!({"outcome": "failed"})).await);
    let open = alice.start_run("open").await;
    bob.cycle("t", "Fixed.").await;
    for stage in [&alice, &bob] {
        stage.hub.drained().await;
        // It would refuse a callback from the future.
        stage.tracker.change(json!({"actions": []})).await;
    }
    let is_gone = async |run: &serde_json::Value| {
        alice.hub.owner().get(&format!("/v1/runs/{}", text(&run["run"]))).await.status == 404
    };
    let repeat_at = async |later: Duration| {
        let (sender, body) = (alice.tracker.sender(), event.to_string());
        let headers = sender.headers("msg_later", later.as_secs().cast_signed(), &body);
        Answer::to(sender.request(headers, &body)).await.expect(202)
    };

    cluster.restart_later(3 * DAY).await;
    until("the finished run to go", async || is_gone(&done).await).await;
    assert!(!is_gone(&failed).await, "it can still be retried");
    assert!(alice.hub.ledger(json!({"kind": "wake.queued"})).await.is_empty());
    assert_has(&repeat_at(3 * DAY).await, json!({"duplicate": true}));

    assert_eq!(bob.hub.owner().list("/v1/runs").await.len(), 1);
    put_plan(&cluster, "bob", json!({"retention_days": 1})).await;
    until("the new retention", async || bob.hub.owner().list("/v1/runs").await.is_empty()).await;
    let ledger_bytes = "SELECT coalesce(sum(octet_length(doc)), 0) FROM ledger, instances
        WHERE instance = id AND name = 'bob'";
    until("only the ledger's rest to count", async || {
        let bytes: i64 = cluster.sql(ledger_bytes).await.trim().parse().unwrap();
        account(&cluster, "bob").await["stored_bytes"] == bytes
    })
    .await;

    // Its text goes after a week, and the run itself at the next sweep after that.
    cluster.restart_later(8 * DAY).await;
    let held = "SELECT count(*) FROM runs WHERE state = 'failed' AND due_at IS NOT NULL";
    until("the failed run's text to go", async || cluster.sql(held).await.trim() == "0").await;
    cluster.restart_later(9 * DAY).await;
    until("the failed run to go", async || is_gone(&failed).await).await;
    assert_has(&used(&cluster, "alice").await, json!({"events": 3, "runs": 3}));
    assert_has(&repeat_at(9 * DAY).await, json!({"duplicate": false}));
    alice.laptop.connect_holding(&[&open]).await.complete(&open, "At last.").await;
}
