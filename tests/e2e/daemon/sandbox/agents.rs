//! The real CLIs, whose scripted model makes the same tool calls in the sandbox and out of it.

use serde_json::Value;

use super::{answer, failure, lay_bait, prizes_in, restart};
use crate::daemon::agents::Cli;
use crate::daemon::model::{Model, Step, bash, write};
use crate::harness::mention;

fn will_try_everything(model: &Model) {
    let tries = ["write", "read", "connect", "key"].map(|what| bash(&format!("sh try.sh {what}")));
    let steps = tries.into_iter().chain([write("new.txt", "new"), bash("ls")]);
    model.will(steps.chain([Step::Say("Tried it all.")]));
}

/// Whether it wrote, read and connected, saw the key, and made a file with its own tool.
fn successes(model: &Model) -> ([bool; 3], bool, bool) {
    let results = model.tool_results();
    let listing = results[5].to_string();
    assert!(listing.contains("refund.txt"), "{listing}");
    (prizes_in(&Value::from(results).to_string()), model.saw("DUMMY-KEY"), listing.contains("new.txt"))
}

async fn tool_calls_fail_inside_and_succeed_outside(cli: Cli) {
    let (mut laptop, model) = cli.laptop("allowed_commands = ['sh try.sh', 'ls']").await;
    let _bait = lay_bait(&laptop).await;
    laptop.start().await;

    will_try_everything(&model);
    answer(&laptop, &mention("t")).await;
    assert_eq!(successes(&model), ([true; 3], true, true), "{:#?}", model.tool_results());

    // The same session of the hub's, now lowered.
    let lowered = format!("{}max_access = 'read'\nsandbox.max_requests = 20", laptop.agent);
    restart(&mut laptop, lowered).await;
    will_try_everything(&model);
    answer(&laptop, &mention("t")).await;
    assert_eq!(successes(&model), ([false; 3], false, false), "{:#?}", model.tool_results());
    assert!(model.saw("PLACEHOLDER-") && !model.saw("Tried it all."));

    model.will((0..21).map(|number| bash(&format!("echo {number}"))));
    assert_eq!(failure(&laptop, &mention("t")).await, "model_cap");
    assert!(model.saw("Tried it all.") && model.requests().len() <= 20);
}

#[tokio::test]
async fn claude() {
    tool_calls_fail_inside_and_succeed_outside(Cli::Claude).await;
}

#[tokio::test]
async fn codex() {
    tool_calls_fail_inside_and_succeed_outside(Cli::Codex).await;
}
