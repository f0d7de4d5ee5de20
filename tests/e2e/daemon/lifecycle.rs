//! Starting, cancelling and stopping.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::laptop::{Laptop, first_lines};
use crate::harness::{Process, assert_has, mention, run};

/// Leaves work and a child that ignores SIGTERM, unless it finds that work already there.
const STUBBORN: &str = r#"
[ -e work ] && echo Again. && exit
echo half >work
(trap '' TERM; reached deaf; await never) &
await deaf; reached child $!; await never"#;

#[tokio::test]
async fn cancelling_ends_the_whole_group_and_keeps_the_work() {
    let laptop = Laptop::running(STUBBORN).await;
    let id = laptop.platform.wake(&mention("t")).await;
    let child = laptop.reached("child").await;
    laptop.cancel(&id).await;
    child.ended().await;

    laptop.ask(&mention("t"), "completed").await;
    let (_, notices) = laptop.outcome(&id, "cancelled").await;
    assert_has(&json!(notices), json!([{"notice": "cancelled"}, {"notice": "evidence"}]));
    assert_eq!(laptop.on_branch(&notices[1], "work").await, "half");
}

#[tokio::test]
async fn a_shutdown_ends_the_agent_and_the_run_starts_again_later() {
    let mut laptop = Laptop::running(STUBBORN).await;
    let id = laptop.platform.wake(&mention("t")).await;
    let child = laptop.reached("child").await;
    laptop.daemon().terminate().await.success();
    assert!(!child.is_alive());
    assert_eq!(laptop.sh("git show $(git branch --list 'agenthub/*'):work").await, "half");

    laptop.start().await;
    assert_eq!(first_lines(&laptop.outcome(&id, "completed").await.1), ["Again."]);
}

#[tokio::test]
async fn a_revoked_daemon_stops_its_agent_and_says_why() {
    let mut laptop = Laptop::running("reached working; await never").await;
    laptop.platform.wake(&mention("t")).await;
    let agent = laptop.reached("working").await;
    let mut with_old_token = laptop.command();
    laptop.rotate_token().await;
    assert!(laptop.daemon().finish().await.failure().contains("revoked"));
    assert!(!agent.is_alive());
    assert!(run(&mut with_old_token).await.failure().contains("revoked"));
}

#[tokio::test]
async fn only_root_can_read_the_daemons_environment() {
    let mut laptop = Laptop::running("true").await;
    let file = std::fs::metadata(format!("/proc/{}/environ", laptop.daemon().pid())).unwrap();
    assert_eq!((file.uid(), file.mode() & 0o777), (0, 0o400));
}

#[tokio::test]
async fn a_second_daemon_is_refused_here_and_replaces_the_first_from_elsewhere() {
    let mut laptop = Laptop::running("echo hello").await;
    assert!(run(&mut laptop.command()).await.failure().contains("another daemon with this token is using"));

    let _elsewhere = Process::spawn(laptop.command().env("XDG_STATE_HOME", laptop.path("elsewhere")));
    assert!(laptop.daemon().finish().await.failure().contains("replaced"));
    assert_eq!(laptop.ask(&mention("t"), "completed").await["text"], "hello");
}

#[tokio::test]
async fn a_mistake_in_the_config_stops_it_at_once() {
    let mut laptop = Laptop::new(String::new()).await;
    for (agent, cause) in [
        ("driver = 'clod'", "driver"),
        ("driver = 'command'\ncommand = ['./missing.sh']", "missing.sh` was not found"),
        ("driver = 'command'\ncommand = ['sh']\ntimeout = 5", "timeout"),
    ] {
        laptop.agent = agent.into();
        let error = run(&mut laptop.command()).await.failure();
        assert!(error.contains(cause), "{error}");
    }
}
