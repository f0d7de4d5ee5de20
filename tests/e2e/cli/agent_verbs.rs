//! `agenthub reply` and `agenthub status`.

use serde_json::json;

use super::shell::{Shell, assert_says, input};
use crate::harness::{Backend, Hub, mention, run, text};

#[tokio::test]
async fn an_agent_replies_and_sets_the_status_until_its_run_ends() {
    let hub = Hub::start(Backend::Sqlite).await;
    let platform = hub.platform("tracker", json!({"actions": ["reply", "status"]})).await;
    let mut link = hub.daemon("laptop", &["claude"]).await.connect().await;
    platform.wake(&mention("t")).await;
    let offer = link.next_run().await;
    let shell =
        Shell::new().with("AGENTHUB_URL", hub.url()).with("AGENTHUB_RUN_TOKEN", text(&offer["token"]));

    for reply in ["- a list", "--force was the cause"] {
        run(shell.command("reply").arg(reply)).await.success();
        platform.callback(json!({"type": "reply", "thread": "t", "text": reply})).await;
    }
    run(shell.command("reply -").stdin(input("退款\n\n  fixed\n"))).await.success();
    platform.callback(json!({"type": "reply", "text": "退款\n\n  fixed"})).await;
    let accepted = shell.json("status in_review").await;
    platform.callback(json!({"type": "status", "value": "in_review", "id": accepted["delivery"]})).await;

    for (bytes, cause) in [(vec![], "empty"), (vec![0xff], "UTF-8"), (vec![b'a'; 300_000], "262144")] {
        assert_says(&run(shell.command("reply -").stdin(input(bytes))).await.failure(), &[cause]);
    }
    link.complete(&offer, "Done.").await;
    assert_says(&shell.run("reply late").await.failure(), &["when the run ends"]);
}

#[tokio::test]
async fn outside_a_run_they_say_what_is_missing() {
    for line in ["reply hello", "status done"] {
        assert_says(&Shell::new().run(line).await.failure(), &["AGENTHUB_RUN_TOKEN"]);
    }
}
