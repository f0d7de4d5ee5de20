//! Which hub an owner's command reaches, and with which token.

use serde_json::json;

use super::shell::{Shell, assert_says, input, json_of, mode};
use crate::harness::{Backend, Hub, Process, assert_has, run, text};

const LOGIN_FILE: &str = ".config/agenthub/login.toml";

async fn logged_in(hub: &Hub) -> Shell {
    let shell = Shell::new();
    let pasted = input(format!("{}\r\n", hub.owner_token()));
    run(shell.command(&format!("login {}/", hub.url())).stdin(pasted)).await.success();
    shell
}

#[tokio::test]
async fn a_login_is_checked_saved_privately_and_forgotten() {
    let hub = Hub::start(Backend::Sqlite).await;
    let shell = Shell::new();
    let login = format!("login {} --token-file token", hub.url());
    for (token, cause) in [("aho_wrong", "refused the owner token"), ("ahd_daemon", "not an owner token")] {
        shell.write("token", token);
        assert_says(&shell.run(&login).await.failure(), &[cause]);
        assert!(!shell.home().join(LOGIN_FILE).exists());
    }
    shell.write("token", format!("\u{feff}{}\r\n", hub.owner_token()));
    shell.run(&login).await.success();
    assert_eq!(mode(shell.home().join(LOGIN_FILE)), 0o600);
    shell.run("settings").await.success();

    shell.run("logout").await.success();
    assert_says(&shell.run("settings").await.failure(), &["agenthub up", "agenthub login"]);
}

#[tokio::test]
async fn a_token_is_sent_only_to_its_own_hub() {
    let (mine, other) = tokio::join!(Hub::start(Backend::Sqlite), Hub::start(Backend::Sqlite));
    other.settings(json!({"hop_limit": 9})).await;
    let shell = logged_in(&mine).await;
    let with = |variables: &[(&str, &str)]| {
        let mut command = shell.command("settings");
        command.envs(variables.iter().copied());
        command
    };
    let (url, token) = (("AGENTHUB_URL", other.url()), ("AGENTHUB_TOKEN", other.owner_token()));

    assert_says(&run(&mut with(&[url])).await.failure(), &["no token is saved for", other.url()]);
    assert_says(&run(&mut with(&[token])).await.failure(), &["AGENTHUB_URL is not"]);
    assert_has(&json_of(&mut with(&[url, token])).await, json!({"hop_limit": 9}));
    assert_has(&json_of(&mut with(&[("AGENTHUB_URL", mine.url())])).await, json!({"hop_limit": 3}));
    assert_has(&json_of(with(&[]).arg("--data").arg(other.data_dir())).await, json!({"hop_limit": 9}));
}

#[tokio::test]
async fn a_stopped_hub_is_named_and_its_folder_is_not_trusted() {
    let mut hub = Hub::start(Backend::Sqlite).await;
    let shell = logged_in(&hub).await;
    hub.kill();
    assert_says(&shell.run("runs").await.failure(), &["cannot reach", hub.url(), LOGIN_FILE]);
    let error = run(shell.command("runs --data").arg(hub.data_dir())).await.failure();
    assert_says(&error, &["is running in", "agenthub serve --data"]);
}

#[tokio::test]
async fn inside_a_run_the_owners_saved_credentials_are_not_used() {
    let hub = Hub::start(Backend::Sqlite).await;
    let shell = logged_in(&hub).await.with("AGENTHUB_URL", hub.url()).with("AGENTHUB_RUN_TOKEN", "ahr_x");
    for line in ["settings", "logout", &format!("token rotate --data {}", hub.data_dir().display())] {
        assert_says(&shell.run(line).await.failure(), &["inside a run"]);
    }
}

#[tokio::test]
async fn a_token_that_is_replaced_from_elsewhere_still_opens_the_data_folder() {
    let (hub, shell) = (Hub::start(Backend::Sqlite).await, Shell::new());
    hub.owner().post("/v1/owner/rotate", serde_json::json!({"overlap_secs": 0})).await.expect(200);
    run(shell.command("settings --data").arg(hub.data_dir())).await.success();
}

#[tokio::test]
async fn rotating_the_token_keeps_the_local_hub_and_the_login_working() {
    let shell = Shell::new();
    let mut hub = Process::spawn(&mut shell.command("serve --listen 127.0.0.1:0 --json"));
    let started: serde_json::Value = serde_json::from_str(&hub.line_with("owner_token_file").await).unwrap();
    let (url, file) = (text(&started["url"]), text(&started["owner_token_file"]));
    let old = std::fs::read_to_string(file).unwrap();
    shell.run(&format!("login {url} --token-file {file}")).await.success();

    let new = shell.run("token rotate --overlap 0").await.success();
    assert_eq!(std::fs::read_to_string(file).unwrap(), new);
    assert_eq!(mode(file), 0o600);
    shell.run("settings").await.success();
    shell.run("logout").await.success();
    shell.run("settings").await.success();
    let refused = run(shell.command("settings").env("AGENTHUB_URL", url).env("AGENTHUB_TOKEN", old)).await;
    assert_says(&refused.failure(), &["refused the owner token", "AGENTHUB_TOKEN"]);
}
