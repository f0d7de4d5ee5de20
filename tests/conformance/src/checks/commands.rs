//! Commands in a thread.

use serde_json::json;

use crate::daemon::frame_about;
use crate::pattern::{Demand, with};
use crate::platform::{by, person};
use crate::scene::Scene;
use crate::stop::{Checked, ensure};

super::requirements! {
    K1 answered "A command is answered with a notice, unless its author has no access",
    K2 stop_and_retry "`/stop` cancels a run, and `/retry` runs it again",
    K3 new_session "`/new` starts a session with no history",
}

async fn answered(scene: &Scene<'_>) -> Checked {
    scene.needs("commands")?;
    let platform = scene.platform(json!({})).await?;
    platform.refuses(&by(person("guest"), scene.tell("/status")), "not_allowed").await?;
    let commands = [scene.tell("/status"), with(scene.comment("/help"), json!({"direct": scene.agent}))];
    for command in &commands {
        platform.command(command).await?;
    }
    let answers = commands.map(|it| json!({"type": "reply", "notice": "command", "in_reply_to": it["id"]}));
    platform.posted().await?.must_have(json!(answers))?;
    platform.wake(&scene.tell("/etc/hosts is wrong")).await.map(drop)
}

async fn stop_and_retry(scene: &Scene<'_>) -> Checked {
    scene.needs("commands")?;
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    stage.platform.command(&scene.tell("/stop")).await?;
    stage.link.frame(frame_about(&run, "cancel")).await?;
    stage.link.finish(&run, json!({"outcome": "cancelled"})).await?;
    scene.run(&run).await?.must_have(json!({"state": "cancelled"}))?;
    stage.platform.command(&scene.tell("/retry")).await?;
    stage.link.next_run().await?.must_have(json!({"run": run["run"], "messages": run["messages"]}))
}

async fn new_session(scene: &Scene<'_>) -> Checked {
    scene.needs("commands")?;
    let mut stage = scene.stage().await?;
    let before = stage.start_run().await?;
    stage.link.finish(&before, json!({"resume": "handle"})).await?;
    stage.platform.command(&scene.tell("/new")).await?;
    let after = stage.start_run().await?;
    after.must_have(json!({"session": {"resume": null}}))?;
    ensure(after["session"]["id"] != before["session"]["id"], "another session", &after)
}
