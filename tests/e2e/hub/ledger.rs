//! Every decision is recorded, with its reason, in a chain.

use std::collections::HashSet;

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Backend, Stage, assert_has, comment, has, mention, on_every_backend, text, with};

on_every_backend!(a_thread_reads_as_its_story, the_chain_has_no_gap_and_never_changes);

async fn a_thread_reads_as_its_story(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.disconnect().await;
    let ignored = stage.tracker.notify(&comment("t", "no mention")).await;
    let refused = stage.tracker.notify(&with(mention("t"), json!({"author": {"id": "eve"}}))).await;
    let event = mention("t");
    let queued = stage.tracker.notify(&event).await;
    let merged = stage.tracker.notify(&mention("t")).await;
    stage.tracker.notify(&comment("another thread", "no mention")).await;
    stage.link = stage.laptop.connect().await;
    let run = stage.link.next_run().await;
    let reply = stage.reply(&run, "Done.").await;
    stage.hub.drained().await;
    stage.link.complete(&run, "Done.").await;
    stage.hub.ledger_entry(json!({"kind": "run.completed"})).await;

    let id = &run["run"];
    let entries = stage.hub.owner().list("/v1/ledger?thread=t&limit=3").await;
    let story = json!([
        {"kind": "event.ignored", "reason": "no_mention", "event": ignored["event"], "platform": "tracker"},
        {"kind": "wake.refused", "reason": "not_allowed", "event": refused["event"], "author": {"id": "eve"}},
        {"kind": "wake.queued", "event": queued["event"], "comment": event["id"], "author": event["author"],
         "agent": "claude", "access": "write", "run": id},
        {"kind": "wake.merged", "event": merged["event"], "run": id},
        {"kind": "run.started", "run": id, "attempt": 1, "daemon": "laptop"},
        {"kind": "run.action", "run": id, "delivery": reply["delivery"]},
        {"kind": "delivery.delivered", "delivery": reply["delivery"]},
        {"kind": "run.completed", "run": id},
    ]);
    assert_has(&entries.clone().into(), story);
    assert_eq!(text(&entries[2]["text_hash"]), text(&entries[3]["text_hash"]));
    assert_ne!(text(&entries[2]["text_hash"]), text(&entries[0]["text_hash"]));

    let of_run = stage.hub.owner().list(&format!("/v1/ledger?run={}&order=desc&limit=2", text(id))).await;
    assert!(of_run.iter().eq(entries.iter().filter(|entry| entry["run"] == *id).rev()), "{of_run:#?}");
}

#[tokio::test]
async fn changes_by_the_owner_are_recorded() {
    let stage = Stage::new(Backend::Sqlite).await;
    let owner = stage.hub.owner();
    owner.put("/v1/agents/claude", json!({"scope": "user"})).await.expect(200);
    stage.hub.settings(json!({"hop_limit": 1})).await;
    owner.post("/v1/owner/rotate", json!({})).await.expect(200);
    stage.hub.ledger_entry(json!({"kind": "owner.rotated"})).await;

    let entries = stage.hub.ledger(json!({})).await;
    for (family, about) in [
        ("platform.", json!({"platform": "tracker"})),
        ("daemon.", json!({"daemon": "laptop"})),
        ("agent.", json!({"agent": "claude"})),
        ("settings.changed", json!({})),
    ] {
        let recorded =
            entries.iter().any(|entry| text(&entry["kind"]).starts_with(family) && has(entry, &about));
        assert!(recorded, "no {family} in {entries:#?}");
    }
}

#[tokio::test]
async fn the_hash_of_a_text_is_keyed_by_instance() {
    let hash = async || {
        let stage = Stage::new(Backend::Sqlite).await;
        stage.tracker.wake(&mention("t")).await;
        text(&stage.hub.ledger_entry(json!({"kind": "wake.queued"})).await["text_hash"]).to_owned()
    };
    assert_ne!(hash().await, hash().await);
}

async fn the_chain_has_no_gap_and_never_changes(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let events: Vec<_> = (0..60).map(|thread| comment(&thread.to_string(), "no mention")).collect();
    join_all(events[..30].iter().map(|event| stage.tracker.notify(event))).await;
    stage.hub.ledger_entry(json!({"kind": "event.ignored"})).await;
    let before = stage.hub.ledger(json!({})).await;

    // The kill is likely to catch entries that are committed but not sealed.
    join_all(events[30..].iter().map(|event| stage.tracker.notify(event))).await;
    stage.hub.crash_and_restart().await;
    for event in &events {
        stage.hub.ledger_entry(json!({"comment": event["id"]})).await;
    }

    let after = stage.hub.ledger(json!({})).await;
    assert!(after.starts_with(&before));
    assert!(after.iter().zip(1..).all(|(entry, seq)| entry["seq"] == seq), "{after:#?}");
    assert_eq!(after.iter().map(|entry| text(&entry["hash"])).collect::<HashSet<_>>().len(), after.len());
    assert_eq!(after.iter().filter(|entry| entry["kind"] == "event.ignored").count(), events.len());
}
