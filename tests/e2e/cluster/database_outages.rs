//! Postgres may restart or move, and none of our processes has to.

use rustix::process::Signal;
use serde_json::json;

use super::postgres::Postgres;
use crate::harness::{Cluster, Excused, Member, Relay, Stage, Traffic, assert_has, mention, until};

fn ours(cluster: &Cluster) -> Vec<Member> {
    cluster.members().into_iter().filter(|member| member.detail("role") != "postgres").collect()
}

#[tokio::test]
async fn a_restart_or_a_crash_of_postgres_costs_only_delay() {
    let cluster = Cluster::builder().own_postgres().count("hub", 2).start().await;
    let before = ours(&cluster);
    let bob = cluster.instance("bob").await.platform("tracker", json!({})).await;
    let traffic = Traffic::prepare(&cluster.instance("alice").await, Excused::Unavailable).await;
    let outages = async {
        traffic.more_replies(10).await;
        for signal in [Signal::INT, Signal::QUIT] {
            cluster.take_down("postgres", signal).await;
            bob.send(&mention("t")).await.problem(503, "unavailable");
            cluster.bring_up("postgres").await;
            until("a 202", async || bob.send(&mention("t")).await.status == 202).await;
            traffic.more_replies(10).await;
        }
    };
    traffic.during(outages).await;
    assert_eq!(ours(&cluster), before);
}

#[tokio::test]
async fn a_failover_to_a_promoted_standby_loses_nothing() {
    let primary = Postgres::primary().await;
    let standby = primary.standby().await;
    let relay = Relay::to(primary.address()).await;
    let url = primary.url_at(&relay.address.to_string());
    let cluster = Cluster::builder().own_postgres().config("database.url", &url).start().await;
    let before = ours(&cluster);
    let alice = cluster.instance("alice").await;
    let traffic = Traffic::prepare(&alice, Excused::Unavailable).await;
    let failover = async {
        traffic.more_replies(10).await;
        relay.move_to(standby.address());
        drop(primary);
        // The address moves first, so some connections are made while the standby can only read.
        let connections = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'";
        until("a connection to the standby", async || standby.sql(connections).await != "1").await;
        standby.sql("SELECT pg_promote()").await;
        traffic.more_replies(20).await;
        until("the owner API", async || alice.owner().status_of("/v1/runs").await == Some(200)).await;
    };
    traffic.during(failover).await;
    assert_eq!(ours(&cluster), before);
}

#[tokio::test]
async fn postgres_is_reached_over_tls_and_its_certificate_is_checked() {
    let postgres = Postgres::primary().await;
    let url = |host: &str, options: &str| {
        format!("{}?{options}", postgres.url_at(&format!("{host}:{}", postgres.address().port())))
    };
    let verified = format!("sslmode=verify-full&sslrootcert={}", postgres.certificate().display());
    let builder = Cluster::builder().own_postgres().config("database.url", &url("localhost", &verified));
    let mut cluster = builder.start().await;
    let mut stage = Stage::on(cluster.instance("alice").await).await;
    stage.cycle("t", "Done.").await;
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));

    cluster.kill();
    for (url, reason) in [
        (url("localhost", "sslmode=verify-full"), "certificate"),
        (url("127.0.0.1", &verified), "certificate"),
        (url("localhost", "sslmode=disable"), "no encryption"),
    ] {
        let complaint = cluster.run_with("database.url", &url).await.failure();
        assert!(complaint.contains(reason), "{complaint}");
    }
}
