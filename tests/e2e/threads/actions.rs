//! Custom actions, suggestions and evidence.

use axum::Json;
use serde_json::{Value, json};

use crate::harness::{Backend, Stage, admin, assert_has, bob, on_every_backend, text, with};

on_every_backend!(
    a_custom_action_must_fit_its_schema,
    a_verdict_resumes_the_session_that_suggested,
    created_comments_and_links_are_kept_as_evidence,
);

fn declaring(schema: Value) -> Value {
    json!({"custom_actions": {"label": {"description": "Adds labels.", "schema": schema}}})
}

async fn a_custom_action_must_fit_its_schema(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let labels = json!({"type": "array", "items": {"type": "string", "pattern": "^[a-z]+$"}});
    let declared =
        declaring(json!({"type": "object", "required": ["labels"], "properties": {"labels": labels}}));
    stage.tracker.change(declared.clone()).await;
    let run = stage.start_run("t").await;
    assert_eq!(run["custom_actions"], declared["custom_actions"]);

    let action = |name, input| json!({"type": "custom", "name": name, "input": input});
    stage.hub.act(&run, action("label", json!({"labels": ["bug", "P1"]}))).await.invalid("input.labels.1");
    stage.hub.act(&run, action("label", json!({}))).await.invalid("input");
    stage.hub.act(&run, action("close", json!({}))).await.problem(403, "forbidden");
    let good = action("label", json!({"labels": ["bug"]}));
    stage.hub.act(&run, good.clone()).await.expect(202);
    stage.hub.drained().await;
    assert_has(
        &stage.tracker.callbacks(json!({"type": "custom"})).into(),
        json!([with(good, json!({"thread": "t"}))]),
    );

    let spec = json!({"callback": stage.tracker.callback_url(), "visibility": "private", "agents": []});
    for schema in [
        json!({"type": "string"}),
        json!({"type": "object", "required": "labels"}),
        json!({"type": "object", "allOf": [{"$ref": "#"}]}),
        json!({"type": "object", "properties": {"a": {"pattern": "^(a+)+\\1$"}}}),
    ] {
        let answer =
            stage.hub.owner().put("/v1/platforms/other", with(spec.clone(), declaring(schema))).await;
        answer.invalid("custom_actions.label.schema");
    }
}

async fn a_verdict_resumes_the_session_that_suggested(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    let suggestion = json!({"type": "suggestion", "text": "Split this ticket.", "data": [{"parts": 2}]});
    stage.hub.act(&run, suggestion.clone()).await.problem(403, "forbidden");
    stage.tracker.change(json!({"actions": ["reply", "suggestion"], "roles": {"guest": "read"}})).await;
    stage.hub.act(&run, suggestion.clone()).await.expect(202);
    assert!(stage.link.finish(&run, json!({"resume": "h"})).await);
    let id = stage.tracker.callback(suggestion).await["id"].clone();
    stage.say(bob(), "t", "@claude /new").await;

    let verdict = |author| json!({"type": "verdict", "thread": "t", "author": author, "suggestion": id, "accepted": false});
    let wakes = async |event| stage.tracker.notify(&event).await["wakes"].clone();
    assert_has(
        &wakes(verdict(json!({"id": "g", "role": "guest"}))).await,
        json!([{"reason": "not_allowed"}]),
    );
    assert_eq!(wakes(with(verdict(bob()), json!({"thread": "other"}))).await, json!([]));
    assert_has(
        &wakes(with(verdict(bob()), json!({"text": "Too small."}))).await,
        json!([{"outcome": "queued"}]),
    );
    assert_has(&wakes(verdict(admin())).await, json!([{"reason": "already_decided"}]));
    stage.tracker.send(&with(verdict(bob()), json!({"accepted": null}))).await.invalid("accepted");
    let expected = json!({
        "cause": {"kind": "verdict", "suggestion": id, "accepted": false},
        "session": {"id": run["session"]["id"], "resume": "h"},
        "messages": [{"author": {"name": "bob"}, "text": "Too small."}],
    });
    assert_has(&stage.link.next_run().await, expected);
}

async fn created_comments_and_links_are_kept_as_evidence(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.tracker.answer_with(async |callback| match callback["text"].as_str() {
        Some("Odd.") => Json(json!({"id": {"nested": 1}, "url": "javascript:alert(1)"})),
        _ => Json(json!({"id": 42, "url": "https://tracker.test/c/42", "body": "…"})),
    });
    let run = stage.start_run("t").await;
    stage.reply(&run, "Odd.").await;
    let link = |url| json!({"type": "link", "url": url});
    stage.hub.act(&run, link("javascript:alert(1)")).await.invalid("url");
    stage.hub.act(&run, link("https://git.test/pull/7")).await.expect(202);
    assert!(stage.link.finish(&run, json!({"text": "Done.", "evidence": {"branch": "b"}})).await);

    let reply = &stage.replies("t").await[1];
    assert!(text(&reply["text"]).ends_with("branch: `b` · <https://git.test/pull/7>"), "{reply}");
    let post = json!({"delivery": reply["id"], "comment": "42", "url": "https://tracker.test/c/42"});
    let evidence = json!({"branch": "b", "links": ["https://git.test/pull/7"]});
    assert_has(&stage.hub.run(&run["run"]).await, json!({"posts": [post], "evidence": evidence}));
    stage.hub.ledger_entry(with(post, json!({"kind": "delivery.delivered"}))).await;
}

#[tokio::test]
async fn nobody_judges_a_suggestion_of_another_persons_session() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    stage.put_agent("claude", json!({"scope": "user"})).await;
    stage.tracker.change(json!({"actions": ["reply", "suggestion"]})).await;
    let run = stage.start_run("t").await;
    let id =
        stage.hub.act(&run, json!({"type": "suggestion", "text": "Split it."})).await.expect(202)["delivery"]
            .clone();
    for (author, outcome) in [(admin(), "refused"), (bob(), "queued")] {
        let verdict =
            json!({"type": "verdict", "thread": "t", "author": author, "suggestion": id, "accepted": true});
        assert_has(&stage.tracker.notify(&verdict).await["wakes"], json!([{"outcome": outcome}]));
    }
}
