//! Commands about runs, and those that go to the daemon.

use serde_json::json;

use super::assert_says;
use crate::harness::{
    Backend, Stage, admin, assert_has, bob, comment, comment_by, mention, on_every_backend, text,
};

on_every_backend!(
    a_run_is_stopped_retried_and_continued_by_those_who_may,
    the_daemon_answers_its_commands_beside_a_busy_agent,
);

async fn a_run_is_stopped_retried_and_continued_by_those_who_may(backend: Backend) {
    let mut stage = Stage::new(backend).await.with_agents(&["claude", "codex"]).await;
    stage.tracker.change(json!({"agents": ["claude", "codex"], "roles": {"guest": "read"}})).await;
    let guest = json!({"id": "g", "role": "guest"});
    let run = stage.start_run("t").await;
    let waiting = stage.tracker.wake(&mention("t")).await;
    let other_agent = stage.offer(&comment("t", "@codex look too")).await;
    let other_thread = stage.start_run("elsewhere").await;

    let status = stage.command(&comment("t", "@claude /status")).await;
    for words in ["busy", "being worked on", "waiting for its turn", "online", "session 1, with write access"]
    {
        assert_says(&status, words);
    }
    assert_says(&stage.command(&comment_by(guest.clone(), "t", "@claude /status")).await, "idle");
    assert_says(
        &stage.command(&comment_by(guest.clone(), "t", "@claude /stop")).await,
        "nothing here for you",
    );
    assert_has(
        &stage.say(json!({"id": "eve"}), "t", "@claude /stop").await,
        json!([{"reason": "not_allowed"}]),
    );

    let guests = stage.offer(&comment_by(guest.clone(), "t", "@claude why?")).await;
    assert_has(
        &stage.say(bob(), "t", "@claude /stop").await,
        json!([{"agent": "claude", "outcome": "command"}]),
    );
    for (id, state) in [
        (&run["run"], "cancelled"),
        (&waiting, "cancelled"),
        (&guests["run"], "cancelled"),
        (&other_agent["run"], "running"),
        (&other_thread["run"], "running"),
    ] {
        assert_eq!(stage.hub.run(id).await["state"], state);
    }
    for stopped in [&run, &guests] {
        stage.link.frame(json!({"type": "cancel", "run": stopped["run"]})).await;
        assert!(stage.link.finish(stopped, json!({"outcome": "cancelled", "resume": "h"})).await);
    }
    stage.link.assert_no_offer().await;

    stage.say(admin(), "t", "@claude /retry").await;
    let again = stage.link.next_run().await;
    assert_has(&again, json!({"run": run["run"], "attempt": 2, "messages": run["messages"]}));
    assert_says(&stage.command(&comment("t", "@claude /retry")).await, "nothing to retry");
    stage.link.complete(&again, "Done.").await;
    assert_says(&stage.command(&comment("t", "@claude /retry")).await, "no failed or stopped request");
    assert_says(&stage.command(&comment("t", "@claude /status")).await, "completed");

    stage.say(bob(), "t", "@claude /continue with the *tax*").await;
    let message = json!([{"text": "Continue where you left off.\n\nwith the *tax*"}]);
    assert_has(
        &stage.link.next_run().await,
        json!({"session": {"id": run["session"]["id"], "resume": "h"}, "messages": message}),
    );
}

async fn the_daemon_answers_its_commands_beside_a_busy_agent(backend: Backend) {
    let mut stage = Stage::new(backend).await.with_agents(&["claude", "codex"]).await;
    stage.put_agent("codex", json!({"handoff_from": ["claude"]})).await;
    assert_says(&stage.command(&comment("t", "@claude /history")).await, "has no command `/history`");
    let abilities = json!({"claude": {"commands": ["history"], "agent_commands": ["ssh"]}});
    stage.link = stage.laptop.connect_with(json!({"slots": 1, "abilities": abilities})).await;
    let help = stage.command(&comment("t", "@claude /help")).await;
    assert!(help.contains("/history") && help.contains("/ssh") && !help.contains("/model"), "{help}");
    assert_says(&stage.command(&comment("t", "@claude /shell ls")).await, "has no command `/shell`");
    assert_says(&stage.command(&comment("t", "@codex /ssh status")).await, "has no command `/ssh`");

    let busy = stage.offer(&comment("t", "@claude /etc/hosts is wrong")).await;
    assert_has(&busy, json!({"cause": null, "messages": [{"text": "@claude /etc/hosts is wrong"}]}));
    stage.say(bob(), "t", "@claude /ssh status").await;
    let later = stage.tracker.wake(&mention("t")).await;
    stage.say(bob(), "t", "@claude /history 3").await;
    let history = stage.link.next_run().await;
    let cause = json!({"kind": "command", "name": "history"});
    assert_has(
        &history,
        json!({"cause": cause, "session": {"id": busy["session"]["id"]}, "messages": [{"text": "3"}]}),
    );
    // What it quotes is not the agent's word, and hands nothing off.
    stage.link.complete(&history, "You said: @codex look.").await;
    stage.tracker.callback(json!({"notice": "command", "text": "You said: @codex look."})).await;
    stage.link.assert_no_offer().await;

    stage.link.complete(&busy, "Done.").await;
    let own = stage.link.next_run().await;
    assert_has(
        &own,
        json!({"cause": {"kind": "agent_command", "name": "ssh"}, "messages": [{"text": "status"}]}),
    );
    stage.link.complete(&own, "Connected.").await;
    assert_eq!(stage.link.next_run().await["run"], later);

    stage.disconnect().await;
    assert_says(&stage.command(&comment("t", "@claude /history")).await, "offline");
    let reasons: Vec<_> = stage.hub.ledger(json!({"kind": "wake.command"})).await;
    assert!(
        reasons.iter().all(|entry| text(&entry["reason"]) != "shell"),
        "the ledger holds a comment's words"
    );
}

#[tokio::test]
async fn a_listed_mention_can_hold_a_command_and_a_request() {
    let stage = Stage::new(Backend::Sqlite).await;
    let mut event = comment("t", "@claude /status\n@claude also fix the refund");
    event["mentions"] = json!(["claude"]);
    assert_has(
        &stage.tracker.notify(&event).await["wakes"],
        json!([{"outcome": "command"}, {"outcome": "queued"}]),
    );
}
