//! `agenthub doctor`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use super::connect::{CONFIG, connect_script};
use super::shell::{Shell, assert_says};
use super::up_session::repository;
use crate::harness::{Backend, FAKETIME, Hub, Port, Process, mention, required_env, run, text};

struct Report(Value);

impl Report {
    async fn of(doctor: &mut Command) -> Self {
        let finished = run(doctor.arg("--json")).await;
        let report: Value = serde_json::from_str(&finished.stdout).unwrap();
        assert_eq!(report["ok"], finished.status.success(), "{report:#}");
        Self(report)
    }

    #[track_caller]
    fn assert(&self, check: &str, verdict: &str, phrase: &str) {
        let found = self.0["checks"].as_array().unwrap().iter().find(|it| it["check"] == check).unwrap();
        assert!(found["verdict"] == verdict && text(&found["detail"]).contains(phrase), "{found}");
        assert!(verdict != "failed" || self.0["ok"] == false);
    }
}

#[tokio::test]
async fn it_leaves_a_running_daemon_alone_and_names_each_fault() {
    let mut hub = Hub::start(Backend::Sqlite).await;
    let platform = hub.platform("tracker", json!({})).await;
    let shell = Shell::new();
    let doctor = || shell.command("doctor");
    Report::of(&mut doctor()).await.assert("config", "failed", "agenthub daemon pair");
    repository(&shell, "shop").await;
    connect_script(&shell, &hub, "agent", "echo Here.").await;
    let mut daemon = Process::spawn(&mut shell.command("daemon"));
    daemon.line_with("connected to the hub").await;

    assert!(shell.run("doctor").await.success().starts_with("A public platform needs an API key"));
    let report = Report::of(&mut doctor()).await;
    for check in ["config", "git", "link", "clock", "daemon", "program", "sandbox"] {
        report.assert(check, "ok", "");
    }
    platform.wake(&mention("t")).await;
    platform.callback(json!({"text": "Here."})).await;
    assert_eq!(daemon.terminate().await.stderr.matches("connected to the hub").count(), 1);

    Report::of(doctor().envs(FAKETIME).env("FAKETIME", "-1h")).await.assert("clock", "failed", "behind");
    std::fs::set_permissions(shell.home().join(CONFIG), Permissions::from_mode(0o644)).unwrap();
    shell.install("git", "echo git version 2.9.5");
    std::fs::remove_file(shell.home().join("bin/agent")).unwrap();
    hub.owner().delete("/v1/daemons/laptop").await.expect(204);
    let report = Report::of(doctor().env("PATH", shell.home().join("bin"))).await;
    report.assert("config", "failed", "chmod 600");
    report.assert("git", "failed", "Install git");
    report.assert("link", "failed", "agenthub daemon pair");
    report.assert("program", "failed", "not found");
    report.assert("daemon", "warning", "not running");
    hub.kill();
    Report::of(&mut doctor()).await.assert("link", "failed", "Check that the hub runs");
}

#[tokio::test]
async fn it_asks_claude_code_for_its_login_and_looks_for_an_api_key() {
    let (shell, closed) = (Shell::new(), Port::reserve());
    repository(&shell, "shop").await;
    let (nowhere, claude) =
        (format!("http://{}", closed.address()), required_env("AGENTHUB_TEST_AGENTS") + "/claude");
    let report = async |access: &str, key: &str| {
        shell.write(
            CONFIG,
            format!(
                "url = '{nowhere}'\ntoken = 'ahd_x'\n[env]\nANTHROPIC_BASE_URL = '{nowhere}'\n\
                 CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = '1'\n{key}\n[agents.claude]\ndriver = 'claude'\n\
                 command = ['{claude}']\nworkspace = '~/shop'\nmax_access = '{access}'\n"
            ),
        );
        Report::of(&mut shell.command("doctor")).await
    };
    let without = report("write", "").await;
    without.assert("program", "ok", "2.");
    without.assert("login", "failed", "log in");
    without.assert("api_key", "warning", "set ANTHROPIC_API_KEY");
    report("read", "").await.assert("api_key", "failed", "set ANTHROPIC_API_KEY");

    let with = report("write", "ANTHROPIC_API_KEY = 'sk-ant-api03-dummy'").await;
    with.assert("login", "ok", "");
    with.assert("api_key", "ok", "");
    assert_says(text(&with.0["note"]), &["API key"]);
    assert!(!with.0.to_string().contains("dummy"));
}

#[tokio::test]
async fn it_names_each_setting_that_points_at_nothing() {
    let (shell, closed) = (Shell::new(), Port::reserve());
    repository(&shell, "shop").await;
    shell.write("shop/.env", "");
    let report = async |settings: &str| {
        let agent = "[agents.bot]\ndriver = 'command'\ncommand = ['true']\nworkspace = '~/shop'";
        shell.write(
            CONFIG,
            format!("url = 'http://{}'\ntoken = 'ahd_x'\n{agent}\n{settings}", closed.address()),
        );
        Report::of(&mut shell.command("doctor")).await
    };
    for table in ["", "[agents.bot.workspaces.other]\npath = '~/shop'"] {
        let found =
            report(&format!("{table}\npush = 'orign'\nread_ref = 'mian'\ncopy = ['.env', '.evn']")).await;
        found.assert("push", "failed", "`orign`");
        found.assert("read_ref", "failed", "`mian`");
        found.assert("copy", "warning", "`.evn`");
    }
    let found = report("read_ref = 'HEAD~0'\nsandbox.read_paths = ['~/shop/.env', '~/nope']").await;
    found.assert("read_paths", "failed", "nope");
    assert!(!found.0.to_string().contains("read_ref"));
}
