//! Whoever has no credential cannot put load on the database.

use std::collections::HashSet;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::harness::{Client, Cluster, Daemon, Sender, Stage, assert_has, mention, unique, until};

const REQUESTS: usize = 400;
/// What the product allows a flood, however large: twenty lookups at once, and twenty a second.
const ALLOWED: f64 = 20.0;

/// Every statement in Postgres's log.
fn statements(cluster: &Cluster) -> Vec<String> {
    let log = cluster.member("postgres").log();
    let entries =
        log.split("LOG:  ").filter(|entry| entry.starts_with("execute") || entry.starts_with("statement"));
    entries.filter_map(|entry| Some(entry.split_once(": ")?.1.lines().next()?.to_owned())).collect()
}

/// The real token with its end replaced, so that it has the right form.
fn guess_at(token: &str) -> String {
    let random = unique("");
    format!("{}{}A", &token[..token.len() - 21], &random[..20])
}

#[tokio::test]
async fn unknown_names_keys_and_tokens_cause_few_statements() {
    let cluster = Cluster::builder().own_postgres().start().await;
    cluster.sql("ALTER SYSTEM SET log_statement = 'all'").await;
    cluster.sql("SELECT pg_reload_conf()").await;
    // Timers and health checks go on whatever we send.
    until("the statements of an idle cluster", async || statements(&cluster).len() > 50).await;
    let routine: HashSet<_> = statements(&cluster).into_iter().collect();
    let caused = || statements(&cluster).iter().filter(|statement| !routine.contains(*statement)).count();

    let mut stage = Stage::on(cluster.instance("alice").await).await;
    let run = stage.start_run("t").await;
    assert!(caused() > 0, "the count sees nothing");

    let Stage { hub: alice, tracker, laptop, .. } = &stage;
    let (secret, event) = (&tracker.sender().secret, mention("t"));
    let nobody = || Client::new(&format!("{}/t/{}", cluster.url(), unique("n")), []);
    let guessing = |token: &str| alice.anonymous().bearer(&guess_at(token));
    let request = async |kind: &str| match kind {
        "names at ingress" => Sender::new(&nobody(), secret).send(&event).await.status,
        "names at gateway" => Daemon::new(nobody().url(), &laptop.token, &[]).refusal().await,
        "names at control" => nobody().bearer(alice.owner_token()).get("/v1/runs").await.status,
        "keys" => Sender::new(alice.anonymous(), &unique("whsec_")).send(&event).await.status,
        "run tokens" => guessing(run["token"].as_str().unwrap()).get("/v1/run").await.status,
        "daemon tokens" => Daemon::new(alice.url(), &guess_at(&laptop.token), &[]).refusal().await,
        "owner tokens that read" => guessing(alice.owner_token()).get("/v1/runs").await.status,
        _ => guessing(alice.owner_token()).patch("/v1/settings", json!({})).await.status,
    };
    for (kind, refusal) in [
        ("names at ingress", 404),
        ("names at gateway", 404),
        ("names at control", 404),
        ("keys", 401),
        ("run tokens", 401),
        ("daemon tokens", 401),
        ("owner tokens that read", 401),
        ("owner tokens that write", 401),
    ] {
        let (before, started) = (caused(), Instant::now());
        let flood = stream::repeat(kind).take(REQUESTS).map(&request).buffer_unordered(100);
        let answers: HashSet<_> = flood.collect().await;
        let count = caused() - before;
        println!("{REQUESTS} unknown {kind}: {count} statements in {:.1?}", started.elapsed());
        assert_eq!(answers, HashSet::from([refusal]), "{kind}");
        let with_some_slack = ALLOWED * (2.0 + started.elapsed().as_secs_f64());
        assert!(count < with_some_slack as usize, "{REQUESTS} unknown {kind} caused {count} statements");
    }

    // The guesses have shut out nobody, not even what is new since.
    stage.link.complete(&run, "Done.").await;
    stage.hub.platform("chat", json!({})).await.wake(&event).await;
    let mut bob = Stage::on(cluster.instance("bob").await).await;
    bob.cycle("t", "Done.").await;
    assert_has(&bob.replies("t").await, json!([{"text": "Done."}]));
}
