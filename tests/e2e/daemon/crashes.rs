//! `kill -9` of the daemon or the hub at each step of a run loses nothing and repeats no reply.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::laptop::{Laptop, first_lines};
use crate::harness::{mention, until};

/// Works once it is released, and counts on its branch how often it was started.
const GATED: &str = "echo started >>starts; reached working; await go; echo Fixed.";

async fn at_work() -> (Laptop, Value) {
    let laptop = Laptop::running(GATED).await;
    let id = laptop.platform.wake(&mention("t")).await;
    laptop.reached("working").await;
    (laptop, id)
}

async fn killed_with_an_unsent_result() -> (Laptop, Value) {
    let (mut laptop, id) = at_work().await;
    laptop.hub.kill();
    laptop.release("go");
    laptop.stored_results(1).await;
    laptop.daemon().kill();
    laptop.hub.start_again().await;
    (laptop, id)
}

async fn assert_done_once(laptop: &Laptop, id: &Value) {
    laptop.hub.run_in_state(id, "completed").await;
    laptop.stored_results(0).await;
    let (run, replies) = laptop.outcome(id, "completed").await;
    assert_eq!(first_lines(&replies), ["Fixed."]);
    assert_eq!(laptop.on_branch(&run, "starts").await, "started");
}

#[tokio::test]
async fn daemon_killed_before_the_run_arrives() {
    let mut laptop = Laptop::running(GATED).await;
    laptop.release("go");
    // The first run is pushed to a daemon that never reads it; the second finds none.
    laptop.daemon().signal(Signal::STOP);
    let pushed = laptop.platform.wake(&mention("pushed")).await;
    laptop.hub.run_in_state(&pushed, "running").await;
    laptop.daemon().kill();
    laptop.hub.daemon_online("laptop", false).await;
    let waiting = laptop.platform.wake(&mention("waiting")).await;
    laptop.start().await;
    assert_done_once(&laptop, &pushed).await;
    assert_done_once(&laptop, &waiting).await;
}

#[tokio::test]
async fn daemon_killed_mid_run() {
    // The first attempt's child ignores SIGTERM and keeps writing; the second looks for signs of it.
    let mut laptop = Laptop::running(
        r#"if ! grep -q 'was interrupted'; then
            echo half >work
            (trap '' TERM; while [ -d $HOME ]; do echo x >>noise; sleep 0.02; done) &
            reached child $!; await never
        fi
        cp noise noise-at-start; echo rest >>work; echo Fixed."#,
    )
    .await;
    let id = laptop.platform.wake(&mention("t")).await;
    let child = laptop.reached("child").await;
    laptop.daemon().kill();
    laptop.start().await;

    let (run, replies) = laptop.outcome(&id, "completed").await;
    assert!(!child.is_alive());
    assert_eq!((first_lines(&replies), &run["attempt"]), (vec!["Fixed."], &json!(2)));
    assert_eq!(laptop.on_branch(&run, "work").await, "half\nrest");
    assert_eq!(laptop.on_branch(&run, "noise").await, laptop.on_branch(&run, "noise-at-start").await);
}

#[tokio::test]
async fn daemon_killed_after_the_agents_own_reply() {
    let mut laptop =
        Laptop::running("agenthub reply 'On it.' >&2; reached replied; await go; echo Fixed.").await;
    let id = laptop.platform.wake(&mention("t")).await;
    let agent = laptop.reached("replied").await;
    laptop.daemon().kill();
    agent.ended().await;
    laptop.release("go");
    laptop.start().await;
    assert_eq!(first_lines(&laptop.outcome(&id, "completed").await.1), ["On it.", "Fixed."]);
}

#[tokio::test]
async fn daemon_killed_with_a_result_that_the_hub_never_got() {
    let (mut laptop, id) = killed_with_an_unsent_result().await;
    laptop.start().await;
    assert_done_once(&laptop, &id).await;
}

#[tokio::test]
async fn daemon_killed_with_a_result_whose_acknowledgement_is_lost() {
    let (mut laptop, id) = at_work().await;
    laptop.hub.process().signal(Signal::STOP);
    laptop.release("go");
    laptop.stored_results(1).await;
    // The result as it is on disk between the hub's commit and the arrival of `finished`.
    laptop.sh("cp -a ~/.local/state/agenthub/daemons ~/unacknowledged").await;
    laptop.hub.process().signal(Signal::CONT);
    laptop.stored_results(0).await;
    laptop.daemon().kill();
    laptop.sh("cd ~/.local/state/agenthub; rm -r daemons; mv ~/unacknowledged daemons").await;
    laptop.start().await;
    assert_done_once(&laptop, &id).await;
}

#[tokio::test]
async fn daemon_killed_and_the_run_cancelled_meanwhile() {
    let (mut laptop, id) = at_work().await;
    laptop.daemon().kill();
    laptop.cancel(&id).await;
    laptop.start().await;
    laptop.daemon().line_with("committed the work of an interrupted run").await;
    let review = "git switch -q $(git branch --list 'agenthub/*'); cat starts";
    assert_eq!(laptop.sh(review).await, "started");
}

#[tokio::test]
async fn hub_killed_mid_run() {
    let (mut laptop, id) = at_work().await;
    laptop.hub.crash_and_restart().await;
    until("a second connection", async || laptop.logs().matches("connected to the hub").count() == 2).await;
    laptop.release("go");
    assert_done_once(&laptop, &id).await;
}

#[tokio::test]
async fn hub_killed_with_a_result_pending() {
    let (mut laptop, id) = at_work().await;
    laptop.hub.process().signal(Signal::STOP);
    laptop.release("go");
    laptop.stored_results(1).await;
    laptop.hub.crash_and_restart().await;
    assert_done_once(&laptop, &id).await;
}

#[tokio::test]
async fn a_result_outlives_its_token_and_a_visit_by_another_daemon() {
    let (mut laptop, id) = killed_with_an_unsent_result().await;

    laptop.token = laptop.hub.daemon("other", &["claude"]).await.token;
    laptop.start().await;
    laptop.ask(&mention("elsewhere"), "completed").await;
    laptop.stored_results(1).await;
    laptop.daemon().terminate().await.success();
    assert_eq!(laptop.hub.run(&id).await["state"], "running");

    laptop.rotate_token().await;
    laptop.start().await;
    assert_done_once(&laptop, &id).await;
    let next = laptop.ask(&mention("t"), "completed").await;
    assert_eq!(laptop.on_branch(&next, "starts").await, "started\nstarted");
}
