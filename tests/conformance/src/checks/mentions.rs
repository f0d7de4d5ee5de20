//! Which comments address which agents.

use serde_json::{Value, json};

use crate::pattern::with;
use crate::scene::{Kind, Scene};
use crate::stop::Checked;

super::requirements! {
    M1 in_prose "A name in prose wakes, in any letter case",
    M2 elsewhere "A name in code, a quote, a URL or a longer word wakes nobody",
    M3 longest_name "In scripts without spaces the longest name wins",
    M4 direct "A direct message wakes its agent alone",
    M5 listed "`mentions` is used instead of the text",
}

/// With the agent's name for `NAME`, in a thread of its own.
fn naming(scene: &Scene, template: &str) -> Value {
    let text = template.replace("NAME", &scene.agent).replace("LOUD", &scene.agent.to_uppercase());
    scene.apart(scene.comment(&text))
}

async fn in_prose(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    for template in [
        "(@LOUD)",
        "thanks @NAME.",
        "**@NAME**",
        "＠NAME",
        "请@NAME看一下",
        "[ask @NAME](https://tracker.example)",
        "@NAME, and again @NAME",
    ] {
        platform
            .wakes(&naming(scene, template), json!([{"agent": scene.agent, "outcome": "queued"}]))
            .await?;
    }
    Ok(())
}

async fn elsewhere(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    // Several to a comment, since any one of them would show.
    for template in [
        "`@NAME`\n\n```\n@NAME\n```\n\n    @NAME\n\n<code>@NAME</code>",
        "> @NAME fix it\n\n<!-- @NAME -->",
        "jane@NAME.example and @NAME-2 and @NAME/sdk and \\@NAME",
        "[profile](@NAME) and https://tracker.example/@NAME and ![@NAME](a.png)",
    ] {
        platform.wakes_nobody(&naming(scene, template)).await?;
    }
    Ok(())
}

async fn longest_name(scene: &Scene<'_>) -> Checked {
    let (short, long) = (scene.own(Kind::Agent, "小助"), scene.own(Kind::Agent, "小助手"));
    let platform = scene.platform(json!({"agents": [short, long]})).await?;
    platform.wakes(&scene.comment(&format!("请@{long}看")), json!([{"agent": long}])).await?;
    platform.wakes(&scene.comment(&format!("请@{short}看")), json!([{"agent": short}])).await.map(drop)
}

async fn direct(scene: &Scene<'_>) -> Checked {
    wakes_only_the_other(scene, |other| json!({"direct": other})).await
}

async fn listed(scene: &Scene<'_>) -> Checked {
    wakes_only_the_other(scene, |other| json!({"mentions": [other]})).await
}

/// The text mentions the scene's agent, and `fields` name another.
async fn wakes_only_the_other(scene: &Scene<'_>, fields: fn(&str) -> Value) -> Checked {
    let other = scene.own(Kind::Agent, "other");
    let platform = scene.platform(json!({"agents": [scene.agent, other]})).await?;
    let event = with(scene.mention(), fields(&other));
    platform.wakes(&event, json!([{"agent": other, "outcome": "queued"}])).await.map(drop)
}
