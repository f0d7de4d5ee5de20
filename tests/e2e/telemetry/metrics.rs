use std::collections::BTreeSet;

use prometheus_parse::{Scrape, Value as Reading};
use reqwest::Method;
use serde_json::json;

use super::{assert_none_of, own_members};
use crate::harness::{Client, Cluster, Instance, Member, Stage, text, until};

async fn page(member: &Member) -> String {
    let answer = member.private().request(Method::GET, "/metrics").send().await.unwrap();
    assert!(answer.headers()["content-type"].to_str().unwrap().starts_with("text/plain"));
    answer.error_for_status().unwrap().text().await.unwrap()
}

fn parse(page: &str) -> Scrape {
    Scrape::parse(page.lines().map(|line| Ok(line.to_owned()))).unwrap()
}

/// The value of the series with these labels, if there is one.
async fn value(member: &Member, metric: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let sample = parse(&page(member).await).samples.into_iter().find(|sample| {
        sample.metric == metric && labels.iter().all(|(name, value)| sample.labels.get(name) == Some(value))
    });
    match sample?.value {
        Reading::Counter(value) | Reading::Gauge(value) | Reading::Untyped(value) => Some(value),
        other => panic!("{metric} is {other:?}"),
    }
}

async fn until_value(member: &Member, metric: &str, labels: &[(&str, &str)], expected: f64) {
    let what = format!("{metric} {labels:?} of {} to be {expected}", member.detail("name"));
    until(&what, async || value(member, metric, labels).await == Some(expected)).await;
}

/// How many offers went through the queue, and how many directly.
pub async fn offers(hub: &Member) -> (f64, f64) {
    let via = async |way| value(hub, "agenthub_offers_total", &[("via", way)]).await.unwrap_or_default();
    (via("queue").await, via("direct").await)
}

pub async fn until_backend_is(member: &Member, backend: &str, up: bool) {
    until_value(member, "agenthub_backend_up", &[("backend", backend)], up.into()).await;
}

/// A cycle, and requests whose paths and methods are the caller's choice.
async fn visit(cluster: &Cluster, name: &str) -> Stage<Instance> {
    let mut stage = Stage::on(cluster.instance(name).await).await;
    let run = stage.cycle("issue:1", "Fixed.").await;
    stage.hub.drained().await;
    stage.hub.owner().get(&format!("/v1/runs/{}", text(&run["run"]))).await.expect(200);
    stage.hub.owner().get(&format!("/v1/{name}")).await.expect(404);
    cluster.anonymous().post(&format!("/t/no-{name}/v1/events"), json!({})).await.expect(401);
    cluster.provider().get(&format!("/provider/v1/instances/{name}")).await.expect(200);
    stage
}

#[tokio::test]
async fn metrics_are_private_count_what_happened_and_name_no_instance() {
    let cluster = Cluster::start().await;
    let [ingress, gateway, hub, courier, _] = own_members(&cluster).try_into().unwrap();
    let (_zebra, mut okapi) = (visit(&cluster, "zebra").await, visit(&cluster, "okapi").await);

    let accepted = [("route", "/v1/events"), ("status", "202")];
    until_value(&ingress, "agenthub_http_request_duration_seconds_count", &accepted, 2.0).await;
    until_value(&ingress, "agenthub_hub_links", &[], 1.0).await;
    until_value(&hub, "agenthub_decisions_total", &[("kind", "wake.queued")], 2.0).await;
    until_value(&courier, "agenthub_callback_duration_seconds_count", &[("outcome", "delivered")], 2.0).await;
    until_value(&gateway, "agenthub_daemon_sockets", &[], 2.0).await;
    okapi.disconnect().await;
    until_value(&gateway, "agenthub_daemon_sockets", &[], 1.0).await;

    let known = BTreeSet::from(["backend", "kind", "outcome", "route", "status", "via"]);
    for member in own_members(&cluster) {
        let page = page(&member).await;
        assert_none_of(&["zebra", "okapi", "run_", "tracker", "laptop", "issue:"], &page);
        // The parser skips what it cannot read.
        for line in page.lines().filter(|line| !line.starts_with('#')) {
            assert_eq!(parse(line).samples.len(), 1, "{line}");
        }
        let samples = parse(&page).samples;
        assert!(!samples.is_empty());
        for name in samples.iter().flat_map(|sample| sample.labels.keys()) {
            assert!(known.contains(name.as_str()), "the label {name} is new:\n{page}");
        }
    }

    for role in ["ingress-1", "gateway-1", "control-1"] {
        let member = cluster.member(role);
        let public = Client::new(member.detail("url"), []);
        assert_eq!(public.status_of("/metrics").await, Some(404), "{role}");
        assert_eq!(member.serving(&okapi.hub).owner().status_of("/metrics").await, Some(404), "{role}");
        assert_eq!(member.private().status_of("/t/okapi/v1").await, Some(404), "{role}");
    }
}
