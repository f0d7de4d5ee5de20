//! Actions that wait for a verdict.

use serde_json::{Value, json};

use super::{Scene, investigate, post, rule};
use crate::harness::{Answer, Backend, assert_has, comment_by, on_every_backend, text, with};
use crate::hub::questions::code_in;

on_every_backend!(the_owner_approves_or_denies_once_and_silence_denies);

impl Scene {
    /// Sends a trigger, and returns the only open approval.
    async fn waiting(&self) -> Value {
        self.send(json!({})).await;
        let mut open = self.stage.hub.owner().list("/v1/approvals").await;
        assert_eq!(open.len(), 1, "{open:?}");
        open.remove(0)
    }

    async fn verdict(&self, approval: &Value, verb: &str) -> Answer {
        self.stage.hub.owner().trigger(&format!("/v1/approvals/{}/{verb}", text(&approval["code"]))).await
    }
}

fn asking(approval: Value) -> Value {
    json!([rule("tell", "true", with(post("{{ title }} failed"), json!({"approval": approval})))])
}

async fn the_owner_approves_or_denies_once_and_silence_denies(backend: Backend) {
    let scene = Scene::with_rules(backend, asking(json!({}))).await;
    let denied = scene.waiting().await;
    assert_has(
        &denied,
        json!({"rule": "tell", "action": "post", "text": "Post to chat/ops:\nBuild 7 failed"}),
    );
    scene.verdict(&denied, "deny").await.expect(204);
    scene.verdict(&denied, "approve").await.problem(404, "not_found");

    let outdated = scene.waiting().await;
    scene
        .set_rules(asking(json!({"timeout_secs": 1, "ask": {"platform": "tracker", "agent": "claude"}})))
        .await;
    scene.verdict(&outdated, "approve").await.problem(409, "conflict");

    let unanswered = scene.send(json!({})).await;
    let closed = scene.stage.tracker.callback(json!({"notice": "rule", "thread": "pr:42"})).await;
    assert!(text(&closed["text"]).ends_with("got no answer in time, and is denied."));
    assert!(scene.steps(&unanswered).await.contains(&"action.expired".to_owned()));
    assert!(scene.posts().await.is_empty());

    scene.set_rules(asking(json!({}))).await;
    let approved = scene.waiting().await;
    let (first, second) =
        tokio::join!(scene.verdict(&approved, "approve"), scene.verdict(&approved, "approve"));
    assert_eq!((first.status.min(second.status), first.status.max(second.status)), (204, 404));
    assert_eq!(scene.posts().await, ["Build 7 failed"]);

    // Only those that came to nothing without anybody's wish are kept.
    let kept = scene.replay(json!({})).await;
    assert_has(&kept, json!([false, true, true, false].map(|is_kept| json!({"text_kept": is_kept}))));
}

#[tokio::test]
async fn an_approver_needs_the_access_that_the_run_would_have() {
    let ask = json!({"access": "write", "approval": {"ask": {"platform": "chat", "agent": "claude"}}});
    let mut scene =
        Scene::with_rules(Backend::Sqlite, json!([rule("fix", "true", with(investigate(), ask))])).await;
    scene.chat.change(json!({"users": {"junior": "read"}})).await;
    scene.send(json!({"text": format!("```\n@claude hi\u{202e}{}", "a".repeat(9000))})).await;
    let request = scene.chat.callback(json!({"notice": "approval"})).await;
    let shown = text(&request["text"]);
    assert!(
        shown.contains("````\nRun claude with write access") && shown.contains("which are not shown"),
        "{shown:.300}"
    );
    assert!(!shown.contains('\u{202e}'));

    let approve = format!("@claude /approve {}", code_in(&request).to_lowercase());
    let as_admin = |id| comment_by(json!({"id": id, "role": "admin"}), "pr:42", &approve);
    assert_has(&scene.chat.notify(&as_admin("junior")).await, json!({"wakes": [{"reason": "not_approver"}]}));
    scene.stage.link.assert_no_offer().await;
    scene.chat.notify(&as_admin("senior")).await;
    assert_has(&scene.stage.link.next_run().await, json!({"platform": "tracker", "access": "write"}));
}
