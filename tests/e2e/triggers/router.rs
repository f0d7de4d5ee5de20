//! A model on the owner's daemon picks a route.

use serde_json::{Value, json};

use super::{Scene, post, story, trigger};
use crate::harness::{Backend, admin, assert_has, bob, comment_by, on_every_backend, text, with};
use crate::hub::questions::code_in;

on_every_backend!(a_trigger_goes_through_rule_router_and_approval_to_one_post);

pub fn triage(urgent: Value) -> Value {
    let routes = json!([
        {"name": "urgent", "description": "Customers are affected.", "actions": [urgent]},
        {"name": "later", "description": "Anything else.", "actions": [{"type": "archive"}]},
    ]);
    json!([{"name": "triage", "from": ["ci"], "when": "kind == 'check.failed'", "router": {"agent": "claude", "routes": routes}}])
}

async fn a_trigger_goes_through_rule_router_and_approval_to_one_post(backend: Backend) {
    let ask = json!({"approval": {"ask": {"platform": "tracker", "thread": "approvals", "agent": "claude"}}});
    let mut scene = Scene::with_rules(backend, triage(with(post("{{ title }} needs you"), ask))).await;
    let sent = trigger(json!({"text": "Payments are down."}));
    let event = scene.ci.notify(&sent).await["event"].clone();
    scene.ci.notify(&sent).await;

    let run = scene.stage.link.next_run().await;
    assert_has(&run, json!({"access": "read", "actions": [], "cause": {"kind": "router", "rule": "triage"}}));
    let question = text(&run["messages"][0]["text"]);
    assert!(question.contains("- urgent: Customers are affected.") && !question.contains("Payments"));
    assert!(run["material"].to_string().contains("Payments are down."));
    scene.stage.hub.crash_and_restart().await;
    scene.stage.link = scene.stage.laptop.connect_holding(&[&run]).await;
    scene.stage.link.complete(&run, "Payments fail, so:\n\n**Urgent**").await;
    scene.stage.link.complete(&run, "later").await;

    let request = scene.stage.tracker.callback(json!({"notice": "approval", "thread": "approvals"})).await;
    assert!(text(&request["text"]).contains("Post to chat/ops:\nBuild 7 needs you"), "{request}");
    assert!(scene.posts().await.is_empty());
    let approve = format!("@claude /approve {}", code_in(&request));
    assert_has(&scene.stage.say(bob(), "approvals", &approve).await, json!([{"reason": "not_approver"}]));
    assert_has(&scene.stage.say(admin(), "elsewhere", &approve).await, json!([{"reason": "no_question"}]));
    scene.stage.hub.drained().await;
    scene.stage.hub.crash_and_restart().await;
    scene.chat.answer_status(503);
    let approval = comment_by(admin(), "approvals", &approve);
    assert!(scene.stage.command(&approval).await.ends_with("was approved."));
    assert_has(&scene.stage.say(admin(), "approvals", &approve).await, json!([{"reason": "no_question"}]));
    scene.stage.hub.ledger_entry(json!({"kind": "delivery.failed", "platform": "chat"})).await;
    scene.chat.answer_with(|_| async { axum::Json(json!({"id": "m-1"})) });
    assert_eq!(scene.posts().await, ["Build 7 needs you"]);
    assert!(scene.ci.tries(json!({})).is_empty(), "a router says nothing to the source");

    let mut told = scene.steps(&sent["id"]).await;
    told.dedup();
    let expected = [
        "trigger.received",
        "rule.matched",
        "router.started",
        "run.started",
        "run.completed",
        "router.chose",
        "action.waiting",
        "delivery.delivered",
        "action.approved",
        "action.done",
        "delivery.failed http 503",
        "delivery.delivered",
    ];
    assert_eq!(told, expected);
    let whole = story(&scene.stage.hub, &sent["id"]).await;
    assert_has(&whole["runs"], json!([{"id": run["run"], "state": "completed"}]));
    assert_has(&whole["steps"][5], json!({"route": "urgent", "says": "The router chose the route urgent"}));
    assert_has(&whole["steps"][8], json!({"author": {"id": admin()["id"]}, "comment": approval["id"]}));
    for id in [&event, &run["run"], &json!("m-1")] {
        assert_eq!(story(&scene.stage.hub, id).await, whole);
    }
}

#[tokio::test]
async fn an_answer_outside_the_routes_does_nothing() {
    let mut scene = Scene::with_rules(Backend::Sqlite, triage(post("now"))).await;
    let mut sessions = Vec::new();
    for (result, reason) in [
        (json!({"text": "deploy"}), "outside_routes"),
        (json!({"text": "It is not urgent"}), "outside_routes"),
        (json!({"text": "later\nurgent"}), "outside_routes"),
        (json!({}), "outside_routes"),
        (json!({"text": "None."}), "no_route"),
        (
            json!({"text": "urgent", "outcome": "failed", "error": {"code": "crashed", "message": "Oh."}}),
            "run_failed",
        ),
    ] {
        let event = scene.send(json!({})).await;
        let run = scene.stage.link.next_run().await;
        for action in [
            json!({"type": "reply", "text": "Hi."}),
            json!({"type": "reminder", "in_secs": 1, "text": "Hi."}),
        ] {
            scene.stage.hub.act(&run, action).await.problem(403, "forbidden");
        }
        assert!(run["session"]["resume"].is_null() && !sessions.contains(&run["session"]["id"]));
        sessions.push(run["session"]["id"].clone());
        assert!(scene.stage.link.finish(&run, with(result, json!({"resume": "r"}))).await);
        assert_eq!(scene.steps(&event).await.last().unwrap(), &format!("router.undecided {reason}"));
    }
    let cancelled = scene.send(json!({})).await;
    let run = scene.stage.link.next_run().await;
    scene.stage.hub.owner().trigger(&format!("/v1/runs/{}/cancel", text(&run["run"]))).await.expect(200);
    scene.stage.link.finish(&run, json!({"text": "urgent"})).await;
    assert_eq!(scene.steps(&cancelled).await.last().unwrap(), "router.undecided run_failed");
    assert!(scene.posts().await.is_empty() && scene.ci.tries(json!({})).is_empty());

    // The trigger was kept, so the choice can be made after all.
    scene.stage.hub.owner().trigger(&format!("/v1/ledger/replay/{}", text(&cancelled))).await.expect(200);
    let run = scene.stage.link.next_run().await;
    scene.set_rules(triage(with(post("now"), json!({"thread": "{{ data.lacking }}"})))).await;
    scene.stage.link.complete(&run, "urgent").await;
    assert_eq!(scene.steps(&cancelled).await.last().unwrap(), "action.refused no_such_field");

    // And its route be mended, without asking again.
    scene.set_rules(triage(post("now"))).await;
    scene.stage.hub.owner().trigger(&format!("/v1/ledger/replay/{}", text(&cancelled))).await.expect(200);
    scene.stage.link.assert_no_offer().await;
    assert_eq!(scene.posts().await, ["now"]);
}
