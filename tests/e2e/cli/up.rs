//! `agenthub up`, as the README starts it.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::shell::{assert_says, json_of, mode};
use super::up_session::{Up, command_in, git, repository, user};
use crate::daemon::model::{Model, Step, bash};
use crate::harness::{Port, Process, assert_has, required_env, run, text, until};

fn exchanges(count: usize) -> Value {
    (0..count)
        .flat_map(|_| [json!({"kind": "comment"}), json!({"kind": "reply", "author": "echo"})])
        .collect()
}

#[tokio::test]
async fn a_mention_is_answered_and_a_restart_picks_up_the_same_session() {
    let shell = user().await;
    let shop = repository(&shell, "my shop").await;
    let mut up = Up::start(&shell, &shop).await;
    assert_has(&up.started, json!({"agents": ["echo"]}));
    assert_eq!(mode(text(&up.started["state"])), 0o700);

    let thread = up.post(None, "@echo **退款** <b>is</b> wrong").await;
    let before = up.entries(thread, exchanges(1)).await;
    assert_says(text(&before[1]["html"]), &["not an AI", "<strong>退款</strong> &lt;b&gt;is"]);
    let quiet = up.post(None, "`@echo` wakes nobody, nor does @claude").await;
    up.entries(quiet, json!([{"notification": {"state": "accepted", "wakes": []}}])).await;
    up.press_ctrl_c().await;

    let again = Up::start(&shell, &shop.join("src")).await;
    assert_eq!(again.view(thread).await["entries"][1], before[1]);
    again.stranger.bearer(&up.key).get("/api/view").await.expect(401);
    again.post(Some(thread), "@echo again").await;
    again.entries(thread, exchanges(2)).await;
    let runs = json_of(&mut command_in(&shell, &shop, "runs")).await;
    assert_has(&runs, json!({"items": [{"state": "completed"}, {"session": runs["items"][0]["session"]}]}));
    assert_eq!(git(&shop, "status --porcelain --ignored").await, "");
}

#[tokio::test]
async fn a_pending_callback_follows_the_page_to_new_ports() {
    let shell = user().await;
    let shop = repository(&shell, "shop").await;
    let mut up = Up::start(&shell, &shop).await;
    // Stands in for the page's old port, and holds the reply back for now.
    let old_port = Port::reserve();
    let divert = format!("platform set page --callback http://{}/", old_port.address());
    run(&mut command_in(&shell, &shop, &divert)).await.success();
    let thread = up.post(None, "@echo hello").await;
    until("a failed try of the reply", async || {
        json_of(&mut command_in(&shell, &shop, "deliveries")).await["items"][0]["attempts"].as_u64() > Some(0)
    })
    .await;
    // Due at once when the hub starts again.
    let next_try =
        json_of(&mut command_in(&shell, &shop, "deliveries")).await["items"][0]["next_attempt_at"].take();
    up.process.kill();
    let due: jiff::Timestamp = next_try.as_str().map_or(jiff::Timestamp::MIN, |at| at.parse().unwrap());
    until("the next try to be due", async || jiff::Timestamp::now() > due).await;

    let squatter = TcpListener::bind(old_port.address()).unwrap();
    let old_urls = [up.stranger.url(), text(&up.started["hub"])];
    let taken = old_urls.map(|url| TcpListener::bind(url.trim_start_matches("http://")));
    let again = Up::start(&shell, &shop).await;
    again.entries(thread, exchanges(1)).await;
    squatter.set_nonblocking(true).unwrap();
    assert_eq!(squatter.accept().unwrap_err().kind(), ErrorKind::WouldBlock, "the old address was called");
    drop(taken);
}

#[tokio::test]
async fn a_comment_that_the_hub_did_not_take_is_sent_after_a_restart() {
    let shell = user().await;
    let shop = repository(&shell, "shop").await;
    let mut up = Up::start(&shell, &shop).await;
    run(&mut command_in(&shell, &shop, "platform rotate page --overlap 0")).await.success();
    let thread = up.post(None, "@echo hello").await;
    until("the refusal", async || up.view(thread).await["entries"][0]["notification"]["error"].is_string())
        .await;
    up.process.kill();

    Up::start(&shell, &shop).await.entries(thread, exchanges(1)).await;
}

#[tokio::test]
async fn a_queued_run_is_answered_after_a_restart() {
    let shell = user().await;
    let shop = repository(&shell, "shop").await;
    let mut up = Up::start(&shell, &shop).await;
    run(&mut command_in(&shell, &shop, "daemon set local --agent other")).await.success();
    let thread = up.post(None, "@echo hello").await;
    up.entries(thread, json!([{"notification": {"wakes": [{"outcome": "queued"}]}}])).await;
    assert_has(
        &json_of(&mut command_in(&shell, &shop, "runs")).await,
        json!({"items": [{"state": "queued"}]}),
    );
    assert!(up.view(thread).await["threads"][0]["progress"].get("echo").is_some());
    up.press_ctrl_c().await;

    let again = Up::start(&shell, &shop).await;
    again.entries(thread, exchanges(1)).await;
    assert_eq!(again.view(thread).await["threads"][0]["progress"], json!({}));
}

#[tokio::test]
async fn each_repository_has_one_up_of_its_own() {
    let shell = user().await;
    let (one, two) = (repository(&shell, "one/shop").await, repository(&shell, "two/shop").await);
    let (first, second) = (Up::start(&shell, &one).await, Up::start(&shell, &two).await);
    let thread = second.post(None, "@echo hello").await;
    second.entries(thread, exchanges(1)).await;
    assert_has(&first.view(thread).await, json!({"threads": []}));
    assert_has(&json_of(&mut command_in(&shell, &one, "runs")).await, json!({"items": []}));

    let refusal = run(&mut command_in(&shell, &one, "up")).await.failure();
    assert_says(&refusal, &["already running", text(&first.started["page"])]);
}

#[tokio::test]
async fn claude_code_is_found_and_its_status_and_answer_are_shown() {
    let model = Model::start().await;
    let shell = user()
        .await
        .with("ANTHROPIC_BASE_URL", &model.url)
        .with("ANTHROPIC_API_KEY", "dummy")
        .with("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .with("DISABLE_AUTOUPDATER", "1");
    let shop = repository(&shell, "shop").await;
    symlink(required_env("AGENTHUB_TEST_AGENTS") + "/claude", shell.home().join("bin/claude")).unwrap();
    let mut up = Up::start(&shell, &shop).await;
    assert_has(&up.started, json!({"agents": ["claude"]}));

    model.will([
        Step::Call("Write", json!({"file_path": "new.txt", "content": "12"})),
        bash("agenthub status in_review"),
        Step::Say("The refund is 12 now."),
    ]);
    let thread = up.post(None, "Order 1017 got 10 back").await;
    up.post(Some(thread), "@claude fix it").await;
    let entries = up
        .entries(thread, json!([{}, {}, {"kind": "status", "text": "in_review"}, {"author": "claude"}]))
        .await;
    assert_says(text(&entries[3]["text"]), &["The refund is 12 now.", "agenthub/claude/thread-1"]);
    assert_says(&model.heard(), &["Order 1017 got 10 back", "fix it"]);
    assert_eq!(git(&shop, "status --porcelain").await, "");
    up.press_ctrl_c().await;

    let mut echo = Process::spawn(&mut command_in(&shell, &shop, "up --echo"));
    echo.line_with("not an AI").await;
    assert!(!echo.terminate().await.success().contains("@claude"));
}

#[tokio::test]
async fn it_needs_a_repository() {
    let shell = user().await;
    assert_says(&shell.run("up").await.failure(), &["git init"]);
    assert_says(&run(shell.command("up").env("PATH", shell.home())).await.failure(), &["cannot run `git`"]);
}

#[tokio::test]
async fn it_offers_each_installed_cli_even_before_the_first_commit() {
    let shell = user().await;
    git(shell.home(), "init").await;
    for program in ["codex", "opencode", "hermes-acp"] {
        shell.install(program, "exit 1");
    }
    let mut up = Process::spawn(&mut shell.command("up --json"));
    assert_says(&up.line_with("agents").await, &[r#""agents":["codex","hermes","opencode"]"#]);
    up.terminate().await.success();
}
