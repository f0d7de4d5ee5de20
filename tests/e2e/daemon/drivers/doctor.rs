//! What the CLIs say about themselves.

use serde_json::Value;

use crate::daemon::agents::Cli;
use crate::daemon::laptop::Laptop;
use crate::daemon::model::Step;
use crate::harness::{agenthub, mention, run, text};

/// The detail about the program, and the verdict on the login.
async fn examine(laptop: &Laptop) -> (String, String) {
    drop(laptop.command());
    let mut doctor = agenthub(&laptop.path(""));
    let report =
        run(doctor.args(["doctor", "--json", "--config=daemon.toml"]).envs(laptop.env.clone())).await;
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    let check =
        |name: &str| report["checks"].as_array().unwrap().iter().find(|it| it["check"] == name).unwrap();
    (text(&check("program")["detail"]).to_owned(), text(&check("login")["verdict"]).to_owned())
}

#[tokio::test]
async fn codex_without_a_login_uses_the_daemons_key() {
    let (mut laptop, model) = Cli::Codex.laptop("").await;
    std::fs::write(laptop.path(".codex/config.toml"), "analytics.enabled = false").unwrap();
    let (program, login) = examine(&laptop).await;
    assert!(program.contains(", 0.") && login == "ok", "{program} {login}");
    laptop.start().await;
    model.will([Step::Say("Hello.")]);
    assert_eq!(laptop.ask(&mention("t"), "completed").await["text"], "Hello.");

    laptop.env.retain(|(name, _)| *name != "OPENAI_API_KEY");
    assert_eq!(examine(&laptop).await.1, "failed");
}

#[tokio::test]
async fn gemini_cli_tells_whether_it_has_a_key() {
    let (mut laptop, _model) = Cli::Gemini.laptop("").await;
    let (program, login) = examine(&laptop).await;
    assert!(program.contains(", 0.") && login == "ok", "{program} {login}");
    laptop.env.retain(|(name, _)| *name != "GEMINI_API_KEY");
    assert_eq!(examine(&laptop).await.1, "failed");
}
