//! Rules' runs on the real daemon, with the real Claude Code in the sandbox.

use serde_json::json;

use super::agents::Cli;
use super::model::{Step, bash};

#[tokio::test]
async fn a_router_without_files_picks_a_route_whose_run_has_them() {
    let (mut laptop, model) = Cli::Claude.laptop("").await;
    let look =
        json!({"type": "run", "agent": "claude", "platform": "tracker", "prompt": "Explain {{ text }}"});
    let router = json!({"agent": "claude", "routes": [{"name": "look", "description": "Worth a look.", "actions": [look]}]});
    laptop
        .hub
        .owner()
        .put("/v1/rules", json!({"rules": [{"name": "triage", "from": ["*"], "router": router}]}))
        .await
        .expect(200);
    model.will([
        bash("ls; echo listed"),
        Step::Say("look"),
        bash("ls; echo listed"),
        Step::Say("It is the refund."),
    ]);
    laptop.start().await;
    laptop.platform.notify(&json!({"type": "trigger", "kind": "alert", "text": "Totals are off"})).await;

    let reply = laptop.platform.callback(json!({"type": "reply"})).await;
    assert_eq!((&reply["text"], &reply["thread"]), (&json!("It is the refund."), &json!("alert")));
    let told =
        ["Worth a look.", "Totals are off", "Explain [material trigger.text]", "the owner's rule `triage`"];
    assert_eq!(told.map(|words| model.saw(words)), [true; 4]);
    let requests: Vec<_> = model.requests().iter().map(|request| format!("{request:?}")).collect();
    let routers_last = requests.iter().rfind(|request| request.contains("Worth a look.")).unwrap();
    assert!(routers_last.contains("listed") && !routers_last.contains("refund.txt"));
    assert!(model.saw("refund.txt"));
}
