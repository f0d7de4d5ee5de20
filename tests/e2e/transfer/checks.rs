//! What stops a move before it has changed anything.

use serde_json::json;

use super::{assert_empty, between, migrate, seen, state_of};
use crate::cli::shell::{Shell, assert_says};
use crate::harness::{Backend, Cluster, Hub, Instance, Stage, assert_has, comment};
use crate::provider::limited;

#[tokio::test]
async fn a_dry_run_changes_nothing_and_tries_each_callback_on_the_targets_guard() {
    let guarded = Hub::builder(Backend::Sqlite).config("courier.allow", "[]").start();
    let (stage, open, guarded) =
        tokio::join!(Stage::new(Backend::Sqlite), Hub::start(Backend::Sqlite), guarded);
    let ledger = stage.hub.ledger(json!({})).await;

    assert_says(&migrate(&stage.hub, &open, "--dry-run").await.success(), &["1 platform, 1 daemon, 1 agent"]);
    for options in ["--dry-run", ""] {
        assert_says(&migrate(&stage.hub, &guarded, options).await.failure(), &["address guard", "tracker"]);
    }
    assert_empty(&open).await;
    assert_empty(&guarded).await;
    assert_eq!(stage.hub.ledger(json!({})).await, ledger);
    migrate(&stage.hub, &guarded, "--ignore-callbacks").await.success();
}

#[tokio::test]
async fn the_target_must_be_another_instance_and_empty() {
    let (stage, used) = tokio::join!(Stage::new(Backend::Sqlite), Hub::start(Backend::Sqlite));
    assert_says(&migrate(&stage.hub, &stage.hub, "").await.failure(), &["the same instance"]);
    let line = format!("migrate --from {} --to {}", stage.hub.url(), used.url());
    assert_says(&between(&stage.hub, &stage.hub).run(&line).await.failure(), &["`--to-token`"]);

    used.platform("blog", json!({"agents": []})).await.notify(&comment("t", "Hi.")).await;
    let before = seen(&used).await;
    assert_says(&migrate(&stage.hub, &used, "--discard-history").await.failure(), &["not empty"]);
    let clear = json!({"step": "clear", "discard_history": true});
    used.owner().post("/v1/transfer", clear).await.problem(409, "conflict");
    assert_eq!(seen(&used).await, before);

    used.owner().delete("/v1/platforms/blog").await.expect(204);
    assert_says(&migrate(&stage.hub, &used, "").await.failure(), &["--discard-history"]);
    assert_eq!(state_of(&stage.hub).await, "live");
    migrate(&stage.hub, &used, "--discard-history").await.success();
    assert!(used.ledger(json!({"platform": "blog"})).await.is_empty());
    // What was cached of the instance that stood here is gone too.
    let run = stage.tracker_at(&used).send(&comment("t", "@claude hi")).await.expect(202)["wakes"][0]["run"]
        .clone();
    let frame = stage.laptop_at(&used).connect().await.frame(json!({"type": "run", "run": run})).await;
    used.act(&frame, json!({"type": "reply", "text": "Hi."})).await.expect(202);
}

#[tokio::test]
async fn the_targets_plan_is_kept_and_a_suspended_owner_can_leave() {
    let (cluster, own) = tokio::join!(Cluster::start(), Hub::start(Backend::Sqlite));
    let stage = Stage::on(cluster.instance("alice").await).await;
    stage.hub.platform("blog", json!({})).await;
    let small = limited(&cluster, "small", json!({"platforms": 1})).await;
    assert_says(&migrate(&stage.hub, &small, "").await.failure(), &["nothing was changed", "platforms"]);
    assert_empty(&small).await;

    cluster.provider().trigger("/provider/v1/instances/alice/suspend").await.expect(200);
    migrate(&stage.hub, &own, "").await.success();
    assert_has(
        &own.owner().list("/v1/platforms").await.into(),
        json!([{"name": "blog"}, {"name": "tracker"}]),
    );
    assert_says(&migrate(&own, &stage.hub, "").await.failure(), &["nothing was changed", "suspended"]);
}

#[tokio::test]
async fn a_hub_that_was_left_is_not_taken_for_the_instance_or_for_an_empty_one() {
    let (stage, new, other) =
        tokio::join!(Stage::new(Backend::Sqlite), Hub::start(Backend::Sqlite), Stage::new(Backend::Sqlite));
    let shell = between(&stage.hub, &new).with("AGENTHUB_PASSPHRASE", "correct horse");
    shell.write("token", stage.hub.owner_token());
    shell.run(&format!("login {} --token-file token", stage.hub.url())).await.success();
    shell.run(&format!("migrate --from {} --to {}", stage.hub.url(), new.url())).await.success();
    assert_says(&shell.run("platform list").await.success(), &["tracker"]);

    let old = Shell::owning(&stage.hub).with("AGENTHUB_PASSPHRASE", "correct horse");
    assert_says(&old.run("export backup.age").await.failure(), &[new.url(), "--left-copy"]);
    old.run("export backup.age --left-copy").await.success();
    assert_says(&migrate(&other.hub, &stage.hub, "").await.failure(), &["still serves the old URL"]);
}

#[tokio::test]
async fn a_target_that_has_lost_its_data_is_not_called_the_instance() {
    let (stage, mut new) = tokio::join!(Stage::new(Backend::Sqlite), Hub::start(Backend::Sqlite));
    migrate(&stage.hub, &new, "").await.success();
    new.kill();
    std::fs::remove_dir_all(new.data_dir()).unwrap();
    new.start_again().await;
    let token = std::fs::read_to_string(new.data_dir().join("owner-token")).unwrap();
    let wiped = Instance::new(new.anonymous().clone(), token.trim());
    assert_says(&migrate(&stage.hub, &wiped, "").await.failure(), &["is not there now", "--left-copy"]);
}
