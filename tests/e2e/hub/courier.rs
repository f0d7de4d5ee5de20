//! Callbacks: at least once, in order within a thread, under a stable id, and only where allowed.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Redirect;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::{
    Backend, Hub, Port, Stage, assert_has, eventually, mention, on_every_backend, text, until,
};

on_every_backend!(
    a_failed_callback_is_repeated_and_holds_back_only_its_thread,
    a_refused_callback_dies_after_three_tries_and_can_be_resent,
    erasing_a_callback_unblocks_its_thread,
    retry_after_is_honoured,
    a_hanging_platform_delays_no_other,
    a_callback_follows_the_platform_to_a_new_url,
    a_platform_that_does_not_answer_in_time_is_tried_again,
    the_guard_checks_the_address_that_is_dialled,
);

async fn delivery_where(hub: &Hub, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
    eventually(what, async || hub.owner().list("/v1/deliveries").await.into_iter().find(&condition)).await
}

async fn failed_delivery(hub: &Hub) -> Value {
    delivery_where(hub, "a failed try", |delivery| delivery["attempts"] != 0).await
}

fn path_of(delivery: &Value) -> String {
    format!("/v1/deliveries/{}", text(&delivery["id"]))
}

/// Answers `status` to the callback whose text is `victim`, and takes the others.
fn refuse(stage: &Stage, victim: &'static str, status: StatusCode) {
    stage.tracker.answer_with(move |callback| async move {
        if callback["text"] == victim { status } else { StatusCode::OK }
    });
}

async fn a_failed_callback_is_repeated_and_holds_back_only_its_thread(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    refuse(&stage, "0", StatusCode::INTERNAL_SERVER_ERROR);
    let run = stage.start_run("t").await;
    for number in 0..10 {
        stage.reply(&run, &number.to_string()).await;
    }
    stage.cycle("other", "Not held back.").await;
    stage.tracker.callback(json!({"thread": "other"})).await;

    let tries = stage.tracker.wait_for_tries(json!({"thread": "t"}), 2).await;
    assert!(tries.iter().all(|one| one.raw == tries[0].raw), "{tries:?}");
    assert!(tries[1].at - tries[0].at >= Duration::from_millis(400), "retried without a pause");
    let failed = failed_delivery(&stage.hub).await;
    assert_has(
        &failed,
        json!({"id": tries[0].body["id"], "state": "pending", "type": "reply", "thread": "t"}),
    );
    assert!(text(&failed["last_error"]).contains("500"), "{failed}");

    stage.tracker.answer_status(200);
    let in_order: Vec<_> = (0..10).map(|number| json!({"text": number.to_string()})).collect();
    assert_has(&stage.replies("t").await, in_order.into());
}

async fn a_refused_callback_dies_after_three_tries_and_can_be_resent(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    refuse(&stage, "Poison.", StatusCode::BAD_REQUEST);
    let run = stage.start_run("t").await;
    stage.reply(&run, "Poison.").await;
    stage.link.complete(&run, "Behind it.").await;

    stage.hub.drained().await;
    let texts: Vec<_> =
        stage.tracker.tries(json!({})).into_iter().map(|one| one.body["text"].clone()).collect();
    assert_eq!(texts, ["Poison.", "Poison.", "Poison.", "Behind it."]);
    let dead = stage.hub.owner().list("/v1/deliveries?state=dead").await;
    assert_has(&dead.clone().into(), json!([{"state": "dead", "attempts": 3, "platform": "tracker"}]));

    stage.tracker.answer_status(200);
    stage.hub.owner().trigger(&format!("{}/resend", path_of(&dead[0]))).await.expect(200);
    stage.hub.drained().await;
    assert_eq!(stage.tracker.tries(json!({"id": dead[0]["id"], "text": "Poison."})).len(), 4);
    stage.hub.owner().get(&path_of(&dead[0])).await.problem(404, "not_found");
    for kind in ["delivery.failed", "delivery.dead", "delivery.resent", "delivery.delivered"] {
        stage.hub.ledger_entry(json!({"kind": kind, "delivery": dead[0]["id"]})).await;
    }
}

#[tokio::test]
async fn a_408_a_429_and_a_5xx_are_not_refusals() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    stage
        .tracker
        .answer_with(|callback| async move { text(&callback["thread"]).parse::<StatusCode>().unwrap() });
    for status in ["408", "429", "503"] {
        stage.cycle(status, "Done.").await;
    }
    for status in ["408", "429", "503"] {
        let thrice =
            |delivery: &Value| delivery["thread"] == status && delivery["attempts"].as_u64() >= Some(3);
        assert_has(&delivery_where(&stage.hub, "three tries", thrice).await, json!({"state": "pending"}));
    }
}

async fn erasing_a_callback_unblocks_its_thread(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    refuse(&stage, "Stuck.", StatusCode::INTERNAL_SERVER_ERROR);
    stage.cycle("t", "Stuck.").await;
    stage.cycle("t", "Behind it.").await;

    stage.hub.owner().delete(&path_of(&failed_delivery(&stage.hub).await)).await.expect(204);
    assert_has(&stage.replies("t").await, json!([{"text": "Stuck."}, {"text": "Behind it."}]));
    stage.hub.ledger_entry(json!({"kind": "delivery.erased"})).await;
}

async fn retry_after_is_honoured(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let in_an_hour = jiff::Timestamp::now() + Duration::from_secs(3600);
    let date = jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&in_an_hour).unwrap();
    stage.tracker.answer_with(|callback| async move {
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", text(&callback["thread"]).to_owned())])
    });
    for wait in ["3", &date] {
        stage.cycle(wait, "Done.").await;
    }
    let tries = stage.tracker.wait_for_tries(json!({"thread": "3"}), 2).await;
    assert!(tries[1].at - tries[0].at >= Duration::from_millis(2990));
    assert_eq!(stage.tracker.tries(json!({"thread": date})).len(), 1);

    // The owner need not wait for the hour.
    stage.tracker.answer_status(200);
    let later = delivery_where(&stage.hub, "the delivery", |delivery| delivery["thread"] == date).await;
    stage.hub.owner().trigger(&format!("{}/resend", path_of(&later))).await.expect(200);
    stage.tracker.wait_for_tries(json!({"thread": date}), 2).await;
}

#[tokio::test]
async fn a_redirect_is_a_failure_and_is_not_followed() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    let elsewhere = format!("{}/elsewhere", stage.tracker.callback_url());
    stage.tracker.answer_with(move |_| std::future::ready(Redirect::temporary(&elsewhere)));
    stage.cycle("t", "Done.").await;

    assert!(text(&failed_delivery(&stage.hub).await["last_error"]).contains("307"));
    assert!(stage.tracker.tries(json!({})).iter().all(|one| one.path == "/callback"));
}

async fn a_platform_that_does_not_answer_in_time_is_tried_again(backend: Backend) {
    let hub = Hub::builder(backend).config("courier.timeout_secs", "1").start().await;
    let mut stage = Stage::on(hub).await;
    stage.tracker.hang();
    stage.cycle("t", "Done.").await;
    stage.tracker.wait_for_tries(json!({}), 2).await;
    stage.tracker.answer_status(200);
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
}

async fn a_hanging_platform_delays_no_other(backend: Backend) {
    // No try times out, so the other platform's reply can only pass the hanging ones.
    let hub =
        Hub::builder(backend).config("courier.timeout_secs", "300").config("courier.per_destination", "3");
    let mut stage = Stage::on(hub.start().await).await;
    stage.tracker.hang();
    for thread in 0..20 {
        stage.cycle(&thread.to_string(), "Done.").await;
    }
    stage.tracker.wait_for_tries(json!({}), 3).await;

    let chat = stage.hub.platform("chat", json!({})).await;
    chat.wake(&mention("t")).await;
    let run = stage.link.next_run().await;
    stage.link.complete(&run, "On time.").await;
    chat.callback(json!({"text": "On time."})).await;
    assert_eq!(stage.tracker.tries(json!({})).len(), 3);
}

async fn a_callback_follows_the_platform_to_a_new_url(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let closed = Port::reserve();
    stage.tracker.change(json!({"callback": format!("http://{}/", closed.address())})).await;
    stage.cycle("t", "Done.").await;
    failed_delivery(&stage.hub).await;

    stage.tracker.change(json!({})).await;
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
}

async fn the_guard_checks_the_address_that_is_dialled(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    // Every URL names this test's own listener, and is saved while loopback is still allowed.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap().into_std().unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut platforms = Vec::new();
    for (name, host) in [("address", "127.0.0.1"), ("name", "localhost"), ("mapped", "[::ffff:127.0.0.1]")] {
        platforms.push(stage.hub.platform(name, json!({"callback": format!("http://{host}:{port}/")})).await);
    }
    stage.hub.configure("courier.allow", "[]");
    stage.hub.crash_and_restart().await;
    let mut link = stage.laptop.connect().await;

    for platform in &platforms {
        platform.wake(&mention("t")).await;
        let run = link.next_run().await;
        link.complete(&run, "Done.").await;
        let failed = |delivery: &Value| delivery["run"] == run["run"] && delivery["attempts"] != 0;
        let delivery = delivery_where(&stage.hub, "a failed try", failed).await;
        assert!(text(&delivery["last_error"]).contains("allow"), "{delivery}");
    }
    assert!(listener.accept().is_err(), "the hub connected");

    // The same listener is reached once its range is listed.
    stage.hub.configure("courier.allow", r#"["127.0.0.1/32"]"#);
    stage.hub.crash_and_restart().await;
    until("a connection", async || listener.accept().is_ok()).await;
}
