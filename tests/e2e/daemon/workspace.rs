//! The working copy, from a comment to its reply. The daemon's own tests have each case on git.

use serde_json::json;

use super::laptop::Laptop;
use crate::harness::{assert_has, mention, text, until};

#[tokio::test]
async fn a_first_task_has_her_files_instructions_and_dependencies_and_leaks_none() {
    let mut laptop =
        Laptop::with_script("cat >$HOME/prompt; cat draft deps/ready .env; echo fixed >fix.txt").await;
    laptop.agent += "copy = ['.env']\nsetup = 'mkdir deps && echo installed >deps/ready'\npush = 'origin'\n";
    laptop
        .sh("git init -q --bare ../remote; git remote add origin ../remote; git push -q origin main
             echo unfinished >draft; echo 'Answer in haiku.' >CLAUDE.md; echo DB_PASSWORD=correct-horse >.env")
        .await;
    laptop.start().await;

    let reply = laptop.ask(&mention("t"), "completed").await;
    let (words, evidence) = (text(&reply["text"]), &reply["evidence"]);
    assert!(words.starts_with("unfinished\ninstalled\nDB_PASSWORD=[redacted]\n"), "{words}");
    let (branch, diffstat) = (text(&evidence["branch"]), "1 file changed, 1 insertion(+)");
    assert_has(evidence, json!({"diffstat": diffstat, "pushed": format!("origin/{branch}")}));
    assert!(words.contains(branch) && words.contains(diffstat));
    assert!(std::fs::read_to_string(laptop.path("prompt")).unwrap().contains("\nAnswer in haiku.\n"));
    assert_eq!(
        laptop.sh(&format!("git -C ../remote ls-tree --name-only {branch}")).await,
        "fix.txt\nrefund.txt"
    );

    let take =
        format!("git diff-tree -p --binary {} | git apply; cat draft fix.txt", text(&evidence["commits"]));
    assert_eq!(laptop.sh(&take).await, "unfinished\nfixed");
    assert_has(&laptop.ask(&mention("t"), "completed").await, json!({"evidence": null}));
}

#[tokio::test]
async fn a_cancel_ends_git_and_setup_and_the_next_run_starts_afresh() {
    let mut laptop = Laptop::with_script("cat draft").await;
    laptop.agent += "setup = 'test ! -e half; touch half; sh $HOME/stall setup; test -e $HOME/mended'\n";
    // Stalls the first time that it is called with a name.
    let stall =
        r#"[ ! -e "$HOME/$1" ] || exit 0; echo $$ >"$HOME/$1"; while [ -d "$HOME" ]; do sleep 0.1; done"#;
    std::fs::write(laptop.path("stall"), stall).unwrap();
    laptop
        .sh("git config filter.slow.clean 'sh $HOME/stall git; cat'; echo 'draft filter=slow' >.gitattributes; echo hers >draft")
        .await;
    laptop.start().await;

    for step in ["git", "setup"] {
        let run = laptop.platform.wake(&mention("t")).await;
        let stalled = laptop.reached(step).await;
        laptop.cancel(&run).await;
        stalled.ended().await;
        laptop.outcome(&run, "cancelled").await;
    }
    let (run, replies) = laptop.outcome(&laptop.platform.wake(&mention("t")).await, "failed").await;
    assert_eq!(run["reason"], "setup");
    assert!(text(&replies[0]["text"]).contains("`setup` command failed"));
    laptop.release("mended");
    assert_has(&laptop.ask(&mention("t"), "completed").await, json!({"text": "hers", "evidence": null}));
}

#[tokio::test]
async fn a_daemon_cleans_up_by_itself_and_the_session_goes_on() {
    let mut laptop = Laptop::running("echo more >>log; wc -l <log; echo $PWD >$HOME/worktree").await;
    laptop.ask(&mention("t"), "completed").await;
    laptop.daemon().terminate().await;
    laptop.agent += "[cleanup]\nworktree_days = 0\n";
    laptop.start().await;
    until("the worktree to go", async || {
        laptop.sh("test -d $(cat ../worktree) || echo gone").await == "gone"
    })
    .await;
    assert!(text(&laptop.ask(&mention("t"), "completed").await["text"]).starts_with("2\n"));
}
