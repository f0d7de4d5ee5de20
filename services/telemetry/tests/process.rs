//! One test, because the tracer and the instruments belong to the process. What a collector receives is
//! tested end to end, in `tests/e2e/telemetry`.

use std::net::TcpListener;
use std::time::Duration;

use agenthub_telemetry::{Config, Error, Span, Telemetry, metrics};

const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[tokio::test]
async fn off_then_on_with_a_collector_that_never_answers() {
    let off = Telemetry::start(&Config::default(), "hub").unwrap();
    metrics::offer("direct");
    assert_eq!(off.prometheus(), "");
    assert_eq!(Span::root("off").traceparent(), None);
    assert_eq!(Span::child("off", Some(PARENT)).traceparent(), None);
    assert_eq!(size_of::<Span>(), size_of::<usize>());

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let config = |endpoint: String, sample_ratio| Config {
        private_listen: Some(address),
        otlp_endpoint: Some(endpoint),
        sample_ratio,
        ..Config::default()
    };
    for endpoint in [address.to_string(), format!("ftp://{address}"), format!("http://u:secret@{address}")] {
        assert!(matches!(Telemetry::start(&config(endpoint, 1.0), "hub"), Err(Error::Endpoint)));
    }
    for ratio in [-0.1, 1.1, f64::NAN] {
        let refused = Telemetry::start(&config(format!("http://{address}"), ratio), "hub");
        assert!(matches!(refused, Err(Error::SampleRatio)));
    }

    let on = Telemetry::start(&config(format!("http://{address}"), 0.25), "hub").unwrap();
    // More than the export queue holds. The bounds are over ten standard deviations wide.
    let sampled = (0..20_000).filter_map(|_| Span::root("root").traceparent()).count();
    assert!((4_300..5_700).contains(&sampled), "{sampled}");

    let child = Span::child("child", Some(PARENT)).traceparent().unwrap();
    assert!(child.starts_with(&PARENT[..36]) && child != PARENT, "{child}");
    for parent in [None, Some(""), Some("00-nonsense"), Some(&PARENT.replace("-01", "-00"))] {
        assert!((0..100).all(|_| Span::child("orphan", parent).traceparent().is_none()), "{parent:?}");
    }

    metrics::http_request("/v1/events", 202, Duration::from_millis(2));
    metrics::commit(3, Duration::from_millis(1), true);
    metrics::decision("wake.queued");
    metrics::offer("queue");
    metrics::callback("delivered", Duration::from_secs(1));
    metrics::sockets(2);
    metrics::sockets(-1);
    metrics::hub_links(2);
    metrics::backend_up("nats", false);
    let text = on.prometheus();
    for line in [
        r#"agenthub_http_request_duration_seconds_bucket{route="/v1/events",status="202",le="0.0025"} 1"#,
        r#"agenthub_commit_duration_seconds_count{outcome="ok"} 1"#,
        "agenthub_commit_commands_sum 3",
        r#"agenthub_decisions_total{kind="wake.queued"} 1"#,
        r#"agenthub_offers_total{via="queue"} 1"#,
        r#"agenthub_callback_duration_seconds_sum{outcome="delivered"} 1"#,
        "agenthub_daemon_sockets 1",
        "agenthub_hub_links 2",
        r#"agenthub_backend_up{backend="nats"} 0"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in:\n{text}");
    }
    tokio::time::timeout(Duration::from_secs(8), on.shutdown()).await.unwrap();
}
