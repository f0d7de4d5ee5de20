//! No process outlives its run, however it detached itself, in the sandbox or out of it.

use serde_json::{Value, json};

use super::by_guest;
use crate::daemon::laptop::Laptop;
use crate::harness::{Process, isolated, mention, unique, until};

/// Starts three that ignore SIGTERM: a child, an orphan in its own session, and one with no environment.
/// Each has the mark as an argument. They end by themselves in time, should the test fail.
fn scatter(mark: &str, then: &str) -> String {
    format!(
        r#"dir=$(mktemp -d ~/ready.XXXX); stay='trap "" TERM HUP; : >$1; sleep 300; :'
        sh -c "$stay" {mark} $dir/1 &
        (setsid sh -c "$stay" {mark} $dir/2 <&- >&- 2>&- &)
        (env -i setsid sh -c "$stay" {mark} $dir/3 &)
        until [ $(ls $dir | wc -l) = 3 ]; do sleep 0.02; done
        agenthub status scattered >&2; {then}"#
    )
}

fn count(mark: &str) -> usize {
    let argument = format!("\0{mark}\0");
    let command_line = |entry: std::fs::DirEntry| std::fs::read_to_string(entry.path().join("cmdline")).ok();
    let processes = std::fs::read_dir("/proc").unwrap().flatten().filter_map(command_line);
    processes.filter(|line| line.contains(&argument)).count()
}

async fn scattered(laptop: &Laptop, event: &Value, mark: &str) -> Value {
    let id = laptop.platform.wake(event).await;
    laptop.platform.callback(json!({"type": "status", "run": id})).await;
    assert!(count(mark) >= 3);
    id
}

#[tokio::test]
async fn they_end_when_the_run_is_cancelled_or_the_daemon_is_killed() {
    let mark = unique("mark");
    let mut laptop = Laptop::running(&scatter(&mark, "trap '' TERM; sleep 300")).await;
    for event in [mention("cancelled"), by_guest("cancelled")] {
        laptop.cancel(&scattered(&laptop, &event, &mark).await).await;
        until("the end of all", async || count(&mark) == 0).await;
    }
    for event in [mention("killed"), by_guest("killed")] {
        scattered(&laptop, &event, &mark).await;
    }
    laptop.daemon().kill();
    until("the end of all", async || count(&mark) == 0).await;
}

#[tokio::test]
async fn they_end_with_the_run_also_after_an_upgrade_replaced_the_binary() {
    let mark = unique("mark");
    let laptop = Laptop::with_script(&scatter(&mark, "echo done")).await;
    let built = laptop.command();
    let built_path = built.get_program().to_str().unwrap();
    laptop.sh(&format!("cp '{built_path}' ~/agenthub")).await;
    let mut installed = isolated(laptop.path("agenthub"), &laptop.path(""));
    let mut daemon = Process::spawn(installed.args(built.get_args()));
    daemon.line_with("connected to the hub").await;
    laptop.ask(&by_guest("before"), "completed").await;

    // The new version speaks to the relay, but would be no supervisor for the old daemon.
    laptop.sh(r"printf '#!/bin/sh\n[ $1 = status ]' >~/new; chmod +x ~/new; mv ~/new ~/agenthub").await;
    for event in [mention("t"), by_guest("t")] {
        assert_eq!(laptop.ask(&event, "completed").await["text"], "done");
        assert_eq!(count(&mark), 0);
    }
}
