//! Wherever `migrate` dies, the same command ends the move, and `--abort` leaves one working instance.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Bytes;
use axum::http::{Method, Uri, header};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Notify;

use super::{assert_empty, assert_ledger_intact, between, migrate, state_of};
use crate::cli::shell::assert_says;
use crate::harness::{Backend, Hub, Instance, Process, Stage, comment, eventually, mention, within};

/// Words of a request to the source, and how many such come before the one whose answer never arrives.
const MOMENTS: [(&str, usize); 5] = [
    (r#""step":"copy""#, 0),
    (r#""finish":false"#, 3),
    (r#""hold""#, 0),
    (r#""freeze""#, 0),
    (r#""let_go""#, 0),
];
const LARGE_RUNS: usize = 8;

/// With enough text for several pages.
async fn large_and_empty() -> (Stage, Hub) {
    let (mut stage, new) = tokio::join!(Stage::new(Backend::Sqlite), Hub::start(Backend::Sqlite));
    stage.disconnect().await;
    for thread in 0..LARGE_RUNS {
        stage.tracker.wake(&comment(&thread.to_string(), &format!("@claude {}", "x".repeat(600_000)))).await;
    }
    (stage, new)
}

/// Runs `migrate` through a proxy before the source, and kills it once the source has acted on that request.
async fn kill_at((words, earlier): (&'static str, usize), from: &Instance, to: &Instance) {
    let (reached, count) = (Arc::new(Notify::new()), Arc::new(AtomicUsize::new(0)));
    let (source, tell) = (from.owner(), reached.clone());
    let pass_on = async move |method: Method, uri: Uri, body: Bytes| {
        let answer = source.request(method, uri.path()).body(body.clone()).send().await.unwrap();
        if String::from_utf8_lossy(&body).contains(words) && count.fetch_add(1, Ordering::SeqCst) == earlier {
            tell.notify_one();
            std::future::pending::<()>().await;
        }
        (answer.status(), [(header::CONTENT_TYPE, "application/json")], answer.bytes().await.unwrap())
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let line = format!("migrate --from http://{} --to {}", listener.local_addr().unwrap(), to.url());
    let shell = between(from, to);
    let mut program = Process::spawn(&mut shell.command(&line));
    tokio::select! {
        _ = axum::serve(listener, axum::Router::new().fallback(pass_on)) => unreachable!(),
        () = within(words, reached.notified()) => program.kill(),
    }
}

async fn assert_works(stage: &Stage, home: &Instance) {
    stage.tracker.wake(&mention("after")).await;
    assert_eq!(home.owner().list("/v1/runs").await.len(), LARGE_RUNS + 1);
    let mut link = stage.laptop.connect_with(json!({"slots": 16})).await;
    let run = link.frame(json!({"type": "run", "thread": "after"})).await;
    link.complete(&run, "Done.").await;
    home.drained().await;
    assert_eq!(stage.tracker.tries(json!({"text": "Done."})).len(), 1);
    assert_ledger_intact(home).await;
}

#[tokio::test]
async fn the_same_command_goes_on() {
    for moment in MOMENTS {
        let (mut stage, mut new) = large_and_empty().await;
        kill_at(moment, &stage.hub, &new).await;
        tokio::join!(stage.hub.crash_and_restart(), new.crash_and_restart());
        let finished = migrate(&stage.hub, &new, "").await;
        assert!(moment.1 == 0 || finished.stderr.contains("Going on from"), "{}", finished.stderr);
        finished.success();
        assert_eq!(state_of(&stage.hub).await, "moved");
        assert_works(&stage, &new).await;
    }
}

#[tokio::test]
async fn an_abort_leaves_one_working_instance() {
    for moment in MOMENTS {
        let (stage, new) = large_and_empty().await;
        kill_at(moment, &stage.hub, &new).await;
        let finished = migrate(&stage.hub, &new, "--abort").await;
        if moment.0.contains("let_go") {
            assert_says(&finished.stderr, &["too late to abort"]);
            assert_works(&stage, &new).await;
        } else {
            assert_empty(&new).await;
            assert_works(&stage, &stage.hub).await;
        }
        finished.success();
    }
}

#[tokio::test]
async fn a_source_that_is_left_frozen_thaws_by_itself() {
    let (stage, new) = large_and_empty().await;
    kill_at(MOMENTS[3], &stage.hub, &new).await;
    let event = mention("t");
    let accepted = eventually("the thaw", async || {
        let answer = stage.tracker.send(&event).await;
        assert!(answer.status != 503 || answer.headers.contains_key("retry-after"));
        (answer.status != 503).then(|| answer.expect(202))
    })
    .await;
    stage.tracker_at(&new).send(&event).await.problem(503, "unavailable");

    migrate(&stage.hub, &new, "").await.success();
    new.run_in_state(&accepted["wakes"][0]["run"], "queued").await;
}

#[tokio::test]
async fn a_target_can_be_freed_after_the_instance_went_elsewhere() {
    let ((stage, new), third) = tokio::join!(large_and_empty(), Hub::start(Backend::Sqlite));
    kill_at(MOMENTS[2], &stage.hub, &new).await;
    migrate(&stage.hub, &third, "").await.success();
    migrate(&stage.hub, &new, "--abort").await.success();
    assert_empty(&new).await;
    assert_works(&stage, &third).await;
}
