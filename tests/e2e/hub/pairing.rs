//! A one-time code gives a machine its daemon's token.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Answer, Backend, Daemon, Stage, assert_has, on_every_backend, text};

on_every_backend!(a_code_works_once_and_for_ten_minutes);

async fn new_code(stage: &Stage) -> Value {
    stage.hub.owner().trigger("/v1/daemons/laptop/pair").await.expect(200)["code"].clone()
}

async fn pair(stage: &Stage, code: &Value) -> Answer {
    stage.hub.anonymous().bearer(text(code)).trigger("/v1/pair").await
}

async fn a_code_works_once_and_for_ten_minutes(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let (replaced, code) = (new_code(&stage).await, new_code(&stage).await);
    pair(&stage, &replaced).await.problem(401, "unauthorized");
    stage.cycle("t", "A code that is not used yet changes nothing.").await;

    let typed = json!(text(&code).to_lowercase().replace('-', " "));
    let (first, second) = tokio::join!(pair(&stage, &typed), pair(&stage, &typed));
    let (won, lost) = if first.status == 200 { (first, second) } else { (second, first) };
    lost.problem(401, "unauthorized");
    let daemon = won.expect(200);
    assert_has(&daemon, json!({"name": "laptop", "agents": ["claude"]}));
    assert_eq!(stage.link.closed().await.code, 4003);
    Daemon::new(stage.hub.url(), text(&daemon["token"]), &["claude"]).connect().await;

    let leaked = new_code(&stage).await;
    stage.hub.owner().post("/v1/daemons/laptop/rotate", json!({})).await.expect(200);
    pair(&stage, &leaked).await.problem(401, "unauthorized");
    let old = new_code(&stage).await;
    stage.hub.restart_later(Duration::from_mins(11)).await;
    pair(&stage, &old).await.problem(401, "unauthorized");
}
