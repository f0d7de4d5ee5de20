//! The daemon's socket.

use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use crate::daemon::{attempt_of, frame_about};
use crate::pattern::{Demand, with};
use crate::scene::{Kind, Scene};
use crate::stop::{Checked, InCase, ensure};

super::requirements! {
    D1 welcome "A daemon serves the agents that it offers and may serve",
    D2 run_frame "A `run` frame has the run, and its messages byte for byte",
    D3 slots "A daemon gets no more runs than its slots",
    D4 large_runs "A large run is fetched with its token",
    D5 abilities "A daemon gets the commands that it declares",
    D6 results "A result's text is posted unless it repeats the last reply",
    D7 evidence "Evidence is a field and a footer of the reply",
    D8 invalid_results "A result past a limit fails the run",
    D9 parking "A failure that will pass parks the run",
    D10 acknowledgement "A repeated result is acknowledged again, and posted once",
    D11 other_daemons "A daemon cannot touch another's run",
    D12 reconnecting "Losing the connection starts no attempt",
    D13 attempts "A `hello` that omits a run starts an attempt, at most three times",
    D14 repeats "A reply of an earlier attempt is not made again",
    D15 stopping "A cancelled run keeps its session until the daemon lets go",
    D16 pending_cancellations "A cancellation is repeated after `welcome`",
    D17 bad_frames "A bad frame closes the socket with its code",
    D18 other_protocol "Another protocol version is closed with 4000",
    D19 replacement "A newer connection closes the older with 4001",
}

async fn welcome(scene: &Scene<'_>) -> Checked {
    let [forbidden, withheld] = ["forbidden", "withheld"].map(|label| scene.own(Kind::Agent, label));
    let platform = scene.platform(json!({"agents": [scene.agent, forbidden, withheld]})).await?;
    platform.notify(&scene.tell(&format!("and @{forbidden} and @{withheld}"))).await?;
    let daemon = scene.daemon_of(json!([scene.agent, withheld])).await?;
    let mut link = daemon.connect_with(json!({"agents": [scene.agent, forbidden]})).await?;
    link.welcome.must_have(json!({"agents": [scene.agent]}))?;
    link.next_run().await?.must_have(json!({"agent": scene.agent}))?;
    link.has_no_offer().await
}

async fn run_frame(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let event = scene.tell(" cafe\u{301} 退款\r\n\t\"🙂\" ");
    stage.offer(&event).await?.must_have(json!({
        "attempt": 1,
        "agent": scene.agent,
        "platform": stage.platform.name,
        "thread": scene.thread,
        "access": "write",
        "actions": ["reply"],
        "session": {"resume": null},
        "messages": [{"id": event["id"], "author": event["author"], "text": event["text"]}],
        "material": [],
        "cause": null,
    }))
}

async fn slots(scene: &Scene<'_>) -> Checked {
    let (platform, daemon) = (scene.platform(json!({})).await?, scene.daemon().await?);
    for _ in 0..3 {
        platform.wake(&scene.apart(scene.mention())).await?;
    }
    let mut link = daemon.connect_with(json!({"slots": 2})).await?;
    let (first, second) = (link.next_run().await?, link.next_run().await?);
    link.has_no_offer().await?;
    link = daemon
        .connect_with(json!({"slots": 2, "running": [attempt_of(&first), attempt_of(&second)]}))
        .await?;
    link.has_no_offer().await.in_case("slots that are full of earlier runs")?;
    link.complete(&first, "Done.").await?;
    link.next_run().await.map(drop)
}

async fn large_runs(scene: &Scene<'_>) -> Checked {
    let event = scene.tell(&"a".repeat(9000));
    let run = scene.stage().await?.offer(&event).await?;
    run.must_have(json!({"more": true, "messages": null, "material": null}))?;
    let whole = json!({"more": null, "messages": [{"text": event["text"]}], "session": run["session"]});
    scene.as_agent(&run)?.read("/v1/run").await?.must_have(with(attempt_of(&run), whole))
}

async fn abilities(scene: &Scene<'_>) -> Checked {
    scene.needs("commands")?;
    let mut stage = scene.stage().await?;
    let abilities = json!({&scene.agent: {"commands": ["history"], "agent_commands": ["ssh"]}});
    stage.link = stage.daemon.connect_with(json!({"slots": 1, "abilities": abilities})).await?;
    stage.platform.notify(&scene.tell("/ssh status")).await?;
    let cause = json!({"kind": "agent_command", "name": "ssh"});
    stage.link.next_run().await?.must_have(json!({"cause": cause, "messages": [{"text": "status"}]}))?;

    stage.platform.notify(&scene.tell("/history 3")).await?;
    let beyond_slots = stage.link.next_run().await?;
    beyond_slots
        .must_have(json!({"cause": {"kind": "command", "name": "history"}, "messages": [{"text": "3"}]}))?;
    stage.link.complete(&beyond_slots, "Nothing yet.").await?;
    stage.platform.callback(json!({"notice": "command", "text": "Nothing yet."})).await.map(drop)
}

async fn results(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let repeating = stage.start_run().await?;
    scene.reply(&repeating, "Done.").await?;
    stage.link.complete(&repeating, "Done.").await?;
    stage.cycle("Done.").await?;
    let failing = stage.start_run().await?;
    let error = json!({"code": "not_logged_in", "message": "Log in first."});
    stage.link.finish(&failing, json!({"outcome": "failed", "error": error})).await?;
    scene.run(&failing).await?.must_have(json!({"state": "failed", "reason": "not_logged_in"}))?;
    let posted = stage.platform.posted().await?;
    posted.must_have(json!([{"text": "Done."}, {"text": "Done."}, {"notice": "failed"}]))?;
    posted[2].must_mention("text", "Log in first.")
}

async fn evidence(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let evidence = json!({"branch": "fix/refunds"});
    for text in [json!("Fixed."), json!(null)] {
        let run = stage.start_run().await?;
        stage.link.finish(&run, json!({"text": text, "evidence": evidence})).await?;
    }
    let posted = stage.platform.posted().await?;
    posted.must_have(
        json!([{"notice": null, "evidence": evidence}, {"notice": "evidence", "evidence": evidence}]),
    )?;
    ["Fixed.", "fix/refunds"].iter().try_for_each(|words| posted[0].must_mention("text", words))
}

async fn invalid_results(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    for result in [json!({"text": "a".repeat((256 << 10) + 1)}), json!({"resume": "a".repeat(4097)})] {
        let run = stage.start_run().await?;
        stage.link.finish(&run, result).await?;
        scene.run(&run).await?.must_have(json!({"state": "failed", "reason": "invalid_result"}))?;
    }
    Ok(())
}

async fn parking(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    stage.platform.wake(&scene.mention()).await?;
    let error = json!({"code": "rate_limited", "message": "Slow down.", "retry_after_secs": 1});
    stage.link.finish(&run, json!({"outcome": "failed", "error": error})).await?;
    stage.link.next_run().await?.must_have(json!({"run": run["run"], "attempt": 2}))?;
    stage.platform.posted().await?.must_have(json!([{"notice": "parked"}]))
}

async fn acknowledgement(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let run = stage.cycle("Done.").await?;
    scene.run(&run).await?.must_have(json!({"state": "completed"}))?;
    stage.link.complete(&run, "Done.").await?;
    stage.daemon.connect_holding(&run).await?.complete(&run, "Done.").await?;
    stage.platform.posted().await?.must_have(json!([{"text": "Done."}]))
}

async fn other_daemons(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    let mut other = scene.daemon().await?.connect_holding(&run).await?;
    ensure(other.welcome["running"][0].is_null(), "a `welcome` without the run", &other.welcome)?;
    other.frame(frame_about(&run, "cancel")).await?;
    other.finish_in_vain(&run).await?;
    stage.link.complete(&run, "Done.").await?;
    stage.platform.posted().await?.must_have(json!([{"text": "Done."}]))
}

async fn reconnecting(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    stage.disconnect().await?;
    scene.reply(&run, "Still working.").await?;
    let mut link = stage.daemon.connect_holding(&run).await?;
    link.welcome.must_have(json!({"running": [attempt_of(&run)]}))?;
    link.complete(&run, "Done.").await?;
    scene.run(&run).await?.must_have(json!({"state": "completed", "attempt": 1}))
}

async fn attempts(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let first = stage.start_run().await?;
    for attempt in 2..=4 {
        stage.link = stage.daemon.connect().await?;
        let again = stage.link.next_run().await?;
        again.must_have(json!({"run": first["run"], "attempt": attempt, "messages": first["messages"]}))?;
    }
    stage.link.finish_in_vain(&first).await?;
    scene.as_agent(&first)?.get("/v1/run").await?.problem(401, "unauthorized")?;
    stage.link = stage.daemon.connect().await?;
    scene.run_becomes(&first, "failed").await?;
    stage.platform.posted().await?.must_have(json!([{"notice": "failed"}]))
}

async fn repeats(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    scene.reply(&stage.start_run().await?, "Looking.").await?;
    stage.link = stage.daemon.connect().await?;
    let second = stage.link.next_run().await?;
    scene.act(&second, json!({"type": "reply", "text": "Looking."})).await?.status(202)?;
    stage.link.complete(&second, "Done.").await?;
    stage.platform.posted().await?.must_have(json!([{"text": "Looking."}, {"text": "Done."}]))
}

async fn stopping(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    scene.order_run(&run, "cancel").await?.status(200)?;
    stage.link.frame(frame_about(&run, "cancel")).await?;
    scene.as_agent(&run)?.get("/v1/run").await?.problem(401, "unauthorized")?;
    let next = stage.platform.wake(&scene.mention()).await?;
    stage.link.has_no_offer().await?;
    stage.link.finish_in_vain(&run).await?;
    stage.link.next_run().await?.must_have(json!({"run": next["run"]}))?;
    stage.platform.posted().await?.must_have(json!([{"notice": "cancelled"}]))
}

async fn pending_cancellations(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let run = stage.start_run().await?;
    stage.disconnect().await?;
    scene.order_run(&run, "cancel").await?.status(200)?;
    stage.daemon.connect_holding(&run).await?.frame(frame_about(&run, "cancel")).await.map(drop)
}

async fn bad_frames(scene: &Scene<'_>) -> Checked {
    let daemon = scene.daemon().await?;
    for (case, frame, code) in [
        ("a binary frame", Message::binary(&b"{}"[..]), 1003),
        ("a frame that is not JSON", Message::text("not JSON"), 1007),
        ("a second `hello`", Message::text(daemon.hello(json!({})).to_string()), 1008),
        ("a frame of over 2 MiB", Message::text(" ".repeat((2 << 20) + 1)), 1009),
    ] {
        let mut link = daemon.connect().await?;
        // The hub may hang up before the frame's last byte.
        let _ = link.send_raw(frame).await;
        link.closes_with(code).await.in_case(case)?;
    }
    Ok(())
}

async fn other_protocol(scene: &Scene<'_>) -> Checked {
    let daemon = scene.daemon().await?;
    let mut link = daemon.open().await?;
    link.send(&daemon.hello(json!({"protocol": 1000}))).await?;
    link.closes_with(4000).await
}

async fn replacement(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let newer = stage.daemon.connect().await?;
    stage.link.closes_with(4001).await?;
    stage.link = newer;
    stage.cycle("Done.").await.map(drop)
}
