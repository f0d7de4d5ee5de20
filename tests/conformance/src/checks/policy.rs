//! Who may wake an agent, with what access, and in which session.

use serde_json::{Value, json};

use crate::pattern::{Demand, with};
use crate::platform::{Platform, by, person};
use crate::scene::Scene;
use crate::stop::{Checked, InCase, ensure};

super::requirements! {
    P1 overrides "`users` override `roles`, which override the defaults",
    P2 bots "A bot has access only through `users`",
    P3 private "The defaults of a private platform",
    P4 public "The defaults of a public platform",
    P5 narrowing "An agent can only narrow access",
    P6 silence "Someone who may not wake an agent gets no notice",
    P7 at_dispatch "Policy is checked again at dispatch",
    P8 sessions "Sessions are kept apart by thread and access",
    P9 scopes "An agent's scope widens its sessions",
    P10 one_at_a_time "A session has one active run, and resumes from the last",
}

async fn grants<const N: usize>(
    scene: &Scene<'_>,
    platform: &Platform<'_>,
    cases: [(Value, &str); N],
) -> Checked {
    for (author, access) in cases {
        let event = scene.apart(by(author.clone(), scene.mention()));
        if access == "none" {
            platform.refuses(&event, "not_allowed").await?;
        } else {
            scene
                .run(&platform.wake(&event).await?)
                .await?
                .must_have(json!({"access": access}))
                .in_case(author)?;
        }
    }
    Ok(())
}

async fn overrides(scene: &Scene<'_>) -> Checked {
    let policy = json!({"roles": {"Editor": "write", "member": "none"}, "users": {"7": "read"}});
    let cases = [
        (person("EDITOR"), "write"),
        (person("member"), "none"),
        (json!({"id": 7, "role": "editor"}), "read"),
    ];
    grants(scene, &scene.platform(policy).await?, cases).await
}

async fn bots(scene: &Scene<'_>) -> Checked {
    let bot = |id| json!({"id": id, "role": "admin", "bot": true});
    let platform = scene.platform(json!({"users": {"listed": "read"}})).await?;
    grants(scene, &platform, [(bot("unlisted"), "none"), (bot("listed"), "read")]).await
}

async fn private(scene: &Scene<'_>) -> Checked {
    let cases = [("owner", "write"), ("admin", "write"), ("member", "write"), ("guest", "none")];
    grants(scene, &scene.platform(json!({})).await?, cases.map(|(role, access)| (person(role), access))).await
}

async fn public(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({"visibility": "public"})).await?;
    let cases = [("owner", "read"), ("admin", "read"), ("member", "none"), ("guest", "none")];
    grants(scene, &platform, cases.map(|(role, access)| (person(role), access))).await
}

async fn narrowing(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let spec = json!({"max_access": "read", "roles": {"member": "none", "guest": "write"}});
    scene.set_agent(&scene.agent, spec).await?;
    grants(
        scene,
        &platform,
        [(person("admin"), "read"), (person("member"), "none"), (person("guest"), "none")],
    )
    .await
}

async fn silence(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    stage.platform.refuses(&by(json!({"id": "stranger"}), scene.mention()), "not_allowed").await?;
    stage.cycle("Done.").await?;
    stage.platform.posted().await?.must_have(json!([{"text": "Done."}]))
}

async fn at_dispatch(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let (demoted, upheld) = (scene.mention(), by(person("admin"), scene.mention()));
    let shared = platform.wake(&demoted).await?;
    platform.notify(&upheld).await?;
    let alone = platform.wake(&scene.apart(scene.mention())).await?;
    platform.change(json!({"roles": {"member": "none"}})).await?;
    let mut link = scene.daemon().await?.connect().await?;
    let run = link.frame(json!({"type": "run", "run": shared["run"]})).await?;
    run.must_have(json!({"messages": [{"id": upheld["id"]}], "material": [{"id": demoted["id"]}]}))?;
    scene.run_becomes(&alone, "cancelled").await?;
    link.has_no_offer().await
}

async fn session_of(scene: &Scene<'_>, platform: &Platform<'_>, event: Value) -> Checked<String> {
    Ok(scene.run(&platform.wake(&event).await?).await?.text("session")?.to_owned())
}

async fn sessions(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({"roles": {"guest": "read"}})).await?;
    let first = session_of(scene, &platform, scene.mention()).await?;
    for event in [scene.apart(scene.mention()), by(person("guest"), scene.mention())] {
        let other = session_of(scene, &platform, event.clone()).await?;
        ensure(other != first, "another session", "the same").in_case(event)?;
    }
    Ok(())
}

async fn scopes(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    for (scope, inside, outside) in [
        ("channel", json!({"channel": "one"}), json!({"channel": "two"})),
        ("user", json!({"author": person("member")}), json!({"author": person("admin")})),
    ] {
        scene.set_agent(&scene.agent, json!({"scope": scope})).await?;
        let session =
            async |fields| session_of(scene, &platform, scene.apart(with(scene.mention(), fields))).await;
        let ids = [session(inside.clone()).await?, session(inside).await?, session(outside).await?];
        ensure(ids[0] == ids[1] && ids[1] != ids[2], "one session twice, then another", json!(ids))
            .in_case(format_args!("the scope `{scope}`"))?;
    }
    Ok(())
}

async fn one_at_a_time(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let first = stage.start_run().await?;
    let second = stage.platform.wake(&scene.mention()).await?;
    stage.link.has_no_offer().await?;
    stage.link.finish(&first, json!({"resume": "handle"})).await?;
    let session = json!({"id": first["session"]["id"], "resume": "handle"});
    stage.link.next_run().await?.must_have(json!({"run": second["run"], "session": session}))
}
