//! One daemon for several instances, and what `daemon status` and `daemon logs` say about it.

use serde_json::{Value, json};

use super::connect::{CONFIG, connect_script, invitation};
use super::shell::{Shell, assert_says};
use super::up_session::repository;
use crate::harness::{Backend, Hub, Process, eventually, has, mention, text, until};

const WAIT_FOR_GO: &str = r#"touch "$HOME/working"
until [ -e "$HOME/go" ]; do [ -d "$HOME" ] || exit 1; sleep 0.02; done
rm "$HOME/working"; echo first"#;

/// Waits for `daemon status` to match `pattern`.
pub async fn status(shell: &Shell, pattern: Value) -> Value {
    eventually(&format!("the status {pattern}"), async || {
        let status = serde_json::from_str(&shell.run("daemon status --json").await.stdout).unwrap();
        Some(status).filter(|status| has(status, &pattern))
    })
    .await
}

pub fn link(state: &str) -> Value {
    json!({"link": {"state": state}})
}

#[tokio::test]
async fn instances_share_the_slots_and_nothing_else() {
    let (mut first, second) = tokio::join!(Hub::start(Backend::Sqlite), Hub::start(Backend::Sqlite));
    let (tracker, chat) =
        (first.platform("tracker", json!({})).await, second.platform("chat", json!({})).await);
    let shell = Shell::new();
    repository(&shell, "shop").await;
    shell.write(CONFIG, "slots = 1\n[env]\nGREETING = 'from the config'\nSHADOWED = 'from the config'\n");
    connect_script(&shell, &first, "one", WAIT_FOR_GO).await;
    let script = r#"[ ! -e "$HOME/working" ] && env >"$HOME/seen" && pwd >"$HOME/place" && echo second"#;
    connect_script(&shell, &second, "two", script).await;
    let read = |name: &str| std::fs::read_to_string(shell.home().join(name)).unwrap();
    let config = read(CONFIG);
    let tokens: Vec<_> = config.split('"').filter(|word| word.starts_with("ahd_")).collect();
    assert_eq!(shell.run("daemon status").await.status.code(), Some(3));

    let mut command = shell.command("daemon");
    command.env("ONE", format!("Bearer {}", tokens[0])).env("TWO", format!("Bearer {}", tokens[1]));
    let mut daemon = Process::spawn(command.env("SHADOWED", "from the shell"));
    daemon.line_with("connected to the hub").await;
    status(&shell, json!({"running": true, "instances": [link("connected"), link("connected")]})).await;
    let slow = tracker.wake(&mention("issue:7")).await;
    until("the first agent", async || shell.home().join("working").exists()).await;
    let quick = chat.wake(&mention("t")).await;
    status(&shell, json!({"instances": [{"runs": [{"run": slow}]}, {"runs": [{"run": quick}]}]})).await;
    assert_says(&shell.run("daemon status").await.success(), &[text(&slow), "@claude in tracker issue:7"]);

    // The first instance goes away, and its result waits while the second is served.
    first.kill();
    shell.write("go", "");
    assert_eq!(chat.callback(json!({"run": quick})).await["text"], "second");
    let waiting = json!({"link": {"state": "offline"}, "runs": [], "undelivered": [{"run": slow}]});
    status(&shell, json!({"instances": [waiting, {"runs": [], "undelivered": []}]})).await;
    assert_says(&read("seen"), &["GREETING=from the config", "SHADOWED=from the shell"]);
    assert!(!read("seen").contains("ahd_") && !read("seen").contains("MIMALLOC"));
    assert_says(&read("place"), &["/instances/hub/"]);

    // The second revokes its token, and the first is served after all.
    let mut follower = Process::spawn(&mut shell.command("daemon logs -f"));
    follower.line_with("connected to the hub").await;
    second.owner().delete("/v1/daemons/laptop").await.expect(204);
    assert_says(&follower.line_with("no longer serving").await, &["hub", "revoked"]);
    first.start_again().await;
    assert_eq!(tracker.callback(json!({"run": slow, "notice": null})).await["text"], "first");
    status(&shell, json!({"running": true, "instances": [link("connected"), link("refused")]})).await;

    first.owner().delete("/v1/daemons/laptop").await.expect(204);
    assert_eq!(daemon.finish().await.status.code(), Some(78));
    status(&shell, json!({"running": false, "instances": [link("refused"), link("refused")]})).await;
    let last = shell.run("daemon logs -n 1").await.success();
    assert!(last.lines().count() == 1 && last.contains("error: the hub refuses"), "{last}");
    shell.run("daemon --launchd").await.success();
}

#[tokio::test]
async fn a_read_only_instance_sees_its_own_workspace_and_nothing_of_the_first() {
    let (first, second) = tokio::join!(Hub::start(Backend::Sqlite), Hub::start(Backend::Sqlite));
    let chat = second.platform("chat", json!({})).await;
    let shell = Shell::new();
    repository(&shell, "shop").await;
    repository(&shell, "blog").await;
    connect_script(&shell, &first, "one", "true").await;
    let others = ["shop", CONFIG, ".local/state/agenthub/daemons/daemon.log"].map(|it| shell.home().join(it));
    let tests: String = others.iter().map(|path| format!("[ ! -e {path:?} ] && ")).collect();
    shell.install("two", &format!("{tests}cat src/refund.txt"));
    let line = invitation(&second, "laptop --agent claude").await;
    shell.run(&format!("{line} --workspace blog --command bin/two --max-access read")).await.success();

    let mut daemon = Process::spawn(&mut shell.command("daemon"));
    second.daemon_online("laptop", true).await;
    assert!(others.iter().all(|path| path.exists()));
    assert_eq!(chat.callback(json!({"run": chat.wake(&mention("t")).await})).await["text"], "10");
    daemon.terminate().await.success();
}

#[tokio::test]
async fn a_killed_daemon_is_not_reported_as_running() {
    let hub = Hub::start(Backend::Sqlite).await;
    let shell = Shell::new();
    repository(&shell, "shop").await;
    connect_script(&shell, &hub, "agent", "true").await;
    let mut daemon = Process::spawn(&mut shell.command("daemon"));
    daemon.line_with("connected to the hub").await;
    status(
        &shell,
        json!({"instances": [{"pid": daemon.pid().as_raw_pid(), "link": {"state": "connected"}}]}),
    )
    .await;
    daemon.kill();
    status(&shell, json!({"running": false, "instances": [link("stopped")]})).await;
}
