use std::collections::HashSet;
use std::fs;

use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use serde_json::json;
use tempfile::TempDir;
use tonic::transport::Identity;

use super::assert_none_of;
use super::collector::{Collector, Seen};
use super::metrics::offers;
use crate::harness::{Cluster, Process, Stage, agenthub, comment, eventually, isolated, run, text, until};

/// The first span of that name in the trace that `traceparent` is part of.
fn find(collector: &Collector, traceparent: &str, name: &str) -> Option<Seen> {
    let trace = hex::decode(traceparent.split('-').nth(1).unwrap()).unwrap();
    collector.spans().into_iter().find(|seen| seen.span.trace_id == trace && seen.span.name == name)
}

#[tokio::test]
async fn one_trace_leads_from_the_event_through_the_real_daemon_to_the_callback() {
    let home = TempDir::new().unwrap();
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (roots, config) = (home.path().join("roots.pem"), home.path().join("daemon.toml"));
    fs::write(&roots, certified.cert.pem()).unwrap();
    let identity = Identity::from_pem(certified.cert.pem(), certified.signing_key.serialize_pem());
    let collector = Collector::guarded(identity, "collector-key");
    let mut cluster = Cluster::builder()
        .config("telemetry.otlp_endpoint", &collector.url)
        .env("SSL_CERT_FILE", roots.to_str().unwrap())
        .env("OTEL_EXPORTER_OTLP_HEADERS", "api-key=collector-key")
        // So only the flush at SIGTERM delivers anything.
        .env("OTEL_BSP_SCHEDULE_DELAY", "600000")
        .start()
        .await;

    let instance = cluster.instance("zebra").await;
    let tracker = instance.platform("tracker", json!({})).await;
    let token = instance.daemon("laptop", &["claude"]).await.token;
    let workspace = TempDir::new().unwrap();
    let commit = "git init && git -c user.name=a -c user.email=a@example.com commit --allow-empty -m first";
    run(isolated("sh", home.path()).args(["-c", commit]).current_dir(&workspace)).await.success();
    let settings = format!(
        "url = {:?}\ntoken = {token:?}\n[agents.claude]\ndriver = 'command'\nworkspace = {:?}\n\
         max_access = 'write'\ncommand = ['sh', '-c', 'echo marzipan $TRACEPARENT']",
        instance.url(),
        workspace.path(),
    );
    fs::write(&config, settings).unwrap();
    let _daemon = Process::spawn(agenthub(home.path()).args(["daemon", "--config"]).arg(&config));
    instance.daemon_online("laptop", true).await;

    // A hub that finds NATS slow goes around it.
    let hub = cluster.member("hub-1");
    let reply = eventually("a run that takes the queue", async || {
        let (queued, direct) = offers(&hub).await;
        let run = tracker.wake(&comment("issue:1", "@claude the quince is wrong")).await;
        let reply = tracker.wait_for_tries(json!({"type": "reply", "run": run}), 1).await.remove(0);
        (offers(&hub).await == (queued + 1.0, direct)).then_some(reply)
    })
    .await;
    instance.drained().await;
    let members = super::own_members(&cluster);
    cluster.stop().await;

    let in_callback = reply.headers["traceparent"].to_str().unwrap();
    let path = [
        ("ingress.event", "ingress"),
        ("hub.accept", "hub"),
        ("queue.publish", "hub"),
        ("queue.dispatch", "hub"),
        ("daemon.run", "gateway"),
        ("courier.send", "courier"),
    ];
    let spans = path.map(|(name, role)| {
        let seen = find(&collector, in_callback, name);
        let seen = seen.unwrap_or_else(|| panic!("no {name} in {:#?}", collector.spans()));
        assert_eq!(seen.roles, role, "{name}");
        seen
    });
    assert!(spans[0].span.parent_span_id.is_empty());
    for pair in spans[..5].windows(2) {
        assert_eq!(pair[1].span.parent_span_id, pair[0].span.span_id, "{pair:#?}");
    }
    let [event, accept, .., running, send] = &spans;
    assert_eq!(event.attribute("agenthub.instance"), "zebra");
    assert_eq!(running.attribute("agenthub.run"), reply.body["run"]);
    assert_eq!(send.attribute("agenthub.delivery"), reply.body["id"]);
    assert_eq!(send.span.parent_span_id, accept.span.span_id);
    assert_eq!(spans.iter().map(|seen| &seen.process).collect::<HashSet<_>>().len(), 4);
    assert_eq!(in_callback, send.traceparent());
    let agent_saw = text(&reply.body["text"]);
    assert!(agent_saw.starts_with(&format!("marzipan {}", accept.traceparent())), "{agent_saw}");

    for (role, metric) in [
        ("ingress", "agenthub.http.request.duration"),
        ("hub", "agenthub.commit.duration"),
        ("gateway", "agenthub.daemon.sockets"),
        ("courier", "agenthub.callback.duration"),
    ] {
        assert!(collector.metrics_of(role).iter().any(|name| name == metric), "{role} sent no {metric}");
    }
    assert_none_of(&["zebra"], &collector.dump_metrics());
    let logs: String = members.iter().map(|member| member.log()).collect();
    assert_none_of(
        &["quince", "marzipan", "collector-key", "whsec_", "aho_", "ahd_", "ahr_", "ahp_"],
        &(collector.dump_traces() + &collector.dump_metrics() + &logs),
    );
}

#[tokio::test]
async fn a_failure_is_marked_and_a_refusing_collector_is_reported_once() {
    let collector = Collector::plain();
    let cluster = Cluster::builder()
        .config("telemetry.otlp_endpoint", &collector.url)
        .env("OTEL_BSP_SCHEDULE_DELAY", "50")
        .start()
        .await;
    let mut stage = Stage::on(cluster.instance("zebra").await).await;

    collector.refuse(true);
    for n in 1..=3 {
        stage.cycle(&format!("issue:{n}"), "Fixed.").await;
        until("the span is refused", async || collector.refused_events() >= n).await;
    }
    stage.hub.drained().await;
    collector.refuse(false);

    stage.tracker.answer_status(500);
    let run = stage.cycle("issue:4", "Fixed.").await;
    let send = eventually("the span of the failed callback", async || {
        find(&collector, text(&run["traceparent"]), "courier.send")
    });
    assert_eq!(send.await.span.status.unwrap().code(), StatusCode::Error);
    assert_none_of(&[stage.tracker.callback_url()], &collector.dump_traces());

    let ingress = cluster.member("ingress-1");
    until("the recovery is logged", async || ingress.log().contains("collector is back")).await;
    assert_eq!(ingress.log().matches("collector is unavailable").count(), 1);
}

#[tokio::test]
async fn with_a_ratio_of_zero_only_metrics_are_sent() {
    let collector = Collector::plain();
    let mut cluster = Cluster::builder()
        .config("telemetry.otlp_endpoint", &collector.url)
        .config("telemetry.sample_ratio", "0")
        .start()
        .await;
    let mut stage = Stage::on(cluster.instance("zebra").await).await;
    let run = stage.cycle("issue:1", "Fixed.").await;
    let reply = stage.tracker.wait_for_tries(json!({"type": "reply"}), 1).await.remove(0);
    assert_eq!((run.get("traceparent"), reply.headers.get("traceparent")), (None, None));

    cluster.stop().await;
    assert!(collector.spans().is_empty());
    assert!(!collector.metrics_of("ingress").is_empty());
}
