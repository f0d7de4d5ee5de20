//! Platform to hub.

use serde_json::{Value, json};

use crate::inbox::Reaction;
use crate::pattern::{Demand, with};
use crate::platform::{Envelope, by, key_of, person};
use crate::scene::{Kind, Scene, random_word};
use crate::stop::{Checked, InCase, skip_unless};

super::requirements! {
    E1 signatures "An event needs its platform's signature",
    E2 timestamps "A timestamp is within 5 minutes either way",
    E3 required_fields "A missing field, or a callback's type, gets 422",
    E4 integers_and_nulls "Ids may be integers, and null means absent",
    E5 context "The context, title and URL reach the agent",
    E6 attachments "A comment's attachments reach the agent",
    E7 accepted "A mention is queued even while no daemon is connected",
    E8 merging "Mentions merge into a run that has not been offered",
    E9 nobody_addressed "A comment for none of the platform's agents wakes nobody",
    E10 duplicates_by_id "A duplicate is known by platform, type, thread and id",
    E11 duplicates_by_webhook_id "Without an id, a duplicate is known by `webhook-id`",
    E12 echo_by_delivery "An echo is known by `delivery`",
    E13 echo_by_text "An echo is known by its text, once",
    E14 wake_budget "A thread's wakes are limited",
    E15 edits "An edit wakes nobody, and rewords a waiting run",
    E16 deletions "A deletion withdraws its comment",
    E17 verdicts "The first verdict resumes the session that suggested",
}

async fn signatures(scene: &Scene<'_>) -> Checked {
    const STRANGER: &str = "whsec_c29tZWJvZHkgZWxzZSdzIHNlY3JldCBrZXkgaGVyZQ==";
    let platform = scene.platform(json!({})).await?;
    let event = scene.mention();
    let signed = |secret| Envelope::new(secret, event.to_string());
    let with_header = |mut envelope: Envelope, name: &'static str, value: Option<String>| {
        envelope.headers.retain(|(other, _)| *other != name);
        envelope.headers.extend(value.map(|value| (name, value)));
        envelope
    };
    let secret = &*platform.secret;
    for (case, envelope) in [
        ("a changed body", Envelope { body: format!("{event} "), ..signed(secret)? }),
        ("a changed `webhook-id`", with_header(signed(secret)?, "webhook-id", Some(random_word()))),
        ("no signature", with_header(signed(secret)?, "webhook-signature", None)),
        ("another secret", with_header(signed(STRANGER)?, "agenthub-key", Some(key_of(secret)))),
    ] {
        envelope.send(scene).await?.problem(401, "invalid_signature").in_case(case)?;
    }
    let unknown = with_header(signed(secret)?, "agenthub-key", Some(key_of(&random_word())));
    unknown.send(scene).await?.problem(401, "unauthorized").in_case("an unknown key")?;

    let mut several = signed(secret)?;
    for (_, signatures) in several.headers.iter_mut().filter(|(name, _)| *name == "webhook-signature") {
        signatures.insert_str(0, "v1,bm90IHRoaXMgb25l ");
    }
    let accepted = several.send(scene).await?.status(202).in_case("one good signature of two")?;
    accepted.must_have(json!({"duplicate": false}))
}

async fn timestamps(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    for (minutes, is_fresh) in [(-7, false), (7, false), (-3, true), (3, true)] {
        let body = scene.comment("Hello.").to_string();
        let answer =
            Envelope::sealed(&platform.secret, &random_word(), minutes * 60, body)?.send(scene).await?;
        let checked =
            if is_fresh { answer.status(202).map(drop) } else { answer.problem(401, "stale_timestamp") };
        checked.in_case(format_args!("a clock that is {minutes} minutes ahead"))?;
    }
    Ok(())
}

async fn required_fields(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    for (field, change) in [
        ("thread", json!({"thread": null})),
        ("text", json!({"text": null})),
        ("author.id", json!({"author": {"name": "pat"}})),
        ("type", json!({"type": "reply"})),
    ] {
        platform.send(&with(scene.mention(), change)).await?.invalid(field)?;
    }
    Ok(())
}

async fn integers_and_nulls(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let author = json!({"id": 9, "role": "member", "name": null, "bot": null});
    let fields = json!({"id": 7, "author": author, "context": null, "mentions": null, "direct": null});
    let event = with(scene.mention(), fields);
    let run = stage.offer(&event).await?;
    run.must_have(json!({"messages": [{"id": "7", "author": {"id": "9"}}]}))?;
    stage.platform.notify(&with(event, json!({"id": "7"}))).await?.must_have(json!({"duplicate": true}))
}

async fn context(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let earlier = json!([{"id": "earlier", "author": person("guest"), "text": "An aside."}]);
    let about = json!({"title": "Refunds", "url": "https://tracker.example/42"});
    let event = with(with(scene.mention(), about.clone()), json!({"context": earlier}));
    let run = stage.offer(&event).await?;
    run.must_have(with(about, json!({"messages": [{"id": event["id"]}], "material": earlier})))
}

async fn attachments(scene: &Scene<'_>) -> Checked {
    scene.needs("attachments")?;
    let files = json!({"attachments": [
        {"name": "a.bin", "media_type": "application/octet-stream", "data": "AAH/gA=="},
        {"name": "b.png", "url": "https://tracker.example/b.png", "data": null},
    ]});
    let run = scene.stage().await?.offer(&with(scene.mention(), files.clone())).await?;
    scene.as_agent(&run)?.read("/v1/run").await?.must_have(json!({"messages": [files]}))
}

async fn accepted(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let accepted = platform.notify(&scene.mention()).await?;
    accepted
        .must_have(json!({"duplicate": false, "wakes": [{"agent": scene.agent, "outcome": "queued"}]}))?;
    let wake = &accepted["wakes"][0];
    scene.run(wake).await?.must_have(json!({"state": "queued"}))?;
    scene.daemon().await?.connect().await?.next_run().await?.must_have(json!({"run": wake["run"]}))
}

async fn merging(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let (first, second) = (scene.mention(), scene.mention());
    let wake = platform.wake(&first).await?;
    platform.wakes(&second, json!([{"outcome": "merged", "run": wake["run"]}])).await?;
    let run = scene.daemon().await?.connect().await?.next_run().await?;
    run.must_have(json!({"run": wake["run"], "messages": [{"id": first["id"]}, {"id": second["id"]}]}))?;
    platform.wake(&scene.mention()).await.map(drop)
}

async fn nobody_addressed(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let unreachable = scene.own(Kind::Agent, "unreachable");
    scene.owner.put(&Kind::Agent.path(&unreachable), json!({})).await?.status(201)?;
    platform.wakes_nobody(&scene.comment("No mention.")).await?;
    platform.wakes_nobody(&scene.comment(&format!("@{unreachable} look"))).await
}

async fn duplicates_by_id(scene: &Scene<'_>) -> Checked {
    let (platform, other) = (scene.platform(json!({})).await?, scene.platform(json!({})).await?);
    let event = scene.mention();
    let first = platform.notify(&event).await?;
    platform.notify(&event).await?.must_have(with(first.clone(), json!({"duplicate": true})))?;
    scene.run(&first["wakes"][0]).await?.must_have(json!({"messages": 1}))?;
    for (case, sender, event) in [
        ("another platform", &other, event.clone()),
        ("another thread", &platform, scene.apart(event.clone())),
        ("another type", &platform, with(event, json!({"type": "comment_edited"}))),
    ] {
        sender.notify(&event).await?.must_have(json!({"duplicate": false})).in_case(case)?;
    }
    Ok(())
}

async fn duplicates_by_webhook_id(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let body = with(scene.mention(), json!({"id": null})).to_string();
    for (webhook_id, is_duplicate) in [("msg_1", false), ("msg_1", true), ("msg_2", false)] {
        let answer = Envelope::sealed(&platform.secret, webhook_id, 0, body.clone())?.send(scene).await?;
        answer.status(202)?.must_have(json!({"duplicate": is_duplicate}))?;
    }
    Ok(())
}

async fn echo_by_delivery(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let delivery = scene.reply(&stage.start_run().await?, "Looking.").await?;
    stage.platform.wakes_nobody(&with(scene.tell("wrote: Looking."), json!({"delivery": delivery}))).await
}

async fn echo_by_text(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    // The callback never succeeds, so the echo comes first.
    stage.platform.inbox.answer_with(|_| Reaction::status(503));
    stage.cycle(&format!("Ask @{} about the caf\u{e9}.\nBye.", scene.agent)).await?;
    let as_stored = format!("Ask @{} about the cafe\u{301}.\r\nBye.\r\n", scene.agent);
    stage.platform.wake(&scene.apart(scene.comment(&as_stored))).await?;
    stage.platform.wakes_nobody(&scene.comment(&as_stored)).await?;
    stage.platform.wake(&scene.comment(&as_stored)).await.map(drop)
}

async fn wake_budget(scene: &Scene<'_>) -> Checked {
    const AT_ONCE: usize = 8;
    let budget = scene.setting("thread_wakes_per_hour")?;
    skip_unless(budget <= 400, "`thread_wakes_per_hour` is too high to use up")?;
    let agents: Vec<_> = (0..AT_ONCE).map(|number| scene.own(Kind::Agent, &number.to_string())).collect();
    let platform = scene.platform(json!({"agents": agents})).await?;
    let waking = |agents: &[String]| with(scene.comment("Look."), json!({"mentions": agents}));
    for spent in (0..budget).step_by(AT_ONCE) {
        let count = AT_ONCE.min((budget - spent) as usize);
        platform.wakes(&waking(&agents[..count]), vec![json!({"reason": null}); count].into()).await?;
    }
    for _ in 0..2 {
        platform.refuses(&waking(&agents[..1]), "wake_budget").await?;
    }
    platform.wake(&scene.apart(waking(&agents[..1]))).await?;
    platform.told_once("wake_budget").await
}

async fn edits(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let event = scene.tell("teh tax");
    let edit = |words| with(scene.tell(words), json!({"type": "comment_edited", "id": event["id"]}));
    platform.wake(&event).await?;
    let wanted = edit("the tax");
    for edit in [edit("the tx"), wanted.clone(), by(person("admin"), edit("not the author's words"))] {
        platform.wakes_nobody(&edit).await?;
    }
    let run = scene.daemon().await?.connect().await?.next_run().await?;
    run.must_have(json!({"messages": [{"text": wanted["text"]}]}))
}

async fn deletions(scene: &Scene<'_>) -> Checked {
    let platform = scene.platform(json!({})).await?;
    let deletion = |of: &Value| with(of.clone(), json!({"type": "comment_deleted", "text": null}));
    let [first, second, overtaken] = [(); 3].map(|()| scene.mention());
    let wake = platform.wake(&first).await?;
    platform.notify(&second).await?;
    platform.wakes_nobody(&deletion(&first)).await?;
    scene.run(&wake).await?.must_have(json!({"state": "queued", "messages": 1}))?;
    platform.wakes_nobody(&deletion(&second)).await?;
    scene.run(&wake).await?.must_have(json!({"state": "cancelled"}))?;
    platform.wakes_nobody(&deletion(&overtaken)).await?;
    platform.notify(&overtaken).await?.must_have(json!({"duplicate": true, "wakes": []}))
}

async fn verdicts(scene: &Scene<'_>) -> Checked {
    scene.needs("suggestions")?;
    let mut stage =
        scene.stage_with(json!({"actions": ["reply", "suggestion"], "roles": {"guest": "read"}})).await?;
    let run = stage.start_run().await?;
    let suggestion = json!({"type": "suggestion", "text": "Split it.", "data": {"parts": 2}});
    scene.act(&run, suggestion.clone()).await?.status(202)?;
    stage.link.complete(&run, "Suggested.").await?;
    let id = &stage.platform.callback(suggestion).await?.body["id"];
    let verdict = |role| json!({"type": "verdict", "thread": scene.thread, "author": person(role), "suggestion": id, "accepted": true});
    stage.platform.refuses(&verdict("guest"), "not_allowed").await?;
    let resumed = stage.offer(&verdict("member")).await?;
    resumed.must_have(json!({"cause": {"kind": "verdict", "suggestion": id, "accepted": true}}))?;
    resumed.must_have(json!({"session": {"id": run["session"]["id"]}}))?;
    stage.platform.refuses(&verdict("admin"), "already_decided").await
}
