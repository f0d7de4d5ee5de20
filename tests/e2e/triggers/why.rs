//! The story of a comment, and searching and exporting the ledger.

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{steps, story};
use crate::harness::{
    Backend, Stage, admin, assert_has, comment, comment_by, mention, on_every_backend, text, with,
};
use crate::hub::questions::code_in;

on_every_backend!(a_comments_story_has_every_step_and_nothing_else);

async fn a_comments_story_has_every_step_and_nothing_else(backend: Backend) {
    let mut stage = Stage::new(backend).await.with_agents(&["claude", "codex"]).await;
    stage.put_agent("codex", json!({"handoff_from": ["claude"]})).await;
    stage.cycle("t", "An earlier answer.").await;
    stage.hub.drained().await;
    let request = mention("t");
    let run = stage.offer(&request).await;
    stage
        .hub
        .agent(&run)
        .put("/v1/run/questions/k", json!({"kind": "approval", "text": "ls"}))
        .await
        .expect(200);
    let asked = stage.tracker.callback(json!({"notice": "approval"})).await;
    stage.hub.drained().await;
    stage.command(&comment_by(admin(), "t", &format!("@claude /approve {}", code_in(&asked)))).await;
    stage.hub.drained().await;
    assert!(stage.link.finish(&run, json!({"text": "@codex test it", "evidence": {"branch": "b"}})).await);
    let second = stage.link.next_run().await;
    stage.hub.drained().await;
    stage.tracker.answer_status(400);
    stage.link.complete(&second, "Tested.").await;
    stage.hub.drained().await;

    let told = story(&stage.hub, &request["id"]).await;
    let expected = [
        "wake.queued",
        "run.started",
        "question.asked approval",
        "delivery.delivered",
        "question.approved approval",
        "wake.command approve",
        "delivery.delivered",
        "handoff.started",
        "run.completed",
        "run.started",
        "delivery.delivered",
        "run.completed",
        "delivery.failed http 400",
        "delivery.failed http 400",
        "delivery.dead http 400",
    ];
    assert_eq!(steps(&told), expected);
    assert_has(&told, json!({"complete": true, "runs": [{"evidence": {"branch": "b"}}, {"agent": "codex"}]}));
    assert_eq!(story(&stage.hub, &second["run"]).await, told);

    // The same entries by correlation id, in small pages and from either end.
    let seqs = |entries: &[Value]| Vec::from_iter(entries.iter().map(|entry| entry["seq"].clone()));
    let search =
        async |query: String| seqs(&stage.hub.owner().list(&format!("/v1/ledger?limit=4&{query}")).await);
    let (event, mut all) = (text(&told["steps"][0]["event"]), seqs(told["steps"].as_array().unwrap()));
    assert_eq!(search(format!("correlation={event}")).await, all);
    assert_eq!(search(format!("comment={}", text(&request["id"]))).await, all[..1]);
    assert_eq!(search(format!("correlation={event}&run={}", text(&second["run"]))).await.len(), 6);
    all.reverse();
    assert_eq!(search(format!("correlation={event}&order=desc")).await, all);
}

#[tokio::test]
async fn silence_is_explained_and_namesakes_are_told_apart() {
    let stage = Stage::new(Backend::Sqlite).await;
    let other = stage.hub.platform("forum", json!({})).await;
    stage.tracker.notify(&with(comment("t", "`@claude`"), json!({"id": 7}))).await;
    other
        .notify(&with(
            comment_by(json!({"id": "eve", "role": "guest"}), "t", "@claude hi"),
            json!({"id": "7"}),
        ))
        .await;
    let why = async |query: &str| {
        stage.hub.owner().get(&format!("/v1/ledger/why?{query}")).await.expect(200)["stories"].clone()
    };
    let refused = json!({"steps": [{
        "says": "eve (role guest) did not wake claude in forum/t: the policy of the platform or the agent gives no access (not_allowed)",
    }]});
    assert_has(&why("id=7").await, json!([refused, {"steps": [{"reason": "no_mention"}]}]));
    assert_has(&why("id=7&platform=forum").await, json!([refused]));
    for query in ["id=8", "id=7&thread=u", "id=evt_1", "id=run_1"] {
        assert_eq!(why(query).await, json!([]));
    }
}

#[tokio::test]
async fn an_export_can_be_verified_without_the_hub() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    stage.cycle("退款 \"a\"\n", "Done.").await;
    stage.hub.drained().await;
    futures_util::future::join_all((0..11).map(async |_| {
        for _ in 0..100 {
            stage.tracker.notify(&comment("u", "hello")).await;
        }
    }))
    .await;
    let export = stage.hub.owner().get("/v1/ledger/export").await.expect(200);
    let entries: Vec<Value> = text(&export).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(entries.len() > 1100 && entries == stage.hub.ledger(json!({})).await);
    let mut hash = Vec::new();
    for (line, seq) in text(&export).lines().zip(1_i64..) {
        let (fields, stated) = line.split_once(',').unwrap().1.rsplit_once(",\"hash\":").unwrap();
        let covered = [&hash[..], &seq.to_be_bytes(), format!("{{{fields}}}").as_bytes()].concat();
        hash = digest(&SHA256, &covered).as_ref().to_vec();
        assert_eq!(stated, format!("\"{}\"}}", hex::encode(&hash)));
    }
    let of_thread = stage.hub.owner().get("/v1/ledger/export?thread=u").await.expect(200);
    assert_eq!(text(&of_thread).lines().count(), 1100);
}
