//! The ledger's rows are changed by hand.

use std::time::Duration;

use serde_json::{Value, json};

use crate::cli::shell::{Shell, assert_says};
use crate::harness::{Backend, Cluster, Hub, Instance, assert_has, comment, on_every_backend, text, until};

on_every_backend!(each_edited_and_each_deleted_row_is_found);

async fn verify(hub: &Instance, query: &str) -> Value {
    hub.owner().get(&format!("/v1/ledger/verify?{query}")).await.expect(200)
}

/// Leaves two entries for the platform, and one for each comment.
async fn fill(hub: &Instance, name: &str, comments: usize) {
    let platform = hub.platform(name, json!({"agents": [name]})).await;
    for _ in 0..comments {
        platform.notify(&comment("t", "hello")).await;
    }
}

async fn each_edited_and_each_deleted_row_is_found(backend: Backend) {
    let hub = Hub::start(backend).await;
    fill(&hub, "tracker", 18).await;
    let shell = Shell::owning(&hub);
    assert_says(&shell.run("ledger verify").await.success(), &["intact", "20 entries", "Its head is 20:"]);

    for statement in [
        "DELETE FROM ledger WHERE seq IN (1, 9, 10, 20)",
        "UPDATE ledger SET doc = replace(doc, 'no_mention', 'echo') WHERE seq = 4",
        "UPDATE ledger SET doc = 'gone' WHERE seq = 6",
        "UPDATE ledger SET hash = (SELECT hash FROM ledger WHERE seq = 2) WHERE seq = 13",
        "UPDATE ledger SET comment = 'hidden' WHERE seq = 15",
        "UPDATE ledger SET at = 0 WHERE seq = 17",
    ] {
        hub.sql(statement).await;
    }
    let fault = |kind, seq, to| json!({"kind": kind, "seq": seq, "to": to});
    let [a, b, c, d, e] = [4, 6, 13, 15, 17].map(|seq| fault("changed", seq, seq));
    let faults =
        json!([fault("missing", 1, 1), a, b, fault("missing", 9, 10), c, d, e, fault("missing", 20, 20)]);
    assert_eq!(verify(&hub, "").await["faults"], faults);
    let report = shell.run("ledger verify").await;
    assert_says(&report.stdout, &["has been altered", "entry 4: changed", "entries 9 to 10: missing"]);
    report.failure();
}

#[tokio::test]
async fn a_chain_that_was_cut_back_and_continued_fails_against_an_earlier_head() {
    let hub = Hub::start(Backend::Sqlite).await;
    fill(&hub, "tracker", 3).await;
    let expect = format!("expect={}", text(&verify(&hub, "").await["head"]));
    assert_has(&verify(&hub, &expect).await, json!({"faults": []}));
    hub.sql("UPDATE instances SET ledger_seq = 3, ledger_hash = (SELECT hash FROM ledger WHERE seq = 3)")
        .await;
    assert_has(&verify(&hub, "").await, json!({"faults": [{"kind": "added", "seq": 4, "to": 5}]}));
    hub.sql("DELETE FROM ledger WHERE seq > 3").await;
    assert_has(&verify(&hub, "").await, json!({"faults": []}));
    assert_has(&verify(&hub, &expect).await, json!({"faults": [{"kind": "missing", "seq": 4, "to": 5}]}));
    fill(&hub, "forum", 3).await;
    assert_has(&verify(&hub, &expect).await, json!({"faults": [{"kind": "rewritten", "seq": 5}]}));
    hub.owner().get("/v1/ledger/verify?expect=5").await.invalid("expect");
}

#[tokio::test]
async fn a_pruned_ledger_verifies_and_still_shows_damage() {
    let mut cluster = Cluster::start().await;
    let hub = crate::provider::limited(&cluster, "alice", json!({"retention_days": 1})).await;
    fill(&hub, "tracker", 3).await;
    cluster.restart_later(Duration::from_hours(48)).await;
    until("the pruning", async || hub.ledger(json!({})).await.is_empty()).await;
    assert_has(&verify(&hub, "").await, json!({"pruned": 5, "checked": 0, "faults": []}));
    for name in ["a", "b", "c", "d"] {
        hub.owner().put(&format!("/v1/agents/{name}"), json!({})).await.expect(201);
    }
    assert_has(&verify(&hub, "").await, json!({"pruned": 5, "checked": 4, "faults": []}));
    cluster.sql("UPDATE ledger SET doc = replace(doc, 'created', 'deleted') WHERE seq = 6").await;
    assert_has(&verify(&hub, "").await, json!({"faults": [{"kind": "changed", "seq": 6}]}));
    cluster.sql("DELETE FROM ledger WHERE seq = 6").await;
    assert_has(&verify(&hub, "").await, json!({"faults": [{"kind": "missing", "seq": 6}]}));
}
