//! The same from a shell.

use serde_json::json;

use super::Scene;
use crate::cli::shell::{Shell, assert_says};
use crate::harness::{Backend, comment_by, text, with};

const RULES: &str = r#"
[[rules]]
name = "releases"
from = ["builds"]
when = 'kind == "release"'

[[rules.actions]]
type = "post"
platform = "chat"
thread = "ops"
text = """
{{ title }} is out.
Enjoy."""
approval = {}
"#;

#[tokio::test]
async fn a_rule_file_is_checked_saved_triggered_approved_and_explained() {
    let scene = Scene::new(Backend::Sqlite).await;
    let shell = Shell::owning(&scene.stage.hub);
    let source = shell.json("platform add builds --triggers-only").await;
    let shell = shell.with("AGENTHUB_SECRET", text(&source["secret"]));
    shell.write("bad.toml", RULES.replace("kind ==", "knd =="));
    assert_says(
        &shell.run("rules check bad.toml").await.failure(),
        &["`releases`", "line 1, column 1", "`knd`"],
    );
    shell.write("typo.toml", RULES.replace("from =", "form ="));
    assert_says(&shell.run("rules set typo.toml").await.failure(), &["typo.toml", "line 4", "`form`"]);
    shell.write("rules.toml", format!("\u{feff}{}", RULES.replace('\n', "\r\n")));
    shell.run("rules check rules.toml").await.success();
    assert_eq!(shell.json("rules").await, json!({"rules": []}));
    let saved = shell.json("rules set rules.toml").await;
    shell.write("again.toml", shell.run("rules").await.success());
    assert_eq!(shell.json("rules set again.toml").await, saved);

    let send = "trigger release --id r-1 --title v1.4";
    assert_says(&shell.run(send).await.success(), &["Accepted as evt_", "matched releases"]);
    assert_says(&shell.run(send).await.success(), &["Already accepted"]);
    let code = text(&shell.json("approvals").await["items"][0]["code"]).to_uppercase();
    assert_says(&shell.run(&format!("approvals show {code}")).await.success(), &["v1.4 is out."]);
    shell.run(&format!("approvals approve {code}")).await.success();
    assert_eq!(scene.posts().await, ["v1.4 is out.\nEnjoy."]);

    let why = shell.run("why r-1").await.success();
    assert_says(
        &why,
        &["The rule releases matched", "approved", "Done: post to chat/ops", "A callback reached chat/ops"],
    );
    assert_says(&shell.run("why r-2").await.failure(), &["nothing with the id `r-2`"]);
    assert_eq!(shell.run("ledger export --comment r-1").await.success().lines().count(), 1);
    assert_says(
        &shell.run("ledger replay r-1 --execute").await.failure(),
        &["was not kept", "--retain-text-days"],
    );
}

#[tokio::test]
async fn a_policy_is_tried_and_a_refused_comment_run_after_all() {
    let mut scene = Scene::new(Backend::Sqlite).await;
    let shell = Shell::owning(&scene.stage.hub);
    shell.run("settings set --retain-text-days 7").await.success();
    let refused =
        with(comment_by(json!({"id": "eve", "role": "guest"}), "t", "@claude hi"), json!({"id": "c-1"}));
    scene.stage.tracker.notify(&refused).await;
    scene.stage.tracker.notify(&with(refused.clone(), json!({"id": "c-2", "text": "hello"}))).await;
    shell.write("policy.toml", "[platforms.tracker]\nroles = { guest = 'read' }");
    let tried = shell.run("ledger replay --policy policy.toml --changed --since 1h").await;
    assert_says(&tried.stderr, &["1 of 2 would go differently"]);
    assert_says(&tried.success(), &["comment c-1", "refuse to wake claude", "wake claude with read access"]);
    shell.run("ledger replay --execute").await.failure();

    shell.run("platform set tracker --role guest=read").await.success();
    scene.stage.tracker.notify(&with(refused, json!({"thread": "u", "text": "hello"}))).await;
    assert_says(&shell.run("ledger replay c-1 --execute").await.failure(), &["several events"]);
    scene.stage.link.assert_no_offer().await;
    assert_says(&shell.run("ledger replay c-1 --thread t --execute").await.success(), &["wake claude"]);
    scene.stage.link.next_run().await;
}
