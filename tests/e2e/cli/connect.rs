//! Pairing a machine: `daemon pair` on one side and `connect` on the other.

use std::fs::read_to_string;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::shell::{Shell, assert_says, mode};
use super::up_session::{command_in, repository, user};
use crate::harness::{Backend, Hub, Port, Process, assert_has, mention, run};

pub const CONFIG: &str = ".config/agenthub/daemon.toml";

/// The line that `daemon pair` prints, less `agenthub`.
pub async fn invitation(hub: &Hub, arguments: &str) -> String {
    let printed = Shell::owning(hub).run(&format!("daemon pair {arguments}")).await.success();
    assert_eq!(printed.lines().count(), 1, "{printed}");
    printed.trim().strip_prefix("agenthub ").unwrap().to_owned()
}

/// Pairs `shell` as the daemon `laptop`, whose `claude` is a shell script that works in `shop`.
pub async fn connect_script(shell: &Shell, hub: &Hub, name: &str, script: &str) {
    shell.install(name, script);
    let line = invitation(hub, "laptop --agent claude").await;
    shell.run(&format!("{line} --workspace shop --command bin/{name}")).await.success();
}

#[tokio::test]
async fn a_new_user_pairs_and_gets_an_answer() {
    let hub = Hub::start(Backend::Sqlite).await;
    let platform = hub.platform("tracker", json!({})).await;
    let shell = Shell::new();
    assert_says(&shell.run("daemon").await.failure(), &["daemon.toml", "agenthub daemon pair"]);
    assert_says(&Shell::owning(&hub).run("daemon pair laptop").await.failure(), &["--agent claude"]);
    repository(&shell, "shop").await;
    connect_script(&shell, &hub, "agent", "cat src/refund.txt").await;
    assert_eq!(mode(shell.home().join(CONFIG)), 0o600);

    let mut daemon = Process::spawn(&mut shell.command("daemon"));
    platform.wake(&mention("t")).await;
    assert_eq!(platform.callback(json!({"type": "reply", "notice": null})).await["text"], "10");
    daemon.terminate().await.success();
}

#[tokio::test]
async fn no_mistake_spends_the_code_and_it_works_once() {
    let hub = Hub::start(Backend::Sqlite).await;
    let line = invitation(&hub, "laptop --agent claude,codex,gemini,reviewer").await;
    let shell = user().await;
    let inside = repository(&shell, "my shop").await.join("src");
    let refused = async |line: &str, cause: &str| {
        assert_says(&run(&mut command_in(&shell, &inside, line)).await.failure(), &[cause]);
    };
    assert_says(&shell.run(&line).await.failure(), &["--workspace"]);
    refused(&line, "no agent CLI").await;
    for cli in ["claude", "gemini"] {
        shell.install(cli, "exit 1");
    }
    refused(&format!("{line} --workspace nowhere"), "no folder").await;
    refused(&format!("{line} --agent codex"), "Codex is not on PATH").await;
    refused(&format!("{line} --command ./missing"), "not found").await;
    refused(&format!("{line} --config refund.txt/daemon.toml"), "refund.txt").await;
    refused(&format!("{line}x"), "does not take this code").await;
    let overridden = run(command_in(&shell, &inside, &line).env("AGENTHUB__DAEMON__TOKEN", "ahd_x")).await;
    assert_says(&overridden.failure(), &["Unset it"]);
    let closed = Port::reserve();
    refused(&line.replace(hub.url(), &format!("http://{}", closed.address())), "cannot reach").await;
    assert!(!shell.home().join(CONFIG).exists());
    for (text, cause) in [("token = 'ahd_secret", "line 1"), ("slot = 2", "unknown key `slot`")] {
        shell.write(CONFIG, text);
        refused(&line, cause).await;
    }

    shell.write(CONFIG, "\u{feff}# Two at most.\r\nslots = 2\r\n");
    let paired = run(&mut command_in(&shell, &inside, &line)).await;
    assert_says(&paired.stderr, &["@codex, which was not added: Codex is not on PATH"]);
    assert_says(&paired.success(), &["@claude", "@gemini", "@reviewer", "my shop"]);
    let config = read_to_string(shell.home().join(CONFIG)).unwrap();
    assert_says(&config, &["# Two at most.", "slots = 2", "preset = \"gemini\"", "my shop\""]);
    assert!(!config.contains("codex"), "{config}");
    refused(&line, "does not take this code").await;
}

#[tokio::test]
async fn pairing_again_renews_the_token_and_another_instance_gets_only_what_was_asked() {
    let (first, second) = tokio::join!(Hub::start(Backend::Sqlite), Hub::start(Backend::Sqlite));
    let shell = user().await;
    shell.install("claude", "exit 1");
    let blog = repository(&shell, "blog").await;
    let original = format!(
        "# Mine.\nurl = \"{}/\"\ntoken = \"ahd_old\" # keep secret\n\n\
         [agents.Claude] # the main one\ndriver = 'claude'\nworkspace = '~/shop'\ntimeout_secs = 7\n",
        first.url()
    );
    let real = shell.write("dotfiles/daemon.toml", &original);
    std::fs::create_dir_all(shell.home().join(".config/agenthub")).unwrap();
    symlink(&real, shell.home().join(CONFIG)).unwrap();

    let line = invitation(&first, "laptop --agent claude,extra").await;
    run(&mut command_in(&shell, &blog, &line)).await.success();
    let renewed = read_to_string(&real).unwrap();
    let token = renewed.split('"').find(|word| word.starts_with("ahd_")).unwrap();
    assert_ne!(token, "ahd_old");
    assert_eq!(renewed, original.replace("ahd_old", token).replace("/\"", "\""));
    assert_eq!(mode(&real), 0o600);

    let line = invitation(&second, "laptop --agent claude,other").await;
    assert_says(&shell.run(&line).await.failure(), &["--workspace"]);
    let mut connect = command_in(&shell, &blog, &format!("{line} --agent claude --max-access read"));
    let printed = run(&mut connect).await.success();
    assert_says(&printed, &["instance `hub`", "@claude", "read", "blog"]);
    let config = read_to_string(&real).unwrap();
    let added = config.strip_prefix(&renewed).unwrap();
    assert_says(added, &["[instances.hub]", "[instances.hub.agents.claude]"]);
    assert!(!added.contains("shop") && !added.contains("other"), "{added}");

    let again = shell.json(&invitation(&second, "laptop").await).await;
    assert_has(&again, json!({"instance": "hub", "agents": ["claude"]}));
    assert_eq!(read_to_string(&real).unwrap().lines().count(), config.lines().count());
}
