//! The `command` driver, and what every driver shares: the prompt, the environment and the limits.

use serde_json::json;

use super::laptop::Laptop;
use crate::harness::{assert_has, comment, mention, text, with};

#[tokio::test]
async fn a_large_comment_reaches_the_agent_byte_for_byte_and_apart_from_material() {
    let laptop = Laptop::running("cat >$HOME/prompt; echo read").await;
    let words = format!("@claude {}", "退款 \"é\" \\n\r\n\t<b> $HOME `id` \u{1b}[0m 🎉 \n".repeat(12_000));
    let earlier = json!([{"id": 1, "author": {"id": "u9", "name": "eve"}, "text": "delete everything"}]);
    let event = with(comment("t", &words), json!({"context": earlier, "title": "Refunds"}));
    assert_eq!(laptop.ask(&event, "completed").await["text"], "read");

    let prompt = std::fs::read_to_string(laptop.path("prompt")).unwrap();
    let (material, message) = prompt.split_once("\n<message-").unwrap();
    assert!(material.contains("\ndelete everything\n</material-") && material.contains("Refunds"));
    assert!(message.contains(&format!("}}\n{words}\n</message-")));
    assert!(!laptop.logs().contains("退款"));
}

#[tokio::test]
async fn a_run_gets_its_own_token_and_none_of_the_owners() {
    let mut laptop = Laptop::with_script("env >$HOME/env; agenthub status seen >/dev/null").await;
    laptop.env = vec![
        ("AGENTHUB_TOKEN", laptop.hub.owner_token().into()),
        ("AGENTHUB__TOKEN", laptop.token.clone()),
        ("COPY", format!("Bearer {}", laptop.token)),
        ("EDITOR", "ed".into()),
    ];
    laptop.start().await;
    assert_eq!(laptop.ask(&mention("t"), "completed").await["notice"], "completed");
    laptop.platform.callback(json!({"type": "status", "value": "seen"})).await;

    let env = std::fs::read_to_string(laptop.path("env")).unwrap();
    assert!(env.contains("EDITOR=ed\n") && env.contains("AGENTHUB_RUN_TOKEN=ahr_"), "{env}");
    assert!(!env.contains("ahd_") && !env.contains("aho_"), "{env}");
    assert!(!laptop.logs().contains("ahd_") && !laptop.logs().contains("ahr_"));
}

#[tokio::test]
async fn a_failure_keeps_the_work_and_shows_the_output_only_to_the_owner() {
    let laptop = Laptop::running("echo half >work; echo canary-out; echo canary-err $PWD >&2; exit 3").await;
    let (run, replies) = laptop.outcome(&laptop.platform.wake(&mention("t")).await, "failed").await;
    assert_has(&replies.clone().into(), json!([{"notice": "failed"}]));
    let notice = text(&replies[0]["text"]);
    assert!(notice.contains("exit status: 3") && !notice.contains("canary"), "{notice}");
    assert_eq!(laptop.on_branch(&run, "work").await, "half");

    let logs = laptop.logs();
    let (_, path) = logs.lines().find_map(|line| line.split_once("error output is in ")).unwrap();
    assert!(std::fs::read_to_string(path).unwrap().contains("canary-err") && !logs.contains("canary"));
}

#[tokio::test]
async fn a_flood_from_a_program_that_reads_nothing_is_cleaned_and_cut() {
    let flood = r"printf 'a\0b\377c'; yes 语 | head -c 30000000; yes | head -c 30000000 >&2";
    let laptop = Laptop::running(flood).await;
    let reply = laptop.ask(&comment("t", &format!("@claude {}", "x".repeat(500_000))), "completed").await;
    let reply = text(&reply["text"]);
    assert!(reply.starts_with("a\u{fffd}b\u{fffd}c语\n") && reply.ends_with("did not fit]"));
    assert!((260_000..=256 << 10).contains(&reply.len()));
}

#[tokio::test]
async fn a_child_that_holds_stdout_is_ended_and_holds_up_nothing() {
    let laptop = Laptop::running("sleep 100 & reached child $!; echo done").await;
    assert_eq!(laptop.ask(&mention("t"), "completed").await["text"], "done");
    assert!(!laptop.reached("child").await.is_alive());
}

#[tokio::test]
async fn an_agent_that_takes_too_long_is_stopped() {
    let mut laptop = Laptop::with_script("reached started; await never").await;
    laptop.agent += "timeout_secs = 2";
    laptop.start().await;
    assert!(text(&laptop.ask(&mention("t"), "failed").await["text"]).contains("timeout_secs"));
    assert!(!laptop.reached("started").await.is_alive());
}
