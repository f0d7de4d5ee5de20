//! Hub to platform.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::daemon::frame_about;
use crate::http::{Lines, escaped, header, parse};
use crate::inbox::{Reaction, Received};
use crate::pattern::{Demand, with};
use crate::platform::{key_of, person};
use crate::scene::Scene;
use crate::stop::{Checked, InCase, ensure, failed, skip_unless};

super::requirements! {
    C1 signed "A callback is signed with the platform's secret",
    C2 declared "A platform gets only the types that it declared",
    C3 shapes "A reply and a status say where they belong",
    C4 posts "The comment that a platform made is kept with its run",
    C5 order "A thread's callbacks arrive in order, and hold up no other thread",
    C6 retries "A failed callback is tried again under the same id",
    C7 dead_letters "The third refusal makes a dead letter, which unblocks its thread",
    C8 retry_after "`Retry-After` lengthens a wait, and a new URL ends it",
    C9 activities "A daemon's activities reach the platform",
    C10 placeholder "A placeholder is edited into the answer",
    C11 notices "A run that ends without a reply ends with a notice",
    C12 pulling "Callbacks can be pulled and reported",
    C13 history "A platform is asked for what the session has not seen",
    C14 watching "A run can be watched as AG-UI events",
}

/// Answers the callback with this text by each of `statuses` in turn, and all else with 200.
fn failing(text: &'static str, statuses: &'static [u16]) -> impl FnMut(&Value) -> Reaction + Send + use<> {
    let mut statuses = statuses.iter().copied();
    move |callback| {
        Reaction::status((callback["text"] == text).then(|| statuses.next()).flatten().unwrap_or(200))
    }
}

async fn signed(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    stage.cycle("退款 \"fixed\".").await?;
    let callback = stage.platform.callback(json!({"type": "reply"})).await?;
    callback.verify(&stage.platform.secret)?;
    let [key, media_type] = ["agenthub-key", "content-type"].map(|name| header(&callback.headers, name));
    ensure(key == key_of(&stage.platform.secret), "the secret's `agenthub-key`", format_args!("{key:?}"))?;
    ensure(media_type.starts_with("application/json"), "application/json", format_args!("{media_type:?}"))
}

async fn declared(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage_with(json!({"actions": ["status"]})).await?;
    let run = stage.start_run().await?;
    stage.link.send(&with(frame_about(&run, "activity"), json!({"kind": "thought", "text": "Hm."}))).await?;
    stage.link.complete(&run, "Not wanted.").await?;
    scene.act(&stage.start_run().await?, json!({"type": "status", "value": "done"})).await?.status(202)?;
    stage.platform.posted().await?.must_have(json!([{"type": "status"}]))
}

async fn shapes(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage_with(json!({"actions": ["reply", "status"]})).await?;
    let event = scene.mention();
    let run = stage.offer(&event).await?;
    let status = json!({"type": "status", "value": "in_review"});
    scene.act(&run, status.clone()).await?.status(202)?;
    stage.link.complete(&run, "Fixed.").await?;
    let reply = json!({"type": "reply", "text": "Fixed.", "in_reply_to": event["id"], "notice": null});
    let place = json!({"thread": scene.thread, "agent": scene.agent, "run": run["run"]});
    stage.platform.posted().await?.must_have(json!([with(status, place.clone()), with(reply, place)]))
}

async fn posts(scene: &Scene<'_>) -> Checked {
    const URL: &str = "https://tracker.example/42";
    let mut stage = scene.stage().await?;
    stage.platform.inbox.answer_with(|_| Reaction::body(json!({"id": 42, "url": URL})));
    let run = stage.start_run().await?;
    let delivery = scene.reply(&run, "Looking.").await?;
    stage.platform.posted().await?;
    scene.run(&run).await?.must_have(json!({"posts": [{"delivery": delivery, "comment": "42", "url": URL}]}))
}

async fn order(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let (run, other) = (stage.start_run().await?, stage.offer(&scene.apart(scene.mention())).await?);
    let mut is_open = false;
    stage.platform.inbox.answer_with(move |callback| {
        is_open |= callback["text"] == "Elsewhere";
        Reaction::status(if is_open { 200 } else { 503 })
    });
    for text in ["One", "Two", "Three"] {
        scene.reply(&run, text).await?;
    }
    stage.platform.callback(json!({"text": "One"})).await?;
    scene.reply(&other, "Elsewhere").await?;
    let tries = stage.platform.all_tries().await?;
    let in_thread = tries.iter().filter(|it| it.body["thread"] == *scene.thread);
    let mut texts: Vec<_> = in_thread.map(|it| &it.body["text"]).collect();
    texts.dedup();
    json!(texts).must_have(json!(["One", "Two", "Three"]))
}

async fn retries(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    stage.platform.inbox.answer_with(failing("Done.", &[500]));
    stage.cycle("Done.").await?;
    let tries = stage.platform.all_tries().await?;
    let [first, _, ..] = &tries[..] else { return Err(failed("a second try", tries.len())) };
    tries.iter().try_for_each(|it| {
        it.body.must_have(first.body.clone())?;
        let id = header(&it.headers, "webhook-id");
        ensure(first.body["id"] == id, format_args!("the `webhook-id` {}", first.body["id"]), id)
    })
}

async fn dead_letters(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    stage.platform.inbox.answer_with(failing("Refused", &[400, 404, 422]));
    let run = stage.start_run().await?;
    let refused = scene.reply(&run, "Refused").await?;
    scene.reply(&run, "Next").await?;
    let tries: Value = stage.platform.all_tries().await?.into_iter().map(|it| it.body).collect();
    tries.must_have(json!([{"id": refused}, {"id": refused}, {"id": refused}, {"text": "Next"}]))?;
    json!(stage.platform.undelivered("dead").await?).must_have(json!([{"id": refused}]))?;

    scene.owner.order(&format!("/v1/deliveries/{refused}/resend")).await?.status(200)?;
    let resent = stage.platform.all_tries().await?.pop().map(|it| it.body).unwrap_or_default();
    resent.must_have(json!({"id": refused})).in_case("a dead letter that was resent")
}

async fn retry_after(scene: &Scene<'_>) -> Checked {
    skip_unless(scene.listener.is_some(), "a pulled callback has no URL, and its report no headers")?;
    let mut stage = scene.stage().await?;
    let inbox = stage.platform.inbox.clone();
    inbox.answer_with(|_| Reaction { retry_after_secs: Some(3600), ..Reaction::status(429) });
    let id = scene.reply(&stage.start_run().await?, "Later").await?;
    scene.delivery_becomes(&id, json!({"state": "pending", "attempts": 1})).await?;
    let delivery = scene.owner.read(&format!("/v1/deliveries/{id}")).await?;
    let next = delivery.text("next_attempt_at")?.parse::<Timestamp>();
    let is_put_off =
        next.is_ok_and(|next| next.duration_since(Timestamp::now()) > SignedDuration::from_mins(45));
    ensure(is_put_off, "`next_attempt_at` in an hour", &delivery)?;

    inbox.answer_with(|_| Reaction::status(200));
    stage
        .platform
        .change(json!({"callback": format!("{}?moved", stage.platform.spec.text("callback")?)}))
        .await?;
    stage.platform.posted().await?.must_have(json!([{"id": id}]))
}

async fn activities(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage_with(json!({"actions": ["reply", "activity"]})).await?;
    let run = stage.start_run().await?;
    let activity = json!({"type": "activity", "kind": "action", "text": "cargo test", "run": run["run"]});
    // Any one of them may be lost.
    let arrives = async || {
        stage.link.send(&with(frame_about(&run, "activity"), activity.clone())).await?;
        stage.platform.callback_so_far(&activity)
    };
    scene.until(arrives).await?.body.must_have(json!({"thread": scene.thread, "agent": scene.agent}))
}

async fn placeholder(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage_with(json!({"progress": "placeholder"})).await?;
    stage.platform.inbox.answer_with(|_| Reaction::body(json!({"id": "made"})));
    stage.cycle("Done.").await?;
    let posted = stage.platform.posted().await?;
    let replaces = json!({"delivery": posted[0]["id"], "comment": "made"});
    posted.must_have(json!([{"notice": "placeholder"}, {"text": "Done.", "replaces": replaces}]))
}

async fn notices(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let mut expected = Vec::new();
    for outcome in ["completed", "failed", "cancelled"] {
        let run = stage.start_run().await?;
        stage.link.finish(&run, json!({"outcome": outcome})).await?;
        expected.push(json!({"type": "reply", "notice": outcome, "run": run["run"]}));
    }
    stage.platform.posted().await?.must_have(expected.into())
}

async fn pulling(scene: &Scene<'_>) -> Checked {
    scene.needs("pull")?;
    let mut stage = scene.stage_with(json!({"pull": true, "callback": null})).await?;
    let run = stage.start_run().await?;
    let (first, second) = (scene.reply(&run, "One").await?, scene.reply(&run, "Two").await?);
    let path = format!("{}/pull", stage.platform.path);
    let pull = async || {
        let pulled = scene.owner.post(&path, json!({"wait_secs": 1})).await?.status(200)?;
        ensure(!pulled.list("items")?.is_empty(), "a callback", &pulled).map(|()| pulled)
    };
    for (id, status) in [(&first, 500), (&first, 200), (&second, 200)] {
        let pulled = scene.until(&pull).await?;
        pulled.must_have(json!({"items": [{"id": id}]}))?;
        let item = &pulled["items"][0];
        let callback = Received::from_pulled(item)?;
        callback.verify(&stage.platform.secret)?;
        callback.body.must_have(json!({"type": "reply", "id": id}))?;
        let report = json!({"attempt": item["attempt"], "status": status});
        scene.owner.post(&format!("/v1/deliveries/{id}/report"), report).await?.status(204)?;
    }
    scene.owner.get(&format!("/v1/deliveries/{second}")).await?.problem(404, "not_found")
}

async fn history(scene: &Scene<'_>) -> Checked {
    scene.needs("history")?;
    let mut stage = scene.stage_with(json!({"actions": ["reply", "history"]})).await?;
    let mut thread = Vec::new();
    for aside in ["Earlier", "Meanwhile"] {
        let request = scene.mention();
        thread.extend([json!({"id": aside, "author": person("guest"), "text": aside}), request.clone()]);
        let answer = json!({"comments": thread});
        stage.platform.inbox.answer_with(move |_| Reaction::body(answer.clone()));
        let run = stage.offer(&request).await?;
        run.must_have(json!({"material": [{"text": aside}], "material_incomplete": null}))?;
        stage.link.complete(&run, "Done.").await?;
    }
    stage.platform.inbox.answer_with(|it| Reaction::status(if it["type"] == "history" { 500 } else { 200 }));
    stage.start_run().await?.must_have(json!({"material_incomplete": true}))
}

async fn watching(scene: &Scene<'_>) -> Checked {
    scene.needs("watch")?;
    let mut stage = scene.stage_with(json!({"watch": true})).await?;
    let wake = stage.platform.wake(&scene.mention()).await?;
    let (run, token) = (stage.link.next_run().await?, wake.text("watch")?);
    scene.anonymous.bearer(token).get("/v1/run").await?.problem(401, "unauthorized")?;
    let mut stream = Lines::get(&scene.anonymous, &format!("/v1/run/watch?token={}", escaped(token))).await?;
    next_event(&mut stream, "RUN_STARTED").await?.must_have(json!({"runId": run["run"]}))?;
    next_event(&mut stream, "STATE_SNAPSHOT").await?;
    stage.link.complete(&run, "Done.").await?;
    next_event(&mut stream, "TEXT_MESSAGE_CONTENT").await?.must_have(json!({"delta": "Done."}))?;
    next_event(&mut stream, "RUN_FINISHED").await.map(drop)
}

async fn next_event(stream: &mut Lines, kind: &str) -> Checked<Value> {
    while let Some(line) = stream.next().await.in_case(kind)? {
        if let Some(event) =
            line.strip_prefix("data:").map(parse).transpose()?.filter(|it| it["type"] == kind)
        {
            return Ok(event);
        }
    }
    Err(failed(kind, "the end of the stream"))
}
