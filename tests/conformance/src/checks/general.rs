//! Discovery, ids, credentials and errors.

use reqwest::Method;
use serde_json::json;

use crate::daemon::is_turned_away;
use crate::http::header;
use crate::pattern::{Demand, with};
use crate::platform::Envelope;
use crate::scene::{Kind, Scene, random_word};
use crate::stop::{Checked, InCase, ensure};

super::requirements! {
    G1 discovery "`GET /v1` gives the version and the core features",
    G2 openapi "The hub serves its OpenAPI file",
    G3 unknown_fields "Unknown fields and frames are ignored",
    G4 prefixes "Ids and credentials have their prefixes",
    G5 credentials "A missing or wrong token, or one of another kind, gets 401",
    G6 problems "Errors are problem documents",
}

async fn discovery(scene: &Scene<'_>) -> Checked {
    scene.discovery.must_have(json!({"protocol": 1}))?;
    ["events", "daemon", "actions", "owner"].iter().try_for_each(|feature| {
        ensure(scene.has_feature(feature), format_args!("the feature `{feature}`"), &scene.discovery)
    })
}

async fn openapi(scene: &Scene<'_>) -> Checked {
    let file = scene.anonymous.read("/v1/openapi.json").await?;
    file.must_have(json!({"paths": {"/v1/events": {"post": {}}, "/v1/run/actions": {"post": {}}}}))
}

async fn unknown_fields(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let later = || json!({"from_a_later_version": {"a": [1]}});
    stage.link = stage.daemon.connect_with(later()).await?;
    stage.link.send(&json!({"type": "from_a_later_version"})).await?;
    let run = stage.offer(&with(scene.mention(), later())).await?;
    stage.link.finish(&run, later()).await
}

async fn prefixes(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let accepted = stage.platform.notify(&scene.mention()).await?;
    let run = stage.link.next_run().await?;
    let delivery = scene.reply(&run, "Looking.").await?;
    for (prefix, id) in [
        ("evt_", accepted.text("event")?),
        ("run_", run.text("run")?),
        ("ses_", run["session"].text("id")?),
        ("dlv_", &delivery),
    ] {
        let is_safe = |rest: &str| {
            (1..=64).contains(&rest.len())
                && rest.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        ensure(id.strip_prefix(prefix).is_some_and(is_safe), format_args!("an id such as {prefix}01K"), id)?;
    }
    let rotated = scene.owner.post(&format!("{}/rotate", stage.daemon.path), json!({})).await?.status(200)?;
    [("whsec_", &*stage.platform.secret), ("ahr_", run.text("token")?), ("ahd_", rotated.text("token")?)]
        .iter()
        .try_for_each(|(prefix, it)| ensure(it.starts_with(prefix), format_args!("the prefix {prefix}"), it))
}

async fn credentials(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    let made_up = |prefix: &str| scene.anonymous.bearer(&format!("{prefix}{}", random_word()));
    for (holder, client) in [
        ("no token", scene.anonymous.clone()),
        ("a made-up owner token", made_up("aho_")),
        ("a made-up daemon token", made_up("ahd_")),
        ("a made-up run token", made_up("ahr_")),
        ("a platform's secret", scene.anonymous.bearer(&stage.platform.secret)),
        ("the owner", scene.owner.clone()),
        ("a daemon", stage.daemon.client.clone()),
        ("an agent", scene.as_agent(&run)?),
    ] {
        if holder != "the owner" {
            client.get(&stage.platform.path).await?.problem(401, "unauthorized").in_case(holder)?;
            client.delete(&stage.platform.path).await?.problem(401, "unauthorized").in_case(holder)?;
        }
        if holder != "an agent" {
            client.get("/v1/run").await?.problem(401, "unauthorized").in_case(holder)?;
            let reply = client.post("/v1/run/actions", json!({"type": "reply", "text": "Hello."})).await?;
            reply.problem(401, "unauthorized").in_case(holder)?;
        }
        if holder != "a daemon" {
            is_turned_away(&client).await.in_case(holder)?;
        }
    }
    Ok(())
}

async fn problems(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let not_json = Envelope::new(&platform.secret, "{not JSON".to_owned())?;
    for (answer, status, code) in [
        (not_json.send(scene).await?, 400, "malformed_request"),
        (scene.owner.get(&format!("/v1/{}", scene.name("nothing"))).await?, 404, "not_found"),
        (scene.owner.get(&Kind::Platform.path(&scene.name("nobody"))).await?, 404, "not_found"),
        (scene.anonymous.call(Method::PUT, "/v1/events").await?, 405, "method_not_allowed"),
    ] {
        let media_type = header(&answer.headers, "content-type").to_owned();
        answer.status(status)?.must_have(json!({"status": status, "code": code}))?;
        ensure(media_type.starts_with("application/problem+json"), "application/problem+json", media_type)?;
    }
    Ok(())
}
