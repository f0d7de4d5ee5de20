//! What a provider does with a cluster, and what that does to its instances.

mod api;
mod billing;
mod cli;
mod erasure;
mod limits;
mod retention;
mod suspension;
mod usage;

use serde_json::{Value, json};

use crate::harness::{Cluster, Instance};

const INSTANCES: &str = "/provider/v1/instances";

/// Such as `suspend`. Returns the instance as the provider sees it.
async fn trigger(cluster: &Cluster, name: &str, verb: &str) -> Value {
    cluster.provider().trigger(&format!("{INSTANCES}/{name}/{verb}")).await.expect(200)
}

async fn account(cluster: &Cluster, name: &str) -> Value {
    cluster.provider().get(&format!("{INSTANCES}/{name}")).await.expect(200)
}

async fn put_plan(cluster: &Cluster, name: &str, limits: Value) {
    let answer = cluster.provider().put(&format!("/provider/v1/plans/{name}"), limits).await;
    assert!(matches!(answer.status, 200 | 201), "{answer:?}");
}

/// An instance on a plan of its own, which has its name.
pub async fn limited(cluster: &Cluster, name: &str, limits: Value) -> Instance {
    put_plan(cluster, name, limits).await;
    cluster.instance_from(json!({"name": name, "plan": name})).await
}

/// The rows from two days ago to two days ahead, so that a test may run over midnight.
fn around_today() -> String {
    let today = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date();
    let days = jiff::Span::new().days(2);
    format!("from={}&to={}", today - days, today + days)
}

/// An instance's usage, summed over those days.
async fn used(cluster: &Cluster, name: &str) -> Value {
    let rows =
        cluster.provider().list(&format!("/provider/v1/usage?instance={name}&{}", around_today())).await;
    let total = |column| rows.iter().map(|row| row[column].as_i64().unwrap()).sum::<i64>();
    ["events", "runs", "deliveries", "daemon_seconds"].into_iter().map(|it| (it, total(it))).collect()
}
