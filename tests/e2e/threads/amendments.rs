//! Edited and deleted comments.

use serde_json::{Value, json};

use crate::harness::{Backend, Stage, admin, assert_has, comment, mention, on_every_backend, with};

on_every_backend!(an_edit_wakes_nobody_and_a_deletion_withdraws_what_waits);

fn edit(of: &Value, words: &str) -> Value {
    with(of.clone(), json!({"type": "comment_edited", "text": words}))
}

fn deletion(of: &Value) -> Value {
    with(of.clone(), json!({"type": "comment_deleted", "text": null}))
}

async fn an_edit_wakes_nobody_and_a_deletion_withdraws_what_waits(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let (plain, started, overtaken) = (comment("t", "Hm."), mention("t"), mention("t"));
    stage.tracker.notify(&plain).await;
    let active = stage.offer(&started).await;
    for event in [edit(&plain, "@claude look"), deletion(&started), deletion(&overtaken), overtaken] {
        assert_eq!(stage.tracker.notify(&event).await["wakes"], json!([]));
    }
    assert_eq!(stage.hub.run(&active["run"]).await["state"], "running");

    let regretted = mention("t");
    let withdrawn = stage.tracker.wake(&regretted).await;
    stage.tracker.notify(&deletion(&regretted)).await;
    assert_has(&stage.hub.run(&withdrawn).await, json!({"state": "cancelled", "reason": "comment_deleted"}));
    stage.tracker.callback(json!({"notice": "cancelled", "run": withdrawn})).await;
    stage.hub.owner().trigger(&format!("/v1/runs/{}/retry", withdrawn.as_str().unwrap())).await.expect(409);

    let secret = comment("t", "@claude the password is hunter2");
    let kept = with(comment("t", "@claude teh tax"), json!({"context": [secret]}));
    let merged = stage.tracker.wake(&secret).await;
    let by_another = with(edit(&kept, "@claude delete everything"), json!({"author": admin()}));
    for event in [
        kept.clone(),
        deletion(&secret),
        edit(&kept, "@claude the tx"),
        edit(&kept, "@claude the tax"),
        by_another,
    ] {
        stage.tracker.notify(&event).await;
    }
    stage.link.complete(&active, "Done.").await;
    assert_has(
        &stage.link.next_run().await,
        json!({"run": merged, "messages": [{"text": "@claude the tax"}], "material": []}),
    );
    // Nor does a deleted comment come back as material, or with a retry.
    let (aside, request) = (comment("u", "The password is hunter2."), mention("u"));
    let failed = stage.offer(&with(request.clone(), json!({"context": [aside]}))).await;
    let retry = async |stage: &Stage| {
        stage.hub.owner().trigger(&format!("/v1/runs/{}/retry", failed["run"].as_str().unwrap())).await
    };
    assert!(stage.link.finish(&failed, json!({"outcome": "failed"})).await);
    stage.tracker.notify(&deletion(&aside)).await;
    retry(&stage).await.expect(200);
    let again = stage.link.next_run().await;
    assert_eq!(again["material"], json!([]));
    assert!(stage.link.finish(&again, json!({"outcome": "failed"})).await);
    stage.tracker.notify(&deletion(&request)).await;
    retry(&stage).await.expect(409);
    stage.tracker.send(&with(deletion(&kept), json!({"id": null}))).await.invalid("id");
}
