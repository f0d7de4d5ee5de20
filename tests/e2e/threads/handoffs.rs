//! One agent wakes another.

use serde_json::{Value, json};

use crate::harness::{
    Answer, Backend, Stage, admin, assert_has, bob, comment, comment_by, mention, on_every_backend, text,
    with,
};
use crate::hub::questions::code_in;

on_every_backend!(
    two_agents_that_always_answer_each_other_make_four_runs,
    an_action_hands_off_once_and_with_no_more_access,
    a_handoff_can_wait_for_an_approver,
    fan_out_and_outside_bots_have_the_same_budget,
);

async fn pair(backend: Backend) -> Stage {
    let stage = Stage::new(backend).await.with_agents(&["claude", "codex"]).await;
    stage.put_agent("codex", json!({"handoff_from": ["claude"]})).await;
    stage
}

fn handoff(to: &str) -> Value {
    json!({"type": "handoff", "to": to, "summary": "Test the refund."})
}

async fn two_agents_that_always_answer_each_other_make_four_runs(backend: Backend) {
    let mut stage = pair(backend).await;
    stage.tracker.change(json!({"agents": ["claude", "codex"], "actions": ["reply", "activity"]})).await;
    // The platform reports each reply back as a member's comment, which must add nothing.
    let sender = stage.tracker.sender().clone();
    stage.tracker.answer_with(move |callback| {
        let (sender, echo) =
            (sender.clone(), with(comment("t", ""), json!({"id": callback["id"], "text": callback["text"]})));
        async move {
            if callback["type"] == "reply" {
                let _ = Answer::try_to(sender.signed(&echo.to_string())).await;
            }
        }
    });
    let uninvited = stage.offer(&comment("t", "@codex go")).await;
    stage.link.complete(&uninvited, "@claude takes no handoffs yet.").await;
    stage.link.assert_no_offer().await;

    stage.put_agent("claude", json!({"handoff_from": ["codex"]})).await;
    let request = mention("t");
    let event = stage.tracker.notify(&request).await["event"].clone();
    let mut run = stage.link.next_run().await;
    assert_eq!(run["handoff_to"], json!(["codex"]));
    for (hop, next) in ["codex", "claude", "codex", "claude"].into_iter().enumerate() {
        assert_has(&stage.hub.run(&run["run"]).await, json!({"hop": hop, "correlation": event}));
        stage
            .hub
            .act(&run, json!({"type": "activity", "kind": "thought", "text": format!("@{next}")}))
            .await
            .expect(202);
        stage.hub.drained().await;
        if hop == 2 {
            stage.hub.crash_and_restart().await;
            stage.link = stage.laptop.connect_holding(&[&run]).await;
        }
        let (from, words) = (run["agent"].clone(), format!("@{next} over to you, @{next} ({hop})"));
        stage.link.complete(&run, &words).await;
        if hop < 3 {
            run = stage.link.next_run().await;
            let messages = json!([{"text": words, "author": {"name": from, "bot": true}}]);
            assert_has(
                &run,
                json!({"agent": next, "cause": {"kind": "handoff", "from": from}, "messages": messages}),
            );
            // Only what was written in the thread goes along.
            assert_has(&run["material"], json!([{"id": request["id"]}]));
        }
    }
    stage.hub.drained().await;
    stage.link.assert_no_offer().await;
    assert_eq!(stage.tracker.callbacks(json!({"notice": "hop_limit"})).len(), 1);
    assert_eq!(stage.hub.owner().list("/v1/runs").await.len(), 1 + 4);
    stage
        .hub
        .ledger_entry(json!({"kind": "handoff.refused", "reason": "hop_limit", "correlation": event}))
        .await;
}

async fn an_action_hands_off_once_and_with_no_more_access(backend: Backend) {
    let mut stage = pair(backend).await;
    let run = stage.start_run("t").await;
    stage.hub.act(&run, handoff("claude")).await.problem(403, "forbidden");
    let request = || {
        let request = stage.hub.agent(&run).request(reqwest::Method::POST, "/v1/run/actions");
        Answer::to(request.header("idempotency-key", "k").json(&handoff("codex")))
    };
    let (first, repeat) = (request().await.expect(202), request().await.expect(202));
    assert_has(&repeat, json!({"run": first["run"], "duplicate": true}));
    let taken = stage.link.next_run().await;
    assert_has(
        &taken,
        json!({"run": first["run"], "access": "write", "messages": [{"text": "Test the refund."}]}),
    );
    // The daemon restarts, and the agent does the same again.
    stage.link = stage.laptop.connect_holding(&[&taken]).await;
    let run = stage.link.next_run().await;
    assert_has(
        &stage.hub.act(&run, handoff("codex")).await.expect(202),
        json!({"run": first["run"], "duplicate": true}),
    );
    stage.link.complete(&run, "I have handed this to @codex.").await;
    stage.link.complete(&taken, "Tested.").await;
    stage.link.assert_no_offer().await;
    stage.tracker.callback(json!({"notice": "handoff", "agent": "claude"})).await;

    let direct = stage.offer(&with(comment("dm", "hi"), json!({"direct": "claude"}))).await;
    stage.hub.act(&direct, handoff("codex")).await.problem(403, "forbidden");
    stage.link.complete(&direct, "Done.").await;

    // Less access stays less, whether the author, the second agent or the first one's daemon made it so.
    stage.tracker.change(json!({"agents": ["claude", "codex"], "roles": {"guest": "read"}})).await;
    for (thread, role, narrowed, most) in
        [("a", "guest", "write", "write"), ("b", "member", "read", "write"), ("c", "member", "write", "read")]
    {
        stage.put_agent("codex", json!({"handoff_from": ["claude"], "roles": {"member": narrowed}})).await;
        stage.link = stage.laptop.connect_with(json!({"abilities": {"claude": {"max_access": most}}})).await;
        let run = stage.offer(&comment_by(json!({"id": 1, "role": role}), thread, "@claude hi")).await;
        stage.link.complete(&run, "@codex /tmp is full").await;
        let taken = stage.link.next_run().await;
        assert_eq!(taken["access"], "read", "{thread}");
        stage.link.complete(&taken, "Done.").await;
    }
}

async fn a_handoff_can_wait_for_an_approver(backend: Backend) {
    let mut stage = pair(backend).await;
    stage.put_agent("codex", json!({"handoff_from": ["claude"], "handoff_approval": true})).await;
    for (thread, verb) in [("a", "deny"), ("b", "stop"), ("c", "approve")] {
        let run = stage.start_run(thread).await;
        let held = stage.hub.act(&run, handoff("codex")).await.expect(202)["run"].clone();
        stage.link.complete(&run, "Done.").await;
        let notice =
            stage.tracker.callback(json!({"notice": "approval", "agent": "codex", "run": held})).await;
        assert!(text(&notice["text"]).contains("Test the refund."));
        stage.say(bob(), thread, &format!("@codex /approve {}", code_in(&notice))).await;
        assert_eq!(stage.hub.run(&held).await["state"], "waiting");
        stage.say(admin(), thread, &format!("@codex /{verb} {}", code_in(&notice))).await;
        if verb == "approve" {
            assert_eq!(stage.link.next_run().await["run"], held);
        } else {
            stage.tracker.callback(json!({"notice": "cancelled", "run": held})).await;
            stage.say(bob(), thread, "@codex /retry").await;
            stage.link.assert_no_offer().await;
        }
    }
}

async fn fan_out_and_outside_bots_have_the_same_budget(backend: Backend) {
    let mut stage = pair(backend).await;
    stage.hub.settings(json!({"handoff_limit": 2, "hop_limit": 1})).await;
    let run = stage.start_run("t").await;
    for status in [202, 202, 403, 403] {
        stage.hub.act(&run, handoff("codex")).await.expect(status);
    }
    stage.hub.drained().await;
    assert_eq!(stage.tracker.callbacks(json!({"notice": "hop_limit"})).len(), 1);

    let bot = json!({"id": "ci", "role": "admin", "bot": true});
    assert_has(&stage.say(bot.clone(), "b", "@claude red").await, json!([{"reason": "not_allowed"}]));
    stage.tracker.change(json!({"users": {"ci": "write"}})).await;
    for _ in 0..2 {
        let run = stage.offer(&comment_by(bot.clone(), "b", "@claude red")).await;
        stage.link.complete(&run, "Try now.").await;
    }
    assert_has(
        &stage.say(bot.clone(), "b", "@claude red").await,
        json!([{"outcome": "refused", "reason": "hop_limit"}]),
    );
    stage.cycle("b", "A person begins a new chain.").await;
    stage.tracker.wake(&comment_by(bot, "b", "@claude red")).await;
}
