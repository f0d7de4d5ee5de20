//! Every accepted wake ends in a reply or a notice.

use serde_json::{Value, json};

use crate::harness::{Answer, Backend, Stage, assert_has, attempt_of, mention, on_every_backend, text, with};

on_every_backend!(
    each_outcome_is_told_to_the_thread,
    a_result_that_repeats_the_last_reply_is_not_posted_again,
    evidence_is_a_field_and_a_footer_or_else_a_notice,
    a_result_past_a_limit_fails_the_run,
    a_waiting_run_can_be_cancelled_and_retried,
    a_cancelled_run_keeps_its_session_until_the_daemon_lets_go,
    a_cancellation_is_repeated_after_welcome,
    a_failed_run_can_be_retried_and_a_completed_one_cannot,
    runs_expire_whether_waiting_or_working,
);

async fn order(stage: &Stage, id: &Value, verb: &str) -> Answer {
    stage.hub.owner().trigger(&format!("/v1/runs/{}/{verb}", text(id))).await
}

fn cancel_of(run: &Value) -> Value {
    with(attempt_of(run), json!({"type": "cancel"}))
}

fn failure() -> Value {
    json!({"outcome": "failed", "error": {"code": "not_logged_in", "message": "Log in on the laptop."}})
}

async fn each_outcome_is_told_to_the_thread(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    for (thread, result, state) in [
        ("silent", json!({}), "completed"),
        ("blank", json!({"text": " \n"}), "completed"),
        ("failed", failure(), "failed"),
        ("unexplained", json!({"outcome": "failed"}), "failed"),
        ("stopped", json!({"outcome": "cancelled"}), "cancelled"),
    ] {
        let run = stage.start_run(thread).await;
        assert!(stage.link.finish(&run, result).await);
        assert_has(&stage.hub.run(&run["run"]).await, json!({"state": state}));
        assert_has(&stage.replies(thread).await, json!([{"notice": state, "run": run["run"]}]));
    }
    let notice = &stage.replies("failed").await[0];
    assert!(text(&notice["text"]).contains("Log in on the laptop."), "{notice}");
    assert_has(&stage.hub.run(&notice["run"]).await, json!({"reason": "not_logged_in"}));
}

async fn a_result_that_repeats_the_last_reply_is_not_posted_again(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    for (thread, result, posted) in [
        ("the last", json!({"text": "Two."}), json!([{"text": "One."}, {"text": "Two."}])),
        ("nothing", json!({}), json!([{"text": "One."}, {"text": "Two."}])),
        (
            "an earlier",
            json!({"text": "One."}),
            json!([{"text": "One."}, {"text": "Two."}, {"text": "One."}]),
        ),
    ] {
        let run = stage.start_run(thread).await;
        stage.reply(&run, "One.").await;
        stage.reply(&run, "Two.").await;
        assert!(stage.link.finish(&run, result).await);
        assert_has(&stage.replies(thread).await, posted);
    }
    stage.cycle("twice", "Done.").await;
    stage.cycle("twice", "Done.").await;
    assert_has(&stage.replies("twice").await, json!([{"text": "Done."}, {"text": "Done."}]));
}

async fn evidence_is_a_field_and_a_footer_or_else_a_notice(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let evidence = json!({"branch": "agenthub/claude/mul-42"});
    let result = json!({"text": "Fixed.", "evidence": evidence});

    let run = stage.start_run("with reply").await;
    assert!(stage.link.finish(&run, result.clone()).await);
    let replies = stage.replies("with reply").await;
    assert_has(&replies, json!([{"notice": null, "evidence": evidence}]));
    let footer = text(&replies[0]["text"]).strip_prefix("Fixed.").unwrap();
    assert!(footer.contains("agenthub/claude/mul-42"), "{footer}");
    assert_has(&stage.hub.run(&run["run"]).await, json!({"evidence": evidence}));

    let run = stage.start_run("already replied").await;
    stage.reply(&run, "Fixed.").await;
    assert!(stage.link.finish(&run, result).await);
    let replies = stage.replies("already replied").await;
    assert_has(&replies, json!([{"text": "Fixed."}, {"notice": "evidence", "evidence": evidence}]));
    assert!(text(&replies[1]["text"]).contains("agenthub/claude/mul-42"), "{replies}");
}

async fn a_result_past_a_limit_fails_the_run(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let longest = "a".repeat(256 << 10);
    stage.cycle("at the limit", &longest).await;
    assert_has(&stage.replies("at the limit").await, json!([{"text": longest}]));

    for (thread, result) in [
        ("text", json!({"text": longest + "a"})),
        ("resume", json!({"resume": "r".repeat(4097)})),
        ("evidence", json!({"evidence": {"log": "e".repeat(4097)}})),
    ] {
        let run = stage.start_run(thread).await;
        assert!(stage.link.finish(&run, result).await);
        assert_has(&stage.hub.run(&run["run"]).await, json!({"state": "failed", "reason": "invalid_result"}));
        assert_has(&stage.replies(thread).await, json!([{"notice": "failed"}]));
    }
}

async fn a_waiting_run_can_be_cancelled_and_retried(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.disconnect().await;
    let event = mention("t");
    let id = stage.tracker.wake(&event).await;
    assert_has(&order(&stage, &id, "cancel").await.expect(200), json!({"state": "cancelled"}));
    assert_has(&stage.replies("t").await, json!([{"notice": "cancelled"}]));
    let mut link = stage.laptop.connect().await;
    link.assert_no_offer().await;

    order(&stage, &id, "retry").await.expect(200);
    assert_has(&link.next_run().await, json!({"run": id, "messages": [{"text": event["text"]}]}));
}

async fn a_cancelled_run_keeps_its_session_until_the_daemon_lets_go(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    assert_has(&order(&stage, &run["run"], "cancel").await.expect(200), json!({"state": "cancelled"}));
    stage.link.frame(cancel_of(&run)).await;
    stage.hub.act(&run, json!({"type": "reply", "text": "Too late."})).await.problem(401, "unauthorized");

    let next = stage.tracker.wake(&mention("t")).await;
    stage.link.assert_no_offer().await;
    assert!(stage.link.finish(&run, json!({"outcome": "cancelled"})).await);
    let run = stage.link.next_run().await;
    assert_has(&run, json!({"run": next}));

    // A result that crosses the cancellation is refused, but frees the session all the same.
    order(&stage, &next, "cancel").await.expect(200);
    assert!(!stage.link.finish(&run, json!({"text": "Too late."})).await);
    stage.start_run("t").await;
    assert_has(&stage.replies("t").await, json!([{"notice": "cancelled"}, {"notice": "cancelled"}]));
}

async fn a_cancellation_is_repeated_after_welcome(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    stage.disconnect().await;
    order(&stage, &run["run"], "cancel").await.expect(200);
    let next = stage.tracker.wake(&mention("t")).await;

    let mut link = stage.laptop.connect_holding(&[&run]).await;
    link.frame(cancel_of(&run)).await;
    link.assert_no_offer().await;
    assert_has(&stage.laptop.connect().await.next_run().await, json!({"run": next, "attempt": 1}));
}

async fn a_failed_run_can_be_retried_and_a_completed_one_cannot(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let first = stage.start_run("t").await;
    let id = &first["run"];
    order(&stage, id, "retry").await.problem(409, "conflict");
    assert!(stage.link.finish(&first, failure()).await);

    order(&stage, id, "retry").await.expect(200);
    let second = stage.link.next_run().await;
    assert_has(&second, json!({"run": id, "attempt": 2, "messages": first["messages"]}));
    stage.hub.agent(&first).get("/v1/run").await.problem(401, "unauthorized");
    stage.link.complete(&second, "Done.").await;
    assert_has(&stage.replies("t").await, json!([{"notice": "failed"}, {"text": "Done."}]));

    order(&stage, id, "retry").await.problem(409, "conflict");
    order(&stage, id, "cancel").await.problem(409, "conflict");
    assert_has(&stage.hub.run(id).await, json!({"state": "completed", "reason": null}));
}

async fn runs_expire_whether_waiting_or_working(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.hub.settings(json!({"run_expiry_secs": 2})).await;
    let working = stage.start_run("t").await;
    let waiting = stage.tracker.wake(&mention("t")).await;

    stage.hub.run_in_state(&working["run"], "expired").await;
    stage.hub.run_in_state(&waiting, "expired").await;
    stage.link.frame(cancel_of(&working)).await;
    stage.hub.agent(&working).get("/v1/run").await.problem(401, "unauthorized");
    assert!(!stage.link.finish(&working, json!({"text": "Too late."})).await);
    assert_has(&stage.replies("t").await, json!([{"notice": "expired"}, {"notice": "expired"}]));

    stage.hub.settings(json!({"run_expiry_secs": 3600})).await;
    order(&stage, &waiting, "retry").await.expect(200);
    let run = stage.link.frame(json!({"type": "run", "run": waiting})).await;
    stage.link.complete(&run, "Done.").await;
}
