//! What takes hours or days. The hub restarts with its clock set forward.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{
    Answer, Backend, Port, Stage, assert_has, attempt_of, eventually, mention, on_every_backend, text, until,
    with,
};

on_every_backend!(
    a_run_token_dies_after_a_day_and_is_renewed_on_reconnect,
    a_run_waits_a_week_and_its_event_is_remembered_as_long,
    text_is_kept_a_week_for_a_retry_and_no_longer,
);

const HOUR: Duration = Duration::from_hours(1);
const WEEK: Duration = Duration::from_hours(7 * 24);

/// The platform is down for good, since it would refuse callbacks from the future anyway.
async fn stage_without_callbacks(backend: Backend) -> (Stage, Port) {
    let (stage, closed) = (Stage::new(backend).await, Port::reserve());
    stage.tracker.change(json!({"callback": format!("http://{}/", closed.address())})).await;
    (stage, closed)
}

async fn notify_at(stage: &Stage, later: Duration, event: &Value) -> Value {
    let (sender, body) = (stage.tracker.sender(), event.to_string());
    let headers = sender.headers("msg_later", later.as_secs().cast_signed(), &body);
    Answer::to(sender.request(headers, &body)).await.expect(202)
}

async fn a_run_token_dies_after_a_day_and_is_renewed_on_reconnect(backend: Backend) {
    let (mut stage, _closed) = stage_without_callbacks(backend).await;
    let run = stage.start_run("t").await;
    stage.hub.restart_later(23 * HOUR).await;
    stage.hub.agent(&run).get("/v1/run").await.expect(200);
    stage.hub.restart_later(25 * HOUR).await;
    stage.hub.agent(&run).get("/v1/run").await.problem(401, "unauthorized");

    let mut link = stage.laptop.connect_holding(&[&run]).await;
    let renewed = link.frame(with(attempt_of(&run), json!({"type": "token"}))).await;
    stage.reply(&renewed, "Awake again.").await;
    link.complete(&run, "Done.").await;
}

async fn a_run_waits_a_week_and_its_event_is_remembered_as_long(backend: Backend) {
    let (mut stage, _closed) = stage_without_callbacks(backend).await;
    stage.hub.settings(json!({"thread_wakes_per_hour": 1})).await;
    stage.disconnect().await;
    let event = mention("t");
    let accepted = stage.tracker.notify(&event).await;
    let abandoned = stage.tracker.wake(&mention("abandoned")).await;

    stage.hub.restart_later(WEEK - HOUR).await;
    assert_eq!(
        notify_at(&stage, WEEK - HOUR, &event).await,
        with(accepted.clone(), json!({"duplicate": true}))
    );
    let run = stage.laptop.connect_with(json!({"slots": 1})).await.next_run().await;
    assert_has(&run, json!({"run": accepted["wakes"][0]["run"], "messages": [{"text": event["text"]}]}));
    let budget_is_back = notify_at(&stage, WEEK - HOUR, &mention("t")).await;
    assert_has(&budget_is_back, json!({"wakes": [{"outcome": "queued"}]}));

    stage.hub.restart_later(WEEK + HOUR).await;
    stage.hub.run_in_state(&abandoned, "expired").await;
}

async fn text_is_kept_a_week_for_a_retry_and_no_longer(backend: Backend) {
    let (mut stage, _closed) = stage_without_callbacks(backend).await;
    let mut retries = Vec::new();
    for thread in ["in time", "too late"] {
        let run = stage.start_run(thread).await;
        assert!(stage.link.finish(&run, json!({"outcome": "failed"})).await);
        retries.push(format!("/v1/runs/{}/retry", text(&run["run"])));
    }
    let owner = stage.hub.owner();
    // A resend after each failure brings the next try forward, until the schedule runs out.
    let mut failures = json!(0);
    let dead = eventually("a dead letter", async || {
        let delivery = owner.list("/v1/deliveries").await.remove(0);
        if delivery["state"] == "pending" && delivery["attempts"] != failures {
            failures = delivery["attempts"].clone();
            owner.trigger(&format!("/v1/deliveries/{}/resend", text(&delivery["id"]))).await.expect(200);
        }
        Some(delivery).filter(|delivery| delivery["state"] == "dead")
    })
    .await;
    let dead = format!("/v1/deliveries/{}", text(&dead["id"]));

    stage.hub.restart_later(WEEK - HOUR).await;
    owner.trigger(&retries[0]).await.expect(200);
    owner.get(&dead).await.expect(200);

    stage.hub.restart_later(WEEK + HOUR).await;
    until("the dead letter to be erased", async || owner.get(&dead).await.status == 404).await;
    owner.trigger(&retries[1]).await.problem(409, "conflict");
}
