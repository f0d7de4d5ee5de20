//! Triggers, and the rules that act on them.

use serde_json::{Value, json};

use crate::pattern::{Demand, with};
use crate::platform::{Platform, person};
use crate::scene::{Kind, Scene, random_word};
use crate::stop::{Checked, InCase, ensure, failed};

super::requirements! {
    T1 accepted "A trigger wakes nobody by itself, and is deduplicated",
    T2 order "Rules are tried in order, and post their templates",
    T3 run "A rule's run has `read` access, and the trigger as material",
    T4 webhook "A rule's webhook carries the trigger, or a body of its own",
    T5 keys "An action is done once for each value of its key",
    T6 approval "An action that needs approval waits for the first verdict",
    T7 router "A router's answer picks a route, and is not posted",
    T8 saving "Rules are checked when saved, and keep what they name",
}

fn trigger(scene: &Scene, changes: Value) -> Value {
    let plain =
        json!({"type": "trigger", "kind": "check.failed", "id": random_word(), "subject": scene.thread});
    with(with(plain, json!({"title": "Build 7", "data": {"branch": "main"}})), changes)
}

fn post(to: &Platform, text: &str) -> Value {
    json!({"type": "post", "platform": to.name, "text": text})
}

/// Makes `action` all that happens to the platform's triggers.
async fn on_trigger(scene: &Scene<'_>, platform: &Platform<'_>, action: Value) -> Checked {
    scene.set_rules(platform, vec![scene.rule("rule", platform, json!({"actions": [action]}))]).await
}

async fn accepted(scene: &Scene<'_>) -> Checked {
    scene.needs("triggers")?;
    let platform = scene.platform(json!({})).await?;
    scene.shield(&platform).await?;
    let event = trigger(scene, json!({"text": format!("@{} look", scene.agent), "actor": person("owner")}));
    let first = platform.notify(&event).await?;
    first.must_have(json!({"duplicate": false, "wakes": []}))?;
    platform.notify(&event).await?.must_have(with(first, json!({"duplicate": true})))?;
    platform.notify(&with(event, json!({"kind": "other"}))).await?.must_have(json!({"duplicate": false}))?;
    platform.send(&trigger(scene, json!({"kind": null}))).await?.invalid("kind")
}

async fn order(scene: &Scene<'_>) -> Checked {
    scene.needs("triggers")?;
    let platform = scene.platform(json!({})).await?;
    let rule = |label, when: &str, text, goes_on: bool| {
        scene.rule(
            label,
            &platform,
            json!({"when": when, "actions": [post(&platform, text)], "continue": goes_on}),
        )
    };
    let rules = vec![
        rule("other", "kind == 'release'", "Wrong kind", false),
        rule("broken", "data.missing > 3", "Failed", false),
        rule("first", "title.startsWith('Build')", "{{ title }} failed", true),
        rule("second", "data.branch == 'main'", "On {{ data.branch }}", false),
        rule("late", "true", "Too late", false),
    ];
    scene.set_rules(&platform, rules).await?;
    let accepted = platform.notify(&trigger(scene, json!({}))).await?;
    accepted.must_have(json!({"rules": [scene.name("first"), scene.name("second")]}))?;
    let posts = ["Build 7 failed", "On main"]
        .map(|text| json!({"notice": "rule", "thread": scene.thread, "text": text}));
    platform.posted().await?.must_have(json!(posts))
}

async fn run(scene: &Scene<'_>) -> Checked {
    scene.needs("triggers")?;
    let mut stage = scene.stage().await?;
    let platform = &stage.platform;
    let action = json!({"type": "run", "agent": scene.agent, "platform": platform.name, "prompt": "Explain {{ title }}"});
    on_trigger(scene, platform, action).await?;
    let accepted = platform.notify(&trigger(scene, json!({"actor": person("owner")}))).await?;
    let run = stage.link.next_run().await?;
    let cause = json!({"kind": "trigger", "rule": scene.name("rule"), "event": accepted["event"]});
    run.must_have(json!({"access": "read", "thread": scene.thread, "cause": cause}))?;
    let has_title = |field: &str| run[field].to_string().contains("Build 7");
    ensure(has_title("material") && !has_title("messages"), "the title in `material` alone", &run)
}

async fn webhook(scene: &Scene<'_>) -> Checked {
    scene.needs("triggers")?;
    let platform = scene.platform(json!({"actions": ["webhook"]})).await?;
    let whole = json!({"type": "webhook", "platform": platform.name});
    let actions = [whole.clone(), with(whole, json!({"body": {"summary": "{{ title }}"}}))];
    scene.set_rules(&platform, vec![scene.rule("rule", &platform, json!({"actions": actions}))]).await?;
    let accepted = platform.notify(&trigger(scene, json!({}))).await?;
    let carried = json!({"kind": "check.failed", "title": "Build 7", "data": {"branch": "main"}});
    let about = json!({"event": accepted["event"], "source": platform.name, "rule": scene.name("rule")});
    platform
        .callback(with(about, json!({"type": "webhook", "thread": scene.thread, "trigger": carried})))
        .await?;
    platform.callback(json!({"summary": "Build 7", "type": null})).await.map(drop)
}

async fn keys(scene: &Scene<'_>) -> Checked {
    scene.needs("triggers")?;
    let platform = scene.platform(json!({})).await?;
    let action = with(post(&platform, "{{ data.branch }}"), json!({"key": "{{ data.branch }}"}));
    on_trigger(scene, &platform, action).await?;
    for branch in ["main", "main", "next"] {
        platform.notify(&trigger(scene, json!({"data": {"branch": branch}}))).await?;
    }
    platform.posted().await?.must_have(json!([{"text": "main"}, {"text": "next"}]))
}

async fn approval(scene: &Scene<'_>) -> Checked {
    scene.needs("triggers")?;
    let platform = scene.platform(json!({})).await?;
    on_trigger(scene, &platform, with(post(&platform, "{{ title }}"), json!({"approval": {}}))).await?;
    for (title, verdict) in [("Unwanted", "deny"), ("Wanted", "approve")] {
        platform.notify(&trigger(scene, json!({"title": title}))).await?;
        let waiting = scene.open_approvals(&scene.owner).await?;
        let [approval] = &waiting[..] else { return Err(failed("one open approval", json!(waiting))) };
        let path = format!("/v1/approvals/{}", approval.text("code")?);
        scene.owner.order(&format!("{path}/{verdict}")).await?.status(204)?;
        scene.owner.order(&format!("{path}/approve")).await?.problem(404, "not_found")?;
    }
    platform.posted().await?.must_have(json!([{"text": "Wanted"}]))
}

async fn router(scene: &Scene<'_>) -> Checked {
    scene.needs("triggers")?;
    let mut stage = scene.stage().await?;
    let platform = &stage.platform;
    let routes = [("later", "Noted"), ("urgent", "Hurry")]
        .map(|(name, text)| json!({"name": name, "description": text, "actions": [post(platform, text)]}));
    let rule = scene.rule("rule", platform, json!({"router": {"agent": scene.agent, "routes": routes}}));
    scene.set_rules(platform, vec![rule]).await?;
    for answer in ["no such route", "urgent"] {
        platform.notify(&trigger(scene, json!({}))).await?;
        let run = stage.link.next_run().await?;
        run.must_have(json!({"access": "read", "actions": [], "cause": {"kind": "router"}}))?;
        stage.link.complete(&run, answer).await?;
    }
    platform.callback(json!({"text": "Hurry"})).await?;
    platform.posted().await?.must_have(json!([{"text": "Hurry"}]))
}

async fn saving(scene: &Scene<'_>) -> Checked {
    scene.needs("triggers")?;
    let platform = scene.platform(json!({})).await?;
    for fields in [
        json!({"when": "kind ==", "actions": [{"type": "archive"}]}),
        json!({"actions": [{"type": "post", "platform": scene.name("nobody"), "text": "Hello"}]}),
    ] {
        let answer = scene.try_rules(&platform, vec![scene.rule("rule", &platform, fields.clone())]).await?;
        answer.problem(422, "invalid_field").in_case(fields)?;
    }
    let action = json!({"type": "run", "agent": scene.agent, "platform": platform.name, "prompt": "Look"});
    on_trigger(scene, &platform, action).await?;
    scene.owner.delete(&platform.path).await?.problem(409, "conflict")?;
    scene.owner.delete(&Kind::Agent.path(&scene.agent)).await?.problem(409, "conflict")
}
