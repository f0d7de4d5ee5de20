//! What a released version stored opens whole. `docs/testing.md` says how to add a folder to `tests/fixtures`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::backup::{export, opened, owning, sealed};
use super::{Furnished, assert_ledger_intact, seen};
use crate::harness::{Answer, Backend, Daemon, Hub, Instance, Sender, assert_has, mention, text};

/// The tests set the clock ahead, so that they do today what they will do once the files are old.
const A_YEAR: Duration = Duration::from_secs(365 * 86_400);

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap()
}

/// The fixtures' callback addresses are nobody's any more, so none may be called.
async fn hub_without_callbacks() -> Hub {
    Hub::builder(Backend::Sqlite).config("courier.allow", "[]").start().await
}

/// The platform's secret and the daemon's token still work, and the thread goes on in its session.
async fn assert_resumes(instance: &Instance, folder: &Path) {
    let credentials: Value = serde_json::from_str(&read(folder, "credentials.json")).unwrap();
    let tracker = Sender::new(instance.anonymous(), text(&credentials["secret"]));
    let body = mention("done").to_string();
    let headers = tracker.headers("msg_1", A_YEAR.as_secs() as i64, &body);
    Answer::to(tracker.request(headers, &body)).await.expect(202);
    let mut link = Daemon::new(instance.url(), text(&credentials["daemon"]), &["claude"]).connect().await;
    let run = link.frame(json!({"type": "run", "thread": "done"})).await;
    assert_has(&run, json!({"session": {"resume": "kept"}}));
}

#[tokio::test]
async fn every_export_format_opens_whole() {
    for format in 1..=agenthub_protocol::transfer::FORMAT {
        let (folder, mut hub) = (fixture(&format!("export-{format}")), hub_without_callbacks().await);
        hub.restart_later(A_YEAR).await;
        let shell = owning(&hub);
        shell.write("backup.age", sealed(&read(&folder, "export.jsonl")));
        shell.run("import backup.age --ignore-callbacks").await.success();

        assert_has(
            &seen(&hub).await.into(),
            json!([
                {"retain_text_days": 30}, {"rules": [{"name": "news"}]}, [{"name": "tracker"}], [{"name": "claude"}],
                [{}, {}, {}, {}], [{}, {}], [{"name": "leap", "text": "Hi."}], [{"rule": "news"}],
            ]),
        );
        assert_ledger_intact(&hub).await;
        shell.run("resume").await.success();
        assert_resumes(&hub, &folder).await;
    }
}

#[tokio::test]
async fn a_database_at_every_migration_opens_whole() {
    let migrations = hub_without_callbacks().await.sql("SELECT max(version) FROM _sqlx_migrations").await;
    for migration in 1..=migrations.parse().unwrap() {
        let (folder, mut hub) = (fixture(&format!("database-{migration}")), hub_without_callbacks().await);
        hub.stop().await.success();
        fs::remove_dir_all(hub.data_dir()).unwrap();
        fs::create_dir(hub.data_dir()).unwrap();
        fs::copy(folder.join("master-key"), hub.data_dir().join("master-key")).unwrap();
        hub.sql(&format!(".read '{}'", folder.join("hub.sql").display())).await;
        let runs = hub.sql("SELECT id FROM runs").await;
        hub.restart_later(A_YEAR).await;

        let instance = Instance::new(hub.anonymous().clone(), &read(&folder, "owner-token"));
        let seen = seen(&instance).await;
        assert_has(
            &seen[..4].into(),
            json!([{"retain_text_days": 30}, {"rules": [{"name": "news"}]}, [{"name": "tracker"}], [{"name": "claude"}]]),
        );
        assert_has(&seen[6], json!([{"name": "leap", "text": "Hi."}]));
        assert_eq!(runs.lines().count(), 3);
        for run in runs.lines() {
            assert_has(&instance.run(&run.into()).await, json!({"agent": "claude"}));
        }
        assert_ledger_intact(&instance).await;
        assert_resumes(&instance, &folder).await;
    }
}

#[tokio::test]
async fn new_fixtures_can_be_made() {
    let Furnished { mut stage, .. } = Furnished::on(Hub::start(Backend::Sqlite).await).await;
    let pages = opened(&export(&stage.hub).await);
    stage.hub.kill();
    let dump = stage.hub.sql(".dump").await;
    assert!(pages.contains("Undelivered.") && dump.contains("INSERT INTO deliveries"));

    let Some(folder) = std::env::var_os("AGENTHUB_KEEP_FIXTURES") else { return };
    let credentials = json!({"secret": stage.tracker.sender().secret, "daemon": stage.laptop.token});
    for (name, content) in [
        ("credentials.json", credentials.to_string()),
        ("export.jsonl", pages),
        ("hub.sql", dump),
        ("master-key", read(&stage.hub.data_dir(), "master-key")),
        ("owner-token", stage.hub.owner_token().to_owned()),
    ] {
        fs::write(Path::new(&folder).join(name), content).unwrap();
    }
}
