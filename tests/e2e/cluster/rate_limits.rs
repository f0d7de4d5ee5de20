//! A plan's events a second are counted across all ingresses, and by each alone while Redis is away.

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, Sender, comment, unique, until};

const PER_SECOND: usize = 5;

/// Sends a burst for a new instance to each ingress at once, and counts what each accepted.
async fn accepted_of_a_burst(cluster: &Cluster) -> Vec<usize> {
    let instance = cluster.instance_from(json!({"name": unique("i"), "plan": "slow"})).await;
    let tracker = instance.platform("tracker", json!({})).await;
    join_all(cluster.members_in("ingress").iter().map(async |ingress| {
        let sender = Sender::new(ingress.serving(&instance).anonymous(), &tracker.sender().secret);
        let answers =
            join_all((0..4 * PER_SECOND).map(async |_| sender.send(&comment("t", "Hi.")).await)).await;
        let (accepted, refused): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(|answer| answer.status == 202);
        for refusal in refused {
            assert!(refusal.headers.contains_key("retry-after"), "{refusal:?}");
            refusal.problem(429, "rate_limited");
        }
        accepted.len()
    }))
    .await
}

#[tokio::test]
async fn ingresses_share_the_limit_and_fall_back_to_their_own() {
    let cluster = Cluster::builder().count("ingress", 2).start().await;
    cluster
        .provider()
        .put("/provider/v1/plans/slow", json!({"events_per_second": PER_SECOND}))
        .await
        .expect(201);

    // A burst on a busy machine lasts long enough to earn more, so each of these may take several. But
    // separate limits would never let fewer than twice the rate through, and no limit would never refuse.
    let shared =
        async || (PER_SECOND..2 * PER_SECOND).contains(&accepted_of_a_burst(&cluster).await.iter().sum());
    let separate = async || {
        accepted_of_a_burst(&cluster).await.iter().all(|count| (PER_SECOND..2 * PER_SECOND).contains(count))
    };
    until("one limit for both", &shared).await;
    cluster.take_down("redis", Signal::KILL).await;
    until("a limit for each", &separate).await;
    cluster.bring_up("redis").await;
    until("one limit for both again", &shared).await;
}
