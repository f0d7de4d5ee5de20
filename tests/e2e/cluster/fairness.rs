//! One instance's trouble is not another's. No try times out here, so nothing can pass by waiting.

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Cluster, Stage, assert_has, mention};

/// More than a platform may have under way.
const THREADS: usize = 80;

#[tokio::test]
async fn a_backlog_and_dead_platforms_hold_up_no_other_instance() {
    let cluster = Cluster::builder().config("courier.timeout_secs", "300").start().await;
    let noisy = cluster.instance("noisy").await;
    let mut link = noisy.daemon("laptop", &["claude"]).await.connect_with(json!({"slots": 16})).await;
    let mut platforms = Vec::new();
    for name in ["tracker", "chat", "blog", "wiki"] {
        let platform = noisy.platform(name, json!({})).await;
        platform.hang();
        // Half of these get a reply that cannot be delivered. The others wait for a daemon with no slot.
        let events: Vec<_> = (0..2 * THREADS).map(|thread| mention(&thread.to_string())).collect();
        join_all(events[..THREADS].iter().map(|event| platform.wake(event))).await;
        platforms.push((platform, events));
    }
    for _ in 0..platforms.len() * THREADS {
        let run = link.next_run().await;
        link.complete(&run, "Done.").await;
    }
    for (platform, events) in &platforms {
        join_all(events[THREADS..].iter().map(|event| platform.wake(event))).await;
    }

    // Enough neighbours that one shares the noisy instance's partition of the queue.
    for number in 0..4 {
        let mut quiet = Stage::on(cluster.instance(&format!("quiet-{number}")).await).await;
        quiet.cycle("t", "On time.").await;
        assert_has(&quiet.replies("t").await, json!([{"text": "On time."}]));
    }
    let stuck = noisy.owner().list("/v1/deliveries?state=pending&limit=1000").await;
    let waiting = noisy.owner().list("/v1/runs?state=queued&limit=1000").await;
    assert_eq!([stuck.len(), waiting.len()], [platforms.len() * THREADS, platforms.len() * THREADS - 16]);
}
