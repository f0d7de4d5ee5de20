//! A run asks a person.

use serde_json::{Value, json};

use crate::pattern::Demand;
use crate::platform::{by, person};
use crate::scene::Scene;
use crate::stop::{Checked, failed};

super::requirements! {
    Q1 approval "Only an approver answers a request for approval, and only once",
    Q2 question "The next mention answers a question",
    Q3 expiry "A question expires",
}

async fn ask(scene: &Scene<'_>, run: &Value, question: &Value) -> Checked<Value> {
    scene.as_agent(run)?.put("/v1/run/questions/first", question.clone()).await?.status(200)
}

fn code_in(notice: &Value) -> Checked<String> {
    let after = notice.text("text")?.rsplit_once("/approve ").map(|(_, after)| after);
    let code = after.ok_or_else(|| failed("`/approve CODE` in the text", notice))?;
    Ok(code.chars().take_while(char::is_ascii_alphanumeric).collect())
}

async fn approval(scene: &Scene<'_>) -> Checked {
    scene.needs("questions")?;
    let mut stage = scene.stage().await?;
    let (run, question) = (stage.start_run().await?, json!({"kind": "approval", "text": "make deploy"}));
    ask(scene, &run, &question).await?.must_have(json!({"state": "open"}))?;
    scene.run(&run).await?.must_have(json!({"state": "waiting"}))?;
    let platform = &stage.platform;
    let code = code_in(&platform.callback(json!({"notice": "approval"})).await?.body)?;
    let verdict = |role, verb| by(person(role), scene.tell(&format!("/{verb} {code}")));

    platform.refuses(&verdict("member", "approve"), "not_approver").await?;
    ask(scene, &run, &question).await?.must_have(json!({"state": "open"}))?;
    platform.command(&verdict("admin", "approve")).await?;
    platform.refuses(&verdict("admin", "deny"), "no_question").await?;
    ask(scene, &run, &question).await?.must_have(json!({"state": "approved", "by": person("admin")}))?;
    scene.run(&run).await?.must_have(json!({"state": "running"}))?;
    platform.told_once("approval").await
}

async fn question(scene: &Scene<'_>) -> Checked {
    scene.needs("questions")?;
    let mut stage = scene.stage().await?;
    let (run, question) = (stage.start_run().await?, json!({"kind": "question", "text": "Which branch?"}));
    ask(scene, &run, &question).await?.must_have(json!({"state": "open"}))?;
    stage
        .platform
        .callback(json!({"notice": "question"}))
        .await?
        .body
        .must_mention("text", "Which branch?")?;
    let answer = scene.tell("main");
    let wake = stage.platform.wake(&answer).await?;
    let answered = json!({"state": "answered", "messages": [{"text": answer["text"]}]});
    ask(scene, &run, &question).await?.must_have(answered)?;
    scene.run(&wake).await?.must_have(json!({"state": "completed", "reason": "answered_a_question"}))
}

async fn expiry(scene: &Scene<'_>) -> Checked {
    scene.needs("questions")?;
    let run = scene.stage().await?.start_run().await?;
    let question = json!({"kind": "approval", "text": "make deploy", "timeout_secs": 1});
    scene.until(async || ask(scene, &run, &question).await?.must_have(json!({"state": "expired"}))).await
}
