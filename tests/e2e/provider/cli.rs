//! `agenthub provider`.

use serde_json::json;

use crate::cli::shell::{Shell, assert_says};
use crate::harness::{Client, Cluster, Instance, assert_has, mention, text};

fn shell(url: &str, token: &str) -> Shell {
    Shell::new().with("AGENTHUB_URL", url).with("AGENTHUB_PROVIDER_TOKEN", token)
}

#[tokio::test]
async fn a_provider_sells_meters_and_ends_an_instance() {
    let cluster = Cluster::start().await;
    let sh = shell(cluster.url(), &cluster.provider_token());
    sh.run("provider plan set gold --daemons 2 --agents 3 --platforms 4").await.success();
    let changed = sh.json("provider plan set gold --daemons 5 --agents unlimited").await;
    assert_has(&changed, json!({"name": "gold", "daemons": 5, "agents": null, "platforms": 4}));
    assert_says(&sh.run("provider plan list").await.success(), &["RETENTION-DAYS", "gold", "unlimited"]);

    let created = sh.json("provider create alice --plan gold").await;
    assert_has(&sh.json("provider create alice").await, json!({"plan": "gold", "owner_token": null}));
    let reset = sh.run("provider reset-owner-token alice").await.success();
    let token = reset.split_whitespace().find(|word| word.starts_with("aho_")).unwrap();
    let alice = Instance::new(Client::new(text(&created["url"]), []), token);
    alice.platform("tracker", json!({})).await.wake(&mention("t")).await;

    let period = super::around_today().replace("from=", "--from ").replace("&to=", " --to ");
    let usage = sh.json(&format!("provider usage --instance alice {period}")).await;
    assert_has(&usage, json!({"items": [{"instance": "alice", "events": 1, "runs": 1}]}));
    assert_eq!(
        sh.run(&format!("provider usage --csv {period}")).await.success(),
        format!(
            "day,instance,events,runs,deliveries,daemon_seconds\n{},alice,1,1,0,0\n",
            text(&usage["items"][0]["day"])
        )
    );

    assert_says(&sh.run("provider plan remove gold").await.failure(), &["in use", "alice"]);
    assert_has(&sh.json("provider change-plan alice standard").await, json!({"plan": "standard"}));
    sh.run("provider plan remove gold").await.success();
    for (verb, state) in [("suspend", "suspended"), ("resume", "active"), ("delete", "deleted")] {
        assert_has(&sh.json(&format!("provider {verb} alice")).await, json!({"state": state}));
    }
    assert_says(&sh.run("provider show alice").await.success(), &["deleted", "erase-at"]);
    assert_says(&sh.run("provider list").await.success(), &["NAME", alice.url()]);
    assert_has(&sh.json("provider list --state active").await, json!({"items": []}));
    assert_has(
        &sh.json("provider audit --limit 1").await,
        json!({"items": [{"action": "instance.deleted"}]}),
    );

    assert_says(
        &sh.run("provider show bob").await.failure(),
        &["no instance `bob`", "agenthub provider list"],
    );
    for (sh, advice) in [
        (Shell::new(), "AGENTHUB_PROVIDER_TOKEN"),
        (shell(cluster.url(), token), "not a provider token"),
        (shell(cluster.url(), "ahp_wrong"), "refused the provider token"),
        (shell(alice.url(), &cluster.provider_token()), "root of a cluster"),
    ] {
        assert_says(&sh.run("provider list").await.failure(), &[advice]);
    }
}
