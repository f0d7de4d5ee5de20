//! Each limit of a plan refuses before anything is accepted.

use futures_util::future::join_all;
use serde_json::json;

use super::{INSTANCES, account, limited, put_plan, used};
use crate::harness::{Answer, Cluster, assert_has, comment, mention, until};

#[track_caller]
fn assert_over(answer: Answer, code: &str) {
    assert!(answer.headers.contains_key("retry-after"), "{answer:?}");
    answer.problem(429, code);
}

#[tokio::test]
async fn daemons_platforms_and_agents_are_counted() {
    let cluster = Cluster::start().await;
    let alice = limited(&cluster, "alice", json!({"daemons": 1, "platforms": 1, "agents": 2})).await;
    let (owner, tracker) = (alice.owner(), alice.platform("tracker", json!({})).await);
    alice.daemon("laptop", &["claude", "codex"]).await;

    let blog = json!({"callback": tracker.callback_url(), "visibility": "private", "agents": ["claude"]});
    let desktop = json!({"agents": ["claude"]});
    assert_over(owner.put("/v1/platforms/blog", blog).await, "plan_limit");
    assert_over(owner.put("/v1/daemons/desktop", desktop.clone()).await, "plan_limit");
    assert_over(owner.put("/v1/agents/lint", json!({})).await, "plan_limit");
    assert_over(owner.put("/v1/daemons/laptop", json!({"agents": ["lint"]})).await, "plan_limit");
    for (list, count) in [("/v1/platforms", 1), ("/v1/daemons", 1), ("/v1/agents", 2)] {
        assert_eq!(owner.list(list).await.len(), count, "{list}");
    }
    tracker.change(json!({"agents": ["claude", "codex"]})).await;

    let path = format!("{INSTANCES}/alice");
    cluster.provider().patch(&path, json!({"plan": "standard"})).await.expect(200);
    owner.put("/v1/daemons/desktop", desktop.clone()).await.expect(201);
    // What is there stays after a downgrade, and can still be changed.
    cluster.provider().patch(&path, json!({"plan": "alice"})).await.expect(200);
    owner.put("/v1/daemons/desktop", desktop).await.expect(200);
}

#[tokio::test]
async fn waiting_runs_and_storage_refuse_until_there_is_room() {
    let cluster = Cluster::start().await;
    let alice = limited(&cluster, "alice", json!({"waiting_runs": 3})).await;
    let tracker = alice.platform("tracker", json!({})).await;
    let events: Vec<_> = (0..8).map(|thread| mention(&thread.to_string())).collect();
    let (mut accepted, mut refused) = (Vec::new(), Vec::new());
    for (event, answer) in events.iter().zip(join_all(events.iter().map(|it| tracker.send(it))).await) {
        if answer.status == 202 {
            accepted.push(event);
        } else {
            assert_over(answer, "plan_limit");
            refused.push(event);
        }
    }
    assert_eq!((accepted.len(), alice.owner().list("/v1/runs").await.len()), (3, 3));
    assert_has(&account(&cluster, "alice").await, json!({"waiting_runs": 3}));
    assert_has(&used(&cluster, "alice").await, json!({"events": 3, "runs": 3}));
    assert_has(&tracker.notify(accepted[0]).await, json!({"duplicate": true}));
    let _link = alice.daemon("laptop", &["claude"]).await.connect().await;
    until("room", async || account(&cluster, "alice").await["waiting_runs"] == 0).await;
    assert_has(&tracker.notify(refused[0]).await, json!({"duplicate": false}));

    let bob = limited(&cluster, "bob", json!({})).await;
    let tracker = bob.platform("tracker", json!({})).await;
    let long = |thread| comment(thread, &format!("@claude {}", "refund ".repeat(8000)));
    let run = tracker.wake(&long("first")).await;
    put_plan(&cluster, "bob", json!({"storage_bytes": 50_000})).await;
    assert_over(tracker.send(&mention("second")).await, "plan_limit");
    assert_eq!(bob.owner().list("/v1/runs").await.len(), 1);
    let mut link = bob.daemon("laptop", &["claude"]).await.connect().await;
    let run = link.frame(json!({"type": "run", "run": run})).await;
    link.complete(&run, "Fixed.").await;
    tracker.wake(&mention("second")).await;
}

#[tokio::test]
async fn events_over_the_rate_are_refused_and_a_neighbour_is_not() {
    let cluster = Cluster::builder().count("ingress", 2).start().await;
    let alice = limited(&cluster, "alice", json!({"events_per_second": 1})).await;
    let (hers, his) = (
        alice.platform("tracker", json!({})).await,
        cluster.instance("bob").await.platform("tracker", json!({})).await,
    );
    let mut accepted = 0;
    until("a refusal", async || {
        let answer = hers.send(&comment("t", "No mention.")).await;
        if answer.status == 202 {
            accepted += 1;
            return false;
        }
        assert_over(answer, "rate_limited");
        true
    })
    .await;
    assert!(accepted > 0);
    assert_has(&used(&cluster, "alice").await, json!({"events": accepted}));
    his.wake(&mention("t")).await;
    until("the next second", async || hers.send(&mention("t")).await.status == 202).await;
}
