//! Agent to hub.

use reqwest::Method;
use serde_json::json;

use crate::pattern::{Demand, with};
use crate::scene::Scene;
use crate::stop::{Checked, InCase};

super::requirements! {
    A1 attachment "A file reaches the platform",
    A2 custom "A custom action must fit its schema",
    A3 reminder "A reminder resumes its session",
    A4 link "A link joins the run's evidence",
    A5 token "A run's token fixes the thread, and dies with the run",
    A6 undeclared "An action that the platform did not declare gets 403",
    A7 idempotency "An `Idempotency-Key` takes effect once",
}

async fn attachment(scene: &Scene<'_>) -> Checked {
    scene.needs("attachments")?;
    let mut stage = scene.stage_with(json!({"actions": ["attachment"]})).await?;
    let run = stage.start_run().await?;
    let file = json!({"type": "attachment", "name": "a.png", "media_type": "image/png", "data": "AAH/gA=="});
    scene.act(&run, with(file.clone(), json!({"name": "folder/a.png"}))).await?.invalid("name")?;
    scene.act(&run, file.clone()).await?.status(202)?;
    stage.platform.posted().await?.must_have(json!([file]))
}

async fn custom(scene: &Scene<'_>) -> Checked {
    scene.needs("custom_actions")?;
    let schema =
        json!({"type": "object", "required": ["label"], "properties": {"label": {"type": "string"}}});
    let declared = json!({"custom_actions": {"tag": {"description": "Adds a label.", "schema": schema}}});
    let mut stage = scene.stage_with(declared.clone()).await?;
    let run = stage.start_run().await?;
    run.must_have(declared)?;
    let action = |name, label| json!({"type": "custom", "name": name, "input": {"label": label}});
    scene.act(&run, action("tag", json!(7))).await?.problem(422, "invalid_field")?;
    scene.act(&run, action("close", json!("bug"))).await?.problem(403, "forbidden")?;
    scene.act(&run, action("tag", json!("bug"))).await?.status(202)?;
    stage.platform.posted().await?.must_have(json!([action("tag", json!("bug"))]))
}

async fn reminder(scene: &Scene<'_>) -> Checked {
    scene.needs("schedules")?;
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    let set = scene.act(&run, json!({"type": "reminder", "in_secs": 1, "text": "Is it green?"})).await?;
    set.status(202)?.text("schedule")?;
    stage.link.finish(&run, json!({"resume": "handle"})).await?;
    stage.link.next_run().await?.must_have(json!({
        "cause": {"kind": "reminder"},
        "session": {"id": run["session"]["id"], "resume": "handle"},
        "messages": [{"text": "Is it green?"}],
    }))?;
    stage.platform.told_once("schedule").await
}

async fn link(scene: &Scene<'_>) -> Checked {
    const URL: &str = "https://git.example/pull/7";
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    scene.act(&run, json!({"type": "link", "url": "ftp://git.example"})).await?.invalid("url")?;
    scene.act(&run, json!({"type": "link", "url": URL})).await?.status(202)?;
    stage.link.complete(&run, "Done.").await?;
    stage.platform.posted().await?.must_have(json!([{"evidence": {"links": [URL]}}]))
}

async fn token(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    let reply = json!({"type": "reply", "text": "Here.", "thread": scene.name("elsewhere")});
    let accepted = scene.act(&run, reply.clone()).await?.status(202)?;
    stage.link.finish(&run, json!({})).await?;
    scene.act(&run, reply).await?.problem(401, "unauthorized").in_case("a run that has ended")?;
    stage
        .platform
        .posted()
        .await?
        .must_have(json!([{"id": accepted.text("delivery")?, "thread": scene.thread}]))
}

async fn undeclared(scene: &Scene<'_>) -> Checked {
    let run = scene.stage().await?.start_run().await?;
    scene.act(&run, json!({"type": "status", "value": "done"})).await?.problem(403, "forbidden")
}

async fn idempotency(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let agent = scene.as_agent(&stage.start_run().await?)?;
    let reply = async |key: &str| {
        let request = agent.request(Method::POST, "/v1/run/actions").header("idempotency-key", key);
        agent.send(request.json(&json!({"type": "reply", "text": "Again."}))).await?.status(202)
    };
    let first = reply("one").await?;
    reply("one").await?.must_have(json!({"delivery": first["delivery"], "duplicate": true}))?;
    let second = reply("two").await?;
    stage.platform.posted().await?.must_have(json!([{"id": first["delivery"]}, {"id": second["delivery"]}]))
}
