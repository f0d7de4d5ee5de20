//! A run asks for an approval or an answer.

use serde_json::{Value, json};

use crate::harness::{
    Answer, Backend, Stage, admin, assert_has, comment, comment_by, eventually, on_every_backend, text, with,
};

on_every_backend!(
    only_an_approver_answers_and_only_once,
    an_answer_from_inside_the_callback_counts,
    an_approval_survives_the_hub_but_not_its_attempt,
    silence_denies,
    the_next_mention_answers_a_question,
);

fn approval(command: &str) -> Value {
    json!({"kind": "approval", "text": command})
}

/// The code in an `approval` notice.
pub fn code_in(notice: &Value) -> String {
    text(&notice["text"]).rsplit("/deny ").next().unwrap().split('`').next().unwrap().to_owned()
}

impl Stage {
    async fn ask(&self, run: &Value, key: &str, question: &Value) -> Answer {
        self.hub.agent(run).put(&format!("/v1/run/questions/{key}"), question.clone()).await
    }

    /// Asks to run `make KEY`, and returns the code that the thread is shown.
    async fn request(&self, run: &Value, key: &str) -> String {
        assert_eq!(self.status(run, key).await, json!({"state": "open"}));
        let shows_it = |notice: &Value| text(&notice["text"]).contains(&format!("\nmake {key}\n"));
        let pattern = json!({"notice": "approval", "run": run["run"]});
        let find = async || self.tracker.callbacks(pattern.clone()).into_iter().find(shows_it);
        code_in(&eventually("the request", find).await)
    }

    async fn status(&self, run: &Value, key: &str) -> Value {
        self.ask(run, key, &approval(&format!("make {key}"))).await.expect(200)
    }
}

async fn only_an_approver_answers_and_only_once(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage
        .tracker
        .change(json!({"users": {"robot": "write", "reader": "read"}, "agents": ["claude", "codex"]}))
        .await;
    let run = stage.start_run("t").await;
    let (deploy, clean) = (stage.request(&run, "deploy").await, stage.request(&run, "clean").await);
    assert_eq!(stage.hub.run(&run["run"]).await["state"], "waiting");

    let approve = format!("@claude /approve {deploy}");
    for (author, thread, words, reason) in [
        (json!({"id": "eve"}), "t", &*approve, "not_allowed"),
        (json!({"id": "u7", "role": "member"}), "t", &approve, "not_approver"),
        (json!({"id": "robot", "role": "admin", "bot": true}), "t", &approve, "not_approver"),
        (json!({"id": "reader", "role": "admin"}), "t", &approve, "not_approver"),
        (admin(), "elsewhere", &approve, "no_question"),
        (admin(), "t", &format!("@codex /approve {deploy}"), "no_question"),
        (admin(), "t", "@claude /approve", "no_question"),
    ] {
        assert_has(
            &stage.say(author, thread, words).await,
            json!([{"outcome": "refused", "reason": reason}]),
        );
    }
    assert_eq!(stage.say(admin(), "t", &format!("> {approve}\n\nShould we?")).await, json!([]));
    assert_eq!(stage.status(&run, "deploy").await["state"], "open");

    let typed = format!("Fine by me.\n\n@Claude /approve `{}`", deploy.to_lowercase());
    assert_has(&stage.say(admin(), "t", &typed).await, json!([{"outcome": "command", "run": run["run"]}]));
    assert_has(
        &stage.say(admin(), "t", &format!("@claude /deny {deploy}")).await,
        json!([{"reason": "no_question"}]),
    );
    assert_has(
        &stage.status(&run, "deploy").await,
        json!({"state": "approved", "by": {"id": "u1"}, "messages": null}),
    );
    assert_eq!(stage.hub.run(&run["run"]).await["state"], "waiting");

    // The platform's own list replaces the default one.
    stage.tracker.change(json!({"approvers": {"users": [7]}})).await;
    let deny = format!("@claude /deny {clean} keep the cache");
    assert_has(&stage.say(admin(), "t", &deny).await, json!([{"reason": "not_approver"}]));
    stage.say(json!({"id": "7", "role": "member"}), "t", &deny).await;
    assert_has(&stage.status(&run, "clean").await, json!({"state": "denied", "messages": [{"text": deny}]}));
    assert_eq!(stage.hub.run(&run["run"]).await["state"], "running");

    stage.link.complete(&run, "Deployed.").await;
    stage.link.assert_no_offer().await;
    stage.hub.drained().await;
    // Everyone but the stranger was answered.
    assert_eq!(stage.tracker.callbacks(json!({"notice": "command"})).len(), 10);
    stage
        .hub
        .ledger_entry(json!({"kind": "question.approved", "run": run["run"], "author": {"id": "u1"}}))
        .await;
}

async fn an_answer_from_inside_the_callback_counts(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let sender = stage.tracker.sender().clone();
    stage.tracker.answer_with(move |callback| {
        let sender = sender.clone();
        async move {
            if callback["notice"] == "approval" {
                // The notice comes back as a comment, by an admin, and approves nothing.
                let echo = sender.send(&comment_by(admin(), "t", text(&callback["text"]))).await.expect(202);
                let verdict = if echo["wakes"] == json!([]) { "deny" } else { "approve" };
                let words = format!("@claude /{verdict} {}", code_in(&callback));
                sender.send(&comment_by(admin(), "t", &words)).await.expect(202);
            }
        }
    });
    let run = stage.start_run("t").await;
    stage.status(&run, "deploy").await;
    let settled = async || Some(stage.status(&run, "deploy").await).filter(|it| it["state"] != "open");
    assert_eq!(eventually("the verdict", settled).await["state"], "denied");
}

async fn an_approval_survives_the_hub_but_not_its_attempt(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let first = stage.start_run("t").await;
    let (deploy, clean) = (stage.request(&first, "deploy").await, stage.request(&first, "clean").await);
    stage.hub.crash_and_restart().await;
    stage.link = stage.laptop.connect_holding(&[&first]).await;
    stage.link.assert_no_offer().await;
    stage.say(admin(), "t", &format!("@claude /approve {deploy}")).await;
    assert_eq!(stage.status(&first, "deploy").await["state"], "approved");

    // The daemon comes back without the run. Nothing that the first attempt asked counts for the second.
    stage.link = stage.laptop.connect().await;
    let second = stage.link.next_run().await;
    assert_eq!(stage.hub.run(&second["run"]).await["state"], "running");
    stage.ask(&first, "clean", &approval("make clean")).await.problem(401, "unauthorized");
    assert_has(
        &stage.say(admin(), "t", &format!("@claude /approve {clean}")).await,
        json!([{"reason": "no_question"}]),
    );
    assert_eq!(stage.status(&second, "deploy").await["state"], "open");
    stage.hub.ledger_entry(json!({"kind": "question.withdrawn"})).await;

    stage.hub.owner().trigger(&format!("/v1/runs/{}/cancel", text(&second["run"]))).await.expect(200);
    stage.link.frame(json!({"type": "cancel", "attempt": 2})).await;
}

async fn silence_denies(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    let brief = with(approval("make deploy"), json!({"timeout_secs": 1}));
    stage.ask(&run, "deploy", &brief).await.expect(200);
    stage.hub.ledger_entry(json!({"kind": "question.expired"})).await;
    assert_eq!(stage.hub.run(&run["run"]).await["state"], "running");
    let code = code_in(&stage.tracker.callback(json!({"notice": "approval"})).await);
    assert_has(
        &stage.say(admin(), "t", &format!("@claude /approve {code}")).await,
        json!([{"reason": "no_question"}]),
    );
    assert_eq!(stage.status(&run, "deploy").await, json!({"state": "expired"}));
}

async fn the_next_mention_answers_a_question(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.show_activities().await;
    let run = stage.start_run("t").await;
    let earlier = stage.tracker.wake(&comment("t", "@claude and the tax")).await;
    let question = json!({"kind": "question", "text": "Which currency?"});
    stage.ask(&run, "q", &question).await.expect(200);
    stage.tracker.callback(json!({"notice": "question"})).await;
    stage
        .tracker
        .callback(json!({"type": "activity", "kind": "elicitation", "text": "Which currency?"}))
        .await;
    stage.say(json!({"id": "eve"}), "t", "@claude gold").await;
    assert_eq!(stage.ask(&run, "q", &question).await.expect(200), json!({"state": "open"}));

    let answer = comment("t", "@claude euros");
    stage.tracker.notify(&answer).await;
    for _ in 0..2 {
        let status = stage.ask(&run, "q", &question).await.expect(200);
        let messages = json!([{"text": "@claude and the tax"}, {"text": "@claude euros"}]);
        assert_has(&status, json!({"state": "answered", "messages": messages}));
    }
    assert_has(
        &stage.hub.run(&earlier).await,
        json!({"state": "completed", "reason": "answered_a_question"}),
    );
    // A later attempt would get the answer too.
    assert_eq!(stage.hub.agent(&run).get("/v1/run").await.expect(200)["messages"][2]["id"], answer["id"]);

    // An answer that the run never collects is not lost.
    stage.ask(&run, "another", &question).await.expect(200);
    let late = stage.tracker.wake(&comment("t", "@claude no, francs")).await;
    stage.link.complete(&run, "Done, in euros.").await;
    assert_has(
        &stage.link.next_run().await,
        json!({"run": late, "messages": [{"text": "@claude no, francs"}]}),
    );
    stage.tracker.callback(json!({"text": "Done, in euros.", "in_reply_to": answer["id"]})).await;
}

#[tokio::test]
async fn a_request_is_shown_as_it_is_and_a_bad_one_is_refused() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    let run = stage.start_run("t").await;
    stage.ask(&run, "k", &approval("ls 退款\n````\n@everyone \u{202e}\u{1b}[2K\r\u{200b}")).await.expect(200);
    let notice = stage.tracker.callback(json!({"notice": "approval"})).await;
    let block = "\n`````\nls 退款\n````\n@everyone \\u{202e}\\u{1b}[2K\\r\\u{200b}\n`````\n";
    assert!(text(&notice["text"]).contains(block), "{notice}");

    stage.ask(&run, "x", &approval(" ")).await.invalid("text");
    stage.ask(&run, "x", &approval(&"a".repeat(8193))).await.problem(413, "too_large");
    stage.ask(&run, "x", &with(approval("ls"), json!({"timeout_secs": 0}))).await.invalid("timeout_secs");
    for number in 1..16 {
        stage.status(&run, &number.to_string()).await;
    }
    stage.ask(&run, "x", &approval("ls")).await.problem(409, "conflict");
    stage.tracker.change(json!({"actions": ["status"]})).await;
    stage.ask(&run, "x", &approval("ls")).await.problem(403, "forbidden");
}

#[tokio::test]
async fn a_direct_message_or_a_listed_mention_can_carry_a_verdict() {
    let mut stage = Stage::new(Backend::Sqlite).await;
    let run = stage.start_run("t").await;
    for (key, opening, how) in
        [("direct", "", json!({"direct": "claude"})), ("listed", "<@U123> ", json!({"mentions": ["claude"]}))]
    {
        let words = format!("{opening}/approve {}", stage.request(&run, key).await);
        let accepted = stage.tracker.notify(&with(comment_by(admin(), "t", &words), how)).await;
        assert_has(&accepted["wakes"], json!([{"outcome": "command"}]));
        assert_eq!(stage.status(&run, key).await["state"], "approved");
    }
}
