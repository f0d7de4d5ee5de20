//! The owner's verbs against a real hub.

use serde_json::json;

use super::shell::{Shell, assert_says, mode};
use crate::harness::{
    Backend, Hub, Port, Process, Sender, assert_has, comment, isolated, mention, run, text, until,
};

async fn owned_hub() -> (Hub, Shell) {
    let hub = Hub::start(Backend::Sqlite).await;
    let shell = Shell::owning(&hub);
    (hub, shell)
}

#[tokio::test]
async fn a_platform_is_added_once_changed_by_field_rotated_and_removed() {
    let (hub, shell) = owned_hub().await;
    let port = Port::reserve();
    let callback = format!("http://{}/hook", port.address());
    let add = format!("platform add tracker --callback {callback} --visibility private --agent claude,lint");
    let added = shell.json(&format!("{add} --action reply,status --role Editor=write --user a=b=read")).await;
    let first = Sender::new(hub.anonymous(), text(&added["secret"]));
    first.send(&comment("t", "hello")).await.expect(202);
    assert_says(&shell.run(&add).await.failure(), &["already exists", "agenthub platform set tracker"]);

    shell.run("platform set tracker --role EDITOR=default --role guest=read --agent lint").await.success();
    let stored = hub.owner().get("/v1/platforms/tracker").await.expect(200);
    assert_has(
        &stored,
        json!({"callback": callback, "agents": ["lint"], "actions": ["reply", "status"], "users": {"a=b": "read"}}),
    );
    assert_eq!(stored["roles"], json!({"guest": "read"}));
    assert_eq!(shell.json("platform show tracker").await, stored);
    assert_says(&shell.run("platform list").await.success(), &["NAME", "tracker", "reply,status", &callback]);

    let rotated = shell.json("platform rotate tracker --overlap 0").await;
    Sender::new(hub.anonymous(), text(&rotated["secret"])).send(&comment("t", "hello")).await.expect(202);
    first.send(&comment("t", "hello")).await.expect(401);

    shell.run("platform remove tracker").await.success();
    for verb in ["show tracker", "set tracker --visibility public", "remove tracker"] {
        assert_says(&shell.run(&format!("platform {verb}")).await.failure(), &["agenthub platform list"]);
    }
}

#[tokio::test]
async fn agents_and_settings_change_only_what_was_given() {
    let (_hub, shell) = owned_hub().await;
    shell.run("agent add lint").await.success();
    shell.run("agent add Claude --scope channel --handoff-from lint").await.success();
    assert_says(&shell.run("agent add claude").await.failure(), &["already exists"]);
    assert_has(
        &shell.json("agent set claude --max-access read").await,
        json!({"scope": "channel", "handoff_from": ["lint"], "max_access": "read"}),
    );
    assert_has(
        &shell.json("agent set claude --handoff-from").await,
        json!({"handoff_from": [], "max_access": "read"}),
    );
    shell.run("agent remove lint").await.success();
    assert_has(&shell.json("agent list").await, json!({"items": [{"name": "claude"}]}));

    shell.run("settings set --hop-limit 5").await.success();
    assert_says(&shell.run("settings set --run-expiry 36h").await.success(), &["36h"]);
    assert_has(&shell.json("settings").await, json!({"hop_limit": 5, "run_expiry_secs": 129_600}));
}

#[tokio::test]
async fn daemon_add_makes_a_config_that_the_daemon_runs_with() {
    let (hub, shell) = owned_hub().await;
    let workspace = "my \"shop\"";
    run(isolated("git", shell.home()).args(["init", workspace])).await.success();
    let printed =
        run(shell.command("daemon add laptop --agent gpt-5.5 --workspace").arg(workspace)).await.success();
    // The only change that its comment suggests, so that no agent CLI is needed.
    shell.write(
        "daemon.toml",
        printed.replace("driver = \"claude\"", "driver = 'command'\ncommand = ['cat']"),
    );
    let mut daemon = Process::spawn(&mut shell.command("daemon --config daemon.toml"));
    hub.daemon_online("laptop", true).await;
    assert_says(&shell.run("daemon list").await.success(), &["laptop", "online", "gpt-5.5"]);
    daemon.terminate().await.success();

    assert_says(&shell.run("daemon add laptop --agent lint").await.failure(), &["already exists"]);
    assert_has(
        &shell.json("daemon set laptop --agent lint").await,
        json!({"agents": ["lint"], "token": null}),
    );
    assert_says(&shell.run("daemon rotate laptop").await.success(), &["ahd_"]);
    shell.run("daemon remove laptop").await.success();

    for unusable in ["daemon.toml", "missing/desk.toml"] {
        assert_says(
            &shell.run(&format!("daemon add desk --agent lint -o {unusable}")).await.failure(),
            &[unusable],
        );
    }
    assert_has(&shell.json("daemon list").await, json!({"items": []}));
    shell.run("daemon add desk --agent lint -o desk.toml").await.success();
    assert_eq!(mode(shell.home().join("desk.toml")), 0o600);
}

#[tokio::test]
async fn runs_are_filtered_cancelled_retried_and_explained_by_the_ledger() {
    let (hub, shell) = owned_hub().await;
    let platform = hub.platform("tracker", json!({})).await;
    let (first, second) = (platform.wake(&mention("a")).await, platform.wake(&mention("b")).await);
    assert_has(&shell.json("runs").await, json!({"items": [{"id": second}, {"id": first}]}));
    assert_has(&shell.json("runs list --thread a").await, json!({"items": [{"id": first}]}));

    assert_says(&shell.run("runs --json list --thread b").await.success(), &[text(&second)]);
    assert_says(&shell.run("runs --thread a list").await.failure(), &["after `list`"]);

    let id = text(&first);
    assert_has(&shell.json(&format!("runs cancel {id}")).await, json!({"state": "cancelled"}));
    assert_has(&shell.json("runs --state cancelled").await, json!({"items": [{"id": first}]}));
    assert_says(&shell.run(&format!("runs show {id}")).await.success(), &["cancelled", "tracker"]);
    assert_has(&shell.json(&format!("runs retry {id}")).await, json!({"state": "queued"}));
    assert_says(&shell.run("runs show run_none").await.failure(), &["agenthub runs"]);

    hub.ledger_entry(json!({"kind": "run.retried"})).await;
    assert_says(
        &shell.run("ledger --thread a").await.success(),
        &["wake.queued", "run.retried", "tracker/a"],
    );
    let oldest = shell.json(&format!("ledger --run {id} --oldest-first --limit 1")).await;
    assert_has(&oldest, json!({"items": [{"kind": "wake.queued", "run": first}]}));
}

#[tokio::test]
async fn a_dead_letter_is_listed_then_resent_or_removed() {
    let (hub, shell) = owned_hub().await;
    let platform = hub.platform("tracker", json!({})).await;
    platform.answer_status(400);
    let mut link = hub.daemon("laptop", &["claude"]).await.connect().await;
    for thread in ["a", "b"] {
        platform.wake(&mention(thread)).await;
        let offer = link.next_run().await;
        link.complete(&offer, "Fixed.").await;
    }
    until("two dead letters", async || hub.owner().list("/v1/deliveries?state=dead").await.len() == 2).await;
    let dead = shell.json("deliveries list --dead").await;
    let [resent, erased] = [0, 1].map(|index| text(&dead["items"][index]["id"]));
    assert_says(&shell.run(&format!("deliveries show {resent}")).await.success(), &["dead", "400"]);

    platform.answer_status(204);
    shell.run(&format!("deliveries resend {resent}")).await.success();
    shell.run(&format!("deliveries remove {erased}")).await.success();
    hub.ledger_entry(json!({"kind": "delivery.delivered", "delivery": resent})).await;
    assert_has(&shell.json("deliveries").await, json!({"items": []}));
}

#[tokio::test]
async fn a_long_list_is_paged() {
    let (hub, shell) = owned_hub().await;
    let names: Vec<_> = (0..1100).map(|number| format!("a{number:04}")).collect();
    for (index, some) in names.chunks(50).enumerate() {
        hub.owner().put(&format!("/v1/daemons/d{index}"), json!({"agents": some})).await.expect(201);
    }
    let first = shell.json("agent list --limit 2").await;
    assert_has(&first, json!({"items": [{"name": "a0000"}, {"name": "a0001"}]}));
    let rest = shell.json(&format!("agent list --all --cursor {}", text(&first["next"]))).await;
    let listed: Vec<_> = rest["items"].as_array().unwrap().iter().map(|agent| text(&agent["name"])).collect();
    assert_eq!(listed, names[2..]);

    let table = shell.run("agent list").await;
    assert_says(&table.stderr, &["--all"]);
    assert_eq!(table.success().lines().count(), 51);
}

#[tokio::test]
async fn a_platforms_text_cannot_steer_the_terminal() {
    let (hub, shell) = owned_hub().await;
    let thread = "t\u{1b}]0;title\u{7}\u{9b}2J\r\nforged";
    let id = hub.platform("tracker", json!({})).await.wake(&mention(thread)).await;
    hub.ledger_entry(json!({"run": id})).await;
    for line in ["runs", "runs --json", &format!("runs show {}", text(&id)), "ledger"] {
        let printed = shell.run(line).await.success();
        assert_says(&printed, &[r"t\u001b]0;title"]);
        assert!(
            !printed.contains(['\u{1b}', '\u{7}', '\u{9b}', '\r']) && !printed.contains("\nforged"),
            "{printed:?}"
        );
    }
    assert_has(&shell.json("runs").await, json!({"items": [{"thread": thread}]}));
}
