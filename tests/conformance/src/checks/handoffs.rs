//! One agent wakes another.

use serde_json::json;

use crate::pattern::Demand;
use crate::scene::{Kind, Scene};
use crate::stage::Stage;
use crate::stop::{Checked, skip_unless};

super::requirements! {
    H1 invited_only "An agent takes handoffs only from those that it lists",
    H2 by_reply "A reply that mentions an agent hands off, with no more access",
    H3 limited "A chain of handoffs is cut at its limit",
}

/// How many handoffs may follow in a row.
fn longest_chain(scene: &Scene) -> Checked<u64> {
    Ok(scene.setting("hop_limit")?.min(scene.setting("handoff_limit")?))
}

/// A stage with a second agent, and that agent's name.
async fn pair<'a>(scene: &'a Scene<'a>) -> Checked<(Stage<'a>, String)> {
    scene.needs("handoffs")?;
    skip_unless(longest_chain(scene)? > 0, "the instance's settings allow no handoff")?;
    let peer = scene.own(Kind::Agent, "peer");
    Ok((scene.stage_with(json!({"agents": [scene.agent, peer]})).await?, peer))
}

async fn invited_only(scene: &Scene<'_>) -> Checked {
    let (mut stage, peer) = pair(scene).await?;
    let handoff = json!({"type": "handoff", "to": peer, "summary": "Test it."});
    let uninvited = stage.start_run().await?;
    scene.act(&uninvited, handoff.clone()).await?.problem(403, "forbidden")?;
    stage.link.complete(&uninvited, &format!("@{peer} test it")).await?;
    stage.link.has_no_offer().await?;

    scene.set_agent(&peer, json!({"handoff_from": [scene.agent]})).await?;
    let invited = stage.start_run().await?;
    invited.must_have(json!({"handoff_to": [peer]}))?;
    let accepted = scene.act(&invited, handoff).await?.status(202)?;
    stage.link.next_run().await?.must_have(json!({
        "run": accepted.text("run")?,
        "agent": peer,
        "thread": scene.thread,
        "cause": {"kind": "handoff", "from": scene.agent},
        "messages": [{"text": "Test it."}],
    }))
}

async fn by_reply(scene: &Scene<'_>) -> Checked {
    let (mut stage, peer) = pair(scene).await?;
    scene.set_agent(&scene.agent, json!({"max_access": "read"})).await?;
    scene.set_agent(&peer, json!({"handoff_from": [scene.agent]})).await?;
    let words = format!("@{peer} test it");
    stage.cycle(&words).await?;
    let expected =
        json!({"agent": peer, "access": "read", "cause": {"kind": "handoff"}, "messages": [{"text": words}]});
    stage.link.next_run().await?.must_have(expected)
}

async fn limited(scene: &Scene<'_>) -> Checked {
    let hops = longest_chain(scene)?;
    skip_unless(hops <= 10, "`hop_limit` is too high to reach")?;
    let (mut stage, peer) = pair(scene).await?;
    scene.set_agent(&peer, json!({"handoff_from": [scene.agent]})).await?;
    scene.set_agent(&scene.agent, json!({"handoff_from": [peer]})).await?;
    let accepted = stage.platform.notify(&scene.mention()).await?;
    for (hop, next) in (0..=hops).zip([&peer, &scene.agent].into_iter().cycle()) {
        let run = stage.link.next_run().await?;
        scene.run(&run).await?.must_have(json!({"hop": hop, "correlation": accepted["event"]}))?;
        stage.link.complete(&run, &format!("@{next} your turn")).await?;
    }
    stage.link.has_no_offer().await?;
    stage.platform.told_once("hop_limit").await
}
