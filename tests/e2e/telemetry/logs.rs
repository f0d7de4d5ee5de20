use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::metrics::until_backend_is;
use super::{assert_none_of, own_members};
use crate::harness::{Cluster, Member, Stage, comment, has, text};

/// Its log, in which all but the line on standard output must be JSON.
fn records(member: &Member) -> Vec<Value> {
    let log = member.log();
    let lines = log.lines().filter(|line| !line.starts_with("AgentHub is listening on"));
    lines.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

#[tokio::test]
async fn logs_are_json_lines_with_one_warning_an_outage_and_nothing_private() {
    let mut cluster = Cluster::builder()
        .config("telemetry.log_format", "json")
        .env("AGENTHUB_LOG", "warn,agenthub=trace,async_nats=off")
        .start()
        .await;
    let mut stage = Stage::on(cluster.instance("zebra").await).await;
    let hub = cluster.member("hub-1");

    for (member, backend) in [("nats-1", "nats"), ("redis", "redis")] {
        let warnings = || {
            let warning = json!({"level": "WARN", "backend": backend});
            records(&hub).iter().filter(|record| has(record, &warning)).count()
        };
        until_backend_is(&hub, backend, true).await;
        let before = warnings();
        cluster.take_down(member, Signal::KILL).await;
        until_backend_is(&hub, backend, false).await;
        for n in 0..3 {
            let run = stage.offer(&comment(&format!("{backend}:{n}"), "@claude the quince is wrong")).await;
            stage.link.complete(&run, "It is marzipan.").await;
        }
        assert_eq!(warnings(), before + 1);
        cluster.bring_up(member).await;
        until_backend_is(&hub, backend, true).await;
    }
    stage.hub.drained().await;

    let members = own_members(&cluster);
    cluster.stop().await;
    let secrets: Value =
        serde_json::from_slice(&fs::read(cluster.dir().join("secrets.json")).unwrap()).unwrap();
    let mut private = vec!["quince", "marzipan", "whsec_", "aho_", "ahd_", "ahr_"];
    private.extend(secrets.as_object().unwrap().values().map(text));
    for member in &members {
        assert_none_of(&private, &member.log());
        for record in records(member) {
            assert!(
                ["timestamp", "level", "target", "message"].iter().all(|key| record[key].is_string()),
                "{record}"
            );
        }
    }
}
