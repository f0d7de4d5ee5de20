//! A platform's callbacks are pulled, and not sent.

use serde_json::{Value, json};

use super::shell::{Shell, assert_says};
use crate::harness::{Backend, Process, Stage, assert_has, on_every_backend, text};

on_every_backend!(listen_passes_signed_callbacks_on_in_order_and_reports_the_answers);

async fn listen_passes_signed_callbacks_on_in_order_and_reports_the_answers(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let shell = Shell::owning(&stage.hub);
    let listen = format!("listen --forward {}", stage.tracker.callback_url());
    assert_says(&shell.run(&listen).await.failure(), &["platform set tracker --pull true"]);
    shell.run("platform set tracker --pull true --action reply,activity").await.success();
    let run = stage.start_run("t").await;
    stage.reply(&run, "One.").await;
    stage.reply(&run, "Two.").await;
    stage.hub.crash_and_restart().await;
    assert!(stage.tracker.tries(json!({})).is_empty());

    stage.tracker.answer_status(500);
    let mut listener = Process::spawn(&mut shell.command(&listen));
    stage.hub.ledger_entry(json!({"kind": "delivery.failed", "reason": "http 500"})).await;
    stage.tracker.answer_with(|_| async { axum::Json(json!({"id": "c-9"})) });
    assert_has(&stage.replies("t").await, json!([{"text": "One."}, {"text": "Two."}]));
    assert_has(&stage.hub.run(&run["run"]).await["posts"], json!([{"comment": "c-9"}, {}]));
    stage.hub.act(&run, json!({"type": "activity", "kind": "thought", "text": "Hm."})).await.expect(202);
    stage.tracker.callback(json!({"type": "activity", "text": "Hm."})).await;
    assert_says(&listener.terminate().await.success(), &["reply", "500 Internal Server Error", "200 OK"]);
}

#[tokio::test]
async fn what_nobody_pulled_is_sent_once_the_platform_can_be_called() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    let owner = stage.hub.owner();
    let pull = async || owner.trigger("/v1/platforms/tracker/pull").await;
    pull().await.problem(409, "conflict");
    stage.tracker.change(json!({"pull": true, "callback": null})).await;
    stage.cycle("t", "Pulled.").await;
    let pulled: Value = pull().await.expect(200)["items"][0].clone();
    assert_eq!(pull().await.expect(200), json!({"items": []}), "it is leased");
    let report = json!({"attempt": pulled["attempt"], "status": 204});
    owner.post(&format!("/v1/deliveries/{}/report", text(&pulled["id"])), report).await.expect(204);

    stage.cycle("t", "Left.").await;
    stage.tracker.change(json!({})).await;
    assert_has(&stage.replies("t").await, json!([{"text": "Left."}]));
}
