//! A bad frame closes the socket with a reason, and costs no run.

use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use crate::harness::{Backend, Hub, Stage, assert_has, finish_of, on_every_backend};

on_every_backend!(
    a_nul_in_a_result_does_not_leave_the_run_hanging,
    a_bad_frame_closes_the_socket_and_keeps_the_run,
    a_connection_must_start_with_a_hello_that_the_hub_can_serve,
);

async fn a_bad_frame_closes_the_socket_and_keeps_the_run(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    let nested = format!(r#"{{"type":"finish","evidence":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for (frame, code) in [
        (Message::text("not JSON"), 1007),
        (Message::text("[]"), 1007),
        (Message::text(nested), 1007),
        (Message::text(finish_of(&run, json!({"outcome": "maybe"})).to_string()), 1007),
        (Message::text(finish_of(&run, json!({"attempt": -1})).to_string()), 1007),
        (Message::binary(finish_of(&run, json!({})).to_string()), 1003),
        (Message::text(stage.laptop.hello(json!({})).to_string()), 1008),
        (Message::text(" ".repeat((2 << 20) + 1)), 1009),
    ] {
        let label = format!("{:.80}", frame.to_string());
        let mut link = stage.laptop.connect_holding(&[&run]).await;
        // The hub may hang up before the last byte of an oversize frame.
        let _ = link.try_send(frame).await;
        let closed = link.closed().await;
        assert!(closed.code == code && !closed.reason.is_empty(), "{label}: {closed:?}");
    }
    stage.laptop.connect_holding(&[&run]).await.complete(&run, "Done.").await;
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
}

async fn a_connection_must_start_with_a_hello_that_the_hub_can_serve(backend: Backend) {
    let hub = Hub::builder(backend).config("server.read_timeout_secs", "2").start().await;
    let mut stage = Stage::on(hub).await;
    for (first, code) in [
        (None, 1008),
        (Some(finish_of(&json!({"run": "run_1", "attempt": 1}), json!({}))), 1008),
        (Some(stage.laptop.hello(json!({"slots": "many"}))), 1007),
        (Some(stage.laptop.hello(json!({"protocol": 2}))), 4000),
    ] {
        let mut link = stage.laptop.open().await.unwrap();
        if let Some(frame) = &first {
            link.send(frame).await;
        }
        let closed = link.closed().await;
        assert!(closed.code == code && !closed.reason.is_empty(), "{first:?}: {closed:?}");
    }
    // None of them replaced the good connection, which has also outlived the read timeout.
    stage.cycle("t", "Done.").await;
}

#[tokio::test]
async fn unknown_frames_are_ignored_up_to_two_mebibytes() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    stage.link.send(&json!({"type": "from_a_later_version", "padding": "a".repeat((2 << 20) - 100)})).await;
    stage.cycle("t", "Done.").await;
}

async fn a_nul_in_a_result_does_not_leave_the_run_hanging(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    // The daemon repeats a result until it gets `finished`, so a closed socket would loop for ever.
    for (thread, result) in [
        ("text", json!({"text": "a\0b"})),
        ("resume", json!({"text": "Done.", "resume": "a\0b"})),
        ("evidence", json!({"evidence": {"a\0": "\0b"}})),
        ("error", json!({"outcome": "failed", "error": {"code": "a\0b", "message": "a\0b"}})),
    ] {
        let run = stage.start_run(thread).await;
        assert!(stage.link.finish(&run, result).await);
        let replies = stage.replies(thread).await;
        assert_has(&replies, json!([{"run": run["run"]}]));
        assert!(!replies.to_string().contains("\\u0000"), "{replies}");
    }
}
