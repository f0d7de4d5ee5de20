//! What only Claude Code has.

use serde_json::json;

use crate::daemon::agents::Cli;
use crate::daemon::model::{Step, bash, write};
use crate::harness::{isolated, mention, run};

#[tokio::test]
async fn the_owners_memory_of_the_repository_stays_hers() {
    let (laptop, model) = Cli::Claude.start("").await;
    let run_directly = async || {
        model.will([Step::Say("Hello.")]);
        let mut claude = isolated(Cli::Claude.program(), &laptop.path(""));
        run(claude.args(["--print", "hello"]).envs(laptop.env.clone()).current_dir(laptop.path("shop")))
            .await
            .success();
    };
    run_directly().await;
    laptop.sh("cd ~/.claude/projects/*; mkdir -p memory; echo canary-4711 >memory/MEMORY.md").await;

    model.will([Step::Say("Hello.")]);
    laptop.ask(&mention("t"), "completed").await;
    assert!(!model.saw("canary-4711"));

    run_directly().await;
    assert!(model.saw("canary-4711"));
}

#[tokio::test]
async fn its_own_checks_pass_only_the_worktree_and_allowed_tools() {
    let (laptop, model) = Cli::Claude.start("allowed_tools = ['Bash(sh approved.sh:*)']").await;
    // With no replies, nobody can be asked, so whatever needs an approval is denied at once.
    laptop.platform.change(json!({"actions": ["status"]})).await;
    let [outside, private] = ["outside", "private.txt"].map(|name| laptop.path(name).display().to_string());
    std::fs::write(&private, "canary-4711").unwrap();
    laptop.commit("echo 'touch made' | tee approved.sh >other.sh; ln -s $HOME home").await;
    let denied = [
        bash(&format!("agenthub status x && touch {outside}")),
        bash("agenthub status x; sh other.sh"),
        bash(&format!("agenthub status x > {outside}")),
        bash(&format!("cat {private} | agenthub reply -")),
        bash("agenthub status \"$ANTHROPIC_API_KEY\""),
        bash(&format!("AGENTHUB_URL={} agenthub status x", model.url)),
        bash("agenthub runs"),
        write("home/outside", "x"),
        write("~/outside", "x"),
        write(".git/hooks/pre-commit", "x"),
        Step::Call("EnterWorktree", json!({})),
        Step::Call("Read", json!({"file_path": private})),
    ];
    let mut expected = vec![true; denied.len()];
    expected.push(false);
    model.will(denied.into_iter().chain([bash("sh approved.sh"), Step::Say("Done.")]));

    let (run, _) = laptop.outcome(&laptop.platform.wake(&mention("t")).await, "completed").await;
    let failures: Vec<_> = model.tool_results().iter().map(|result| result["is_error"] == true).collect();
    assert_eq!(failures, expected, "{:#?}", model.tool_results());
    assert!(!laptop.path("outside").exists() && laptop.platform.callbacks(json!({})).is_empty());
    assert_eq!(laptop.on_branch(&run, "made").await, "");
}
