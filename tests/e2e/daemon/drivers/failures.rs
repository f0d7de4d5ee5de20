//! Runs that fail, wait or are cut short.

use std::time::Duration;

use serde_json::{Value, json};

use super::{STARTED_FRESH, with_every_cli};
use crate::daemon::agents::Cli;
use crate::daemon::laptop::{AgentProcess, Laptop, first_lines};
use crate::daemon::model::{Model, Step, bash, write};
use crate::harness::{assert_has, comment, mention, text, until};

with_every_cli!(
    an_error_is_a_notice_and_never_an_answer,
    a_rate_limit_parks_the_run_which_then_goes_on,
    a_run_that_was_cut_short_is_resumed_or_reported,
);

async fn an_error_is_a_notice_and_never_an_answer(cli: Cli) {
    let (mut laptop, model) = cli.start("").await;
    for (steps, code) in [
        (vec![write("a", "a"), Step::Fail(401, "canary")], "logged_out"),
        (vec![Step::Fail(400, "canary: it broke")], "model_error"),
        (vec![Step::Say(""); 8], "no_output"),
        (vec![Step::Overflow], "context_full"),
    ] {
        model.will(steps);
        let id = laptop.platform.wake(&mention("t")).await;
        assert_eq!(laptop.failure(&id).await, code);
        if code == "logged_out" {
            let usage = &laptop.hub.run(&id).await["usage"];
            assert_eq!(
                usage["input_tokens"].as_u64().unwrap() + usage["output_tokens"].as_u64().unwrap(),
                15
            );
        }
    }
    model.will([Step::Say("Back.")]);
    let reply = laptop.ask(&comment("t", "@claude a smaller step"), "completed").await;
    assert!(
        text(&reply["text"]).contains(STARTED_FRESH) && text(&reply["text"]).contains("Back."),
        "{reply}"
    );
    assert!(!model.heard().contains("the refund is wrong"), "the full conversation was resumed");

    laptop.daemon().terminate().await.success();
    laptop.agent += "silence_secs = 1";
    laptop.start().await;
    model.will([Step::Hold]);
    assert_eq!(laptop.failure(&laptop.platform.wake(&mention("t")).await).await, "silent");
}

async fn a_rate_limit_parks_the_run_which_then_goes_on(cli: Cli) {
    let (mut laptop, model) = cli.start("").await;
    model.will([write("half.txt", "the first half"), Step::Limit(200)]);
    let id = laptop.platform.wake(&mention("t")).await;
    let notice = laptop.platform.callback(json!({"notice": "parked"})).await;
    assert!(text(&notice["text"]).contains("rate or usage limit"), "{notice}");

    model.will([Step::Say("Finished.")]);
    laptop.hub.drained().await;
    laptop.hub.restart_later(Duration::from_secs(220)).await;
    let (run, replies) = laptop.outcome(&id, "completed").await;
    assert_has(&run, json!({"attempt": 2}));
    assert_eq!(first_lines(&replies)[1..], ["Finished."]);
    assert!(model.saw("the first half") && model.heard().contains("was interrupted"));
}

/// Starts a run that writes a file, and whose next tool call never returns.
async fn stuck_in_a_tool(laptop: &Laptop, model: &Model, name: &str) -> (Value, AgentProcess) {
    model.will([write(name, &format!("work on {name}")), bash(&format!("sh slow.sh {name}")), Step::Hold]);
    let id = laptop.platform.wake(&mention("t")).await;
    (id, laptop.reached(name).await)
}

/// A CLI that outlives its tool by a moment tells the model, and would take a step of the next script.
async fn until_the_cli_is_gone(laptop: &Laptop) {
    let in_a_worktree = "readlink /proc/[0-9]*/cwd | grep -F ~/.local/state/agenthub/worktrees/ || true";
    until("the end of the CLI", async || laptop.sh(in_a_worktree).await.is_empty()).await;
}

async fn a_run_that_was_cut_short_is_resumed_or_reported(cli: Cli) {
    let (mut laptop, model) = cli.start("allowed_commands = ['sh slow.sh']").await;
    laptop.commit("echo 'echo $$ >$HOME/$1.new; mv $HOME/$1.new $HOME/$1; exec sleep 100' >slow.sh").await;
    // OpenCode's is set aside while it works, and must come back after a crash too.
    laptop.commit("echo {} >opencode.json").await;

    let (id, tool) = stuck_in_a_tool(&laptop, &model, "cancelled").await;
    laptop.cancel(&id).await;
    tool.ended().await;
    until_the_cli_is_gone(&laptop).await;

    let (id, tool) = stuck_in_a_tool(&laptop, &model, "killed").await;
    assert!(model.saw("work on cancelled"), "a cancellation lost the conversation");
    laptop.daemon().kill();
    tool.ended().await;
    until_the_cli_is_gone(&laptop).await;
    model.will([Step::Say("Finished.")]);
    laptop.start().await;
    let (run, replies) = laptop.outcome(&id, "completed").await;
    assert_eq!(first_lines(&replies), ["Finished."]);
    assert_eq!(laptop.on_branch(&run, "killed").await, "work on killed");
    assert_eq!(laptop.on_branch(&run, "opencode.json").await, "{}");
    assert!(model.saw("work on killed") && model.heard().contains("was interrupted"));

    let (id, tool) = stuck_in_a_tool(&laptop, &model, "forgotten").await;
    laptop.daemon().terminate().await.success();
    tool.ended().await;
    cli.forget(&laptop);
    model.will([Step::Say("Done again.")]);
    laptop.start().await;
    assert_eq!(laptop.failure(&id).await, "interrupted");
    assert!(model.requests().is_empty());

    laptop.hub.owner().trigger(&format!("/v1/runs/{}/retry", text(&id))).await.expect(200);
    let (_, replies) = laptop.outcome(&id, "completed").await;
    let answer = text(&replies.last().unwrap()["text"]);
    assert!(answer.contains(STARTED_FRESH) && answer.contains("Done again."), "{answer}");
}
