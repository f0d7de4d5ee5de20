//! The owner API.

use reqwest::Method;
use serde_json::{Value, json};

use crate::daemon::{frame_about, is_turned_away};
use crate::http::escaped;
use crate::inbox::Reaction;
use crate::pattern::{Demand, with};
use crate::platform::Envelope;
use crate::scene::{Kind, Scene};
use crate::stop::{Checked, InCase, ensure};

super::requirements! {
    O1 resources "Platforms, daemons and agents are created, replaced, read and deleted",
    O2 paging "Lists come in pages",
    O3 strictness "An unknown or missing field is refused",
    O4 pairing "A pairing code gives a daemon's token, once",
    O5 schedules "Schedules are checked, kept and deleted",
    O6 rotating_secrets "A platform's secret rotates with an overlap",
    O7 rotating_tokens "A daemon's token rotates with an overlap",
    O8 settings "The settings can be read",
    O9 runs "Runs are listed, with their usage",
    O10 cancel_and_retry "A run that did not complete can be cancelled and retried",
    O11 deliveries "An undelivered callback can be read and erased",
    O12 deleting_a_platform "Deleting a platform cancels its runs and erases its callbacks",
    O13 deleting_a_daemon "Deleting a daemon disconnects it and fails its runs",
    O14 deleting_an_agent "Deleting an agent cancels its runs and takes its grants",
}

/// Takes a resource through its life. `credential` is the field that only its creation shows.
async fn life_of(scene: &Scene<'_>, kind: Kind, specs: [Value; 2], credential: Option<&str>) -> Checked {
    let (owner, name) = (&scene.owner, scene.own(kind, "resource"));
    let (path, [first, second]) = (kind.path(&name), specs);
    let created = owner.put(&path, first.clone()).await?.status(201)?;
    created.must_have(with(first, json!({"name": name})))?;
    let mut shown = second.clone();
    if let Some(credential) = credential {
        created.text(credential)?;
        shown[credential] = Value::Null;
    }
    owner.put(&path, second).await?.status(200)?.must_have(shown.clone())?;
    owner.read(&path).await?.must_have(shown.clone())?;
    let listed = owner.list(&format!("{}?limit=1000", kind.collection()), json!({"name": name})).await?;
    json!(listed).must_have(json!([shown]))?;
    owner.delete(&path).await?.status(204)?;
    owner.get(&path).await?.problem(404, "not_found")
}

async fn resources(scene: &Scene<'_>) -> Checked {
    let agent = scene.own_agent();
    let platform = |visibility| json!({"visibility": visibility, "agents": [agent], "actions": []});
    life_of(scene, Kind::Platform, ["private", "public"].map(platform), Some("secret")).await?;
    scene.owner.read(&Kind::Agent.path(&agent)).await.in_case("an agent that a platform named")?;
    life_of(scene, Kind::Daemon, [json!({"agents": []}), json!({"agents": [agent]})], Some("token")).await?;
    life_of(scene, Kind::Agent, ["thread", "user"].map(|scope| json!({"scope": scope})), None).await
}

async fn paging(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let mut newest_first = Vec::new();
    for _ in 0..3 {
        newest_first.insert(0, json!({"id": platform.wake(&scene.apart(scene.mention())).await?["run"]}));
    }
    let path = format!("/v1/runs?agent={}&limit=2", scene.agent);
    let first = scene.owner.read(&path).await?;
    first.must_have(json!({"items": newest_first[..2]}))?;
    let last = scene.owner.read(&format!("{path}&cursor={}", escaped(first.text("next")?))).await?;
    last.must_have(json!({"items": newest_first[2..], "next": null}))
}

async fn strictness(scene: &Scene<'_>) -> Checked {
    let path = Kind::Platform.path(&scene.own(Kind::Platform, "refused"));
    for (field, spec) in [
        ("rols", json!({"visibility": "private", "agents": [], "actions": [], "rols": {}})),
        ("visibility", json!({"agents": [], "actions": []})),
        ("agents", json!({"visibility": "private", "actions": []})),
        ("callback", json!({"visibility": "private", "agents": []})),
    ] {
        scene.owner.put(&path, spec).await?.invalid(field)?;
    }
    scene.owner.get(&path).await?.problem(404, "not_found")
}

async fn pairing(scene: &Scene<'_>) -> Checked {
    scene.needs("pairing")?;
    let daemon = scene.daemon().await?;
    let invitation = scene.owner.order(&format!("{}/pair", daemon.path)).await?.status(200)?;
    let holder = scene.anonymous.bearer(invitation.text("code")?);
    let paired = holder.order("/v1/pair").await?.status(200)?;
    holder.order("/v1/pair").await?.problem(401, "unauthorized").in_case("a used code")?;
    is_turned_away(&daemon.client).await.in_case("the older token")?;
    daemon.with_token_of(&paired)?.connect().await.map(drop)
}

async fn schedules(scene: &Scene<'_>) -> Checked {
    scene.needs("schedules")?;
    let platform = scene.platform(json!({})).await?;
    let spec = |cron| json!({"platform": platform.name, "thread": scene.thread, "agent": scene.agent, "cron": cron, "text": "Sum up."});
    let path = Kind::Schedule.path(&scene.own(Kind::Schedule, "refused"));
    scene.owner.put(&path, spec("often")).await?.invalid("cron")?;
    life_of(scene, Kind::Schedule, ["0 9 1 1 *", "0 9 1 7 *"].map(spec), None).await
}

async fn rotate(scene: &Scene<'_>, path: &str, overlap_secs: u32) -> Checked<Value> {
    scene.owner.post(&format!("{path}/rotate"), json!({"overlap_secs": overlap_secs})).await?.status(200)
}

async fn rotating_secrets(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let send_with =
        async |secret| Envelope::new(secret, scene.comment("Hello.").to_string())?.send(scene).await;
    let (first, rotated) = (stage.platform.secret.clone(), rotate(scene, &stage.platform.path, 3600).await?);
    let second = rotated.text("secret")?;
    stage.cycle("Done.").await?;
    send_with(second).await?.status(202)?;
    let callback = stage.platform.callback(json!({"text": "Done."})).await?;
    callback.verify(&first).in_case("the old secret")?;
    callback.verify(second).in_case("the new secret")?;

    let rotated = rotate(scene, &stage.platform.path, 0).await?;
    for revoked in [&*first, second] {
        send_with(revoked).await?.status(401).in_case("a revoked secret")?;
    }
    send_with(rotated.text("secret")?).await?.status(202).map(drop)
}

async fn rotating_tokens(scene: &Scene<'_>) -> Checked {
    let first = scene.daemon().await?;
    let second = first.with_token_of(&rotate(scene, &first.path, 3600).await?)?;
    first.connect().await.in_case("the old token")?;
    let mut link = second.connect().await?;
    let third = first.with_token_of(&rotate(scene, &first.path, 0).await?)?;
    link.closes_with(4003).await?;
    for revoked in [first, second] {
        is_turned_away(&revoked.client).await.in_case("a revoked token")?;
    }
    third.connect().await.map(drop)
}

async fn settings(scene: &Scene<'_>) -> Checked {
    for name in [
        "thread_wakes_per_hour",
        "run_expiry_secs",
        "offline_notice_secs",
        "hop_limit",
        "handoff_limit",
        "history_bytes",
        "retain_text_days",
    ] {
        scene.setting(name)?;
    }
    // It names no setting, so it changes none even on a hub that takes it.
    let patch = scene.owner.request(Method::PATCH, "/v1/settings").json(&json!({"no_such_setting": 1}));
    scene.owner.send(patch).await?.invalid("no_such_setting")
}

async fn runs(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let (done, open) = (stage.start_run().await?, stage.offer(&scene.apart(scene.mention())).await?);
    let usage = json!({"input_tokens": 900, "cached_input_tokens": 800, "output_tokens": 40});
    stage.link.finish(&done, json!({"usage": usage})).await?;
    for (query, expected) in [
        (
            format!("thread={}", scene.thread),
            json!({"id": done["run"], "state": "completed", "usage": usage}),
        ),
        (format!("agent={}&state=running", scene.agent), json!({"id": open["run"], "attempt": 1})),
    ] {
        scene.owner.read(&format!("/v1/runs?{query}")).await?.must_have(json!({"items": [expected]}))?;
    }
    Ok(())
}

async fn cancel_and_retry(scene: &Scene<'_>) -> Checked {
    let (platform, event) = (scene.platform(json!({})).await?, scene.mention());
    let wake = platform.wake(&event).await?;
    scene.order_run(&wake, "cancel").await?.status(200)?.must_have(json!({"state": "cancelled"}))?;
    let mut link = scene.daemon().await?.connect().await?;
    link.has_no_offer().await?;
    scene.order_run(&wake, "retry").await?.status(200)?;
    let run = link.next_run().await?;
    run.must_have(json!({"run": wake["run"], "messages": [{"text": event["text"]}]}))?;
    link.complete(&run, "Done.").await?;
    for verb in ["cancel", "retry"] {
        scene.order_run(&run, verb).await?.problem(409, "conflict")?;
    }
    Ok(())
}

async fn deliveries(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    stage.platform.inbox.answer_with(|it| Reaction::status(if it["text"] == "Stuck" { 503 } else { 200 }));
    let run = stage.start_run().await?;
    let stuck = scene.reply(&run, "Stuck").await?;
    scene.reply(&run, "Next").await?;
    let path = format!("/v1/deliveries/{stuck}");
    let expected = json!({"state": "pending", "type": "reply", "thread": scene.thread, "run": run["run"]});
    scene.owner.read(&path).await?.must_have(expected)?;
    json!(stage.platform.undelivered("pending").await?).must_have(json!([{"id": stuck}, {}]))?;
    scene.owner.delete(&path).await?.status(204)?;
    scene.owner.get(&path).await?.problem(404, "not_found")?;
    stage.platform.callback(json!({"text": "Next"})).await.map(drop)
}

async fn deleting_a_platform(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    stage.platform.inbox.answer_with(|_| Reaction::status(503));
    let run = stage.start_run().await?;
    let stuck = format!("/v1/deliveries/{}", scene.reply(&run, "Stuck").await?);
    scene.owner.delete(&stage.platform.path).await?.status(204)?;
    stage.platform.send(&scene.mention()).await?.status(401)?;
    stage.link.frame(frame_about(&run, "cancel")).await?;
    scene.run_becomes(&run, "cancelled").await?;
    scene.until(async || scene.owner.get(&stuck).await?.problem(404, "not_found")).await
}

async fn deleting_a_daemon(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    scene.owner.delete(&stage.daemon.path).await?.status(204)?;
    stage.link.closes_with(4003).await?;
    is_turned_away(&stage.daemon.client).await?;
    scene.run_becomes(&run, "failed").await?;
    stage.link = scene.daemon().await?.connect().await?;
    stage.start_run().await.map(drop).in_case("the session of a deleted daemon")
}

async fn deleting_an_agent(scene: &Scene<'_>) -> Checked {
    let (platform, daemon) = (scene.platform(json!({})).await?, scene.daemon().await?);
    let wake = platform.wake(&scene.mention()).await?;
    scene.owner.delete(&Kind::Agent.path(&scene.agent)).await?.status(204)?;
    scene.run_becomes(&wake, "cancelled").await?;
    for path in [&platform.path, &daemon.path] {
        let holder = scene.owner.read(path).await?;
        ensure(holder.list("agents")?.is_empty(), "no agent", &holder)?;
    }
    Ok(())
}
