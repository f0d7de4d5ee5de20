//! What a provider bills.

use std::time::Instant;

use axum::http::Method;
use futures_util::future::join_all;
use serde_json::json;

use super::{around_today, used};
use crate::harness::{Answer, Cluster, Stage, assert_has, comment, mention, text, until};

#[tokio::test]
async fn duplicates_retries_and_failed_callbacks_are_not_billed_twice() {
    let cluster = Cluster::builder().count("hub", 2).count("ingress", 2).start().await;
    let started = Instant::now();
    let mut alice = Stage::on(cluster.instance("alice").await).await;
    cluster.instance("idle").await;
    let event = mention("t");
    join_all((0..6).map(|_| alice.tracker.notify(&event))).await;
    alice.tracker.notify(&comment("t", "No mention.")).await;
    alice.link.next_run().await;

    // The daemon forgets the run, which makes a second attempt.
    alice.link = alice.laptop.connect().await;
    let run = alice.link.next_run().await;
    assert_has(&run, json!({"attempt": 2}));
    alice.tracker.answer_status(503);
    alice.link.complete(&run, "Fixed.").await;
    alice.link.complete(&run, "Fixed.").await;
    alice.tracker.wait_for_tries(json!({"text": "Fixed."}), 2).await;
    alice.tracker.answer_status(204);
    alice.hub.drained().await;
    let delivered = alice.tracker.callbacks(json!({})).len();
    assert_has(&used(&cluster, "alice").await, json!({"events": 2, "runs": 1, "deliveries": delivered}));

    let seconds = async || used(&cluster, "alice").await["daemon_seconds"].as_u64().unwrap();
    let before = seconds().await;
    until("a connected daemon's time to count", async || seconds().await >= before + 2).await;
    alice.disconnect().await;
    assert!((before + 2..=started.elapsed().as_secs()).contains(&seconds().await));
    let rows = cluster.provider().list(&format!("/provider/v1/usage?{}", around_today())).await;
    assert!(rows.iter().all(|row| row["instance"] == "alice"), "{rows:?}");
}

#[tokio::test]
async fn an_export_equals_the_pages_or_visibly_breaks_off() {
    let cluster = Cluster::start().await;
    let provider = cluster.provider();
    for name in ["a", "b", "c", "d", "e", "f", "g"] {
        cluster.instance(name).await;
    }
    // Day 19,723 is 2024-01-01.
    cluster.sql("INSERT INTO usage SELECT id, day, day, 2, 3, 4500 FROM instances, generate_series(19700, 20100) day").await;
    let year = "from=2024-01-01&to=2024-12-31";
    let rows = provider.list(&format!("/provider/v1/usage?{year}&limit=1000")).await;
    assert_eq!(rows.len(), 7 * 366);
    assert_has(&rows[0], json!({"day": "2024-01-01", "events": 19_723}));
    let lines = rows
        .iter()
        .map(|row| format!("{},{},{},2,3,4\n", text(&row["day"]), text(&row["instance"]), row["events"]));
    let export = format!("/provider/v1/usage.csv?{year}");
    let csv = provider.get(&export).await;
    assert_eq!(csv.headers["content-type"], "text/csv; charset=utf-8");
    assert_eq!(
        csv.expect(200),
        format!("day,instance,events,runs,deliveries,daemon_seconds\n{}", String::from_iter(lines))
    );

    assert_eq!(provider.list("/provider/v1/usage?to=2024-02-29&instance=c").await.len(), 29);
    provider.get("/provider/v1/usage?instance=nobody").await.problem(404, "not_found");
    for period in ["from=2024-01-02&to=2024-01-01", "from=2023-12-31&to=2024-12-31"] {
        provider.get(&format!("/provider/v1/usage.csv?{period}")).await.invalid("from");
    }
    provider.get("/provider/v1/usage?cursor=x").await.invalid("cursor");
    provider.get("/provider/v1/usage?from=yesterday").await.invalid("from");

    // A row that cannot be read, on the last of three pages.
    cluster.sql("INSERT INTO usage VALUES (1, 20088, 0, 0, 0, 0)").await;
    let broken = Answer::try_to(provider.request(Method::GET, &export)).await;
    assert!(!broken.is_ok_and(|answer| answer.status == 200));
}
