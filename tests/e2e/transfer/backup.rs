//! `export`, `import` and `resume`.

use std::fs;

use age::scrypt;
use serde_json::{Value, json};

use super::{Furnished, assert_empty, assert_ledger_intact, seen, state_of};
use crate::cli::shell::{Shell, assert_says, mode};
use crate::harness::{Backend, Cluster, Finished, Hub, Instance, Stage, mention, on_every_backend, text};

const PASSPHRASE: &str = "correct horse";

on_every_backend!(a_restore_is_whole_and_starts_paused);

pub(super) fn owning(instance: &Instance) -> Shell {
    let shell =
        Shell::new().with("AGENTHUB_URL", instance.url()).with("AGENTHUB_TOKEN", instance.owner_token());
    shell.with("AGENTHUB_PASSPHRASE", PASSPHRASE)
}

pub(super) async fn export(instance: &Instance) -> Vec<u8> {
    let shell = owning(instance);
    shell.run("export backup.age").await.success();
    assert_eq!(mode(shell.home().join("backup.age")), 0o600);
    fs::read(shell.home().join("backup.age")).unwrap()
}

async fn import(instance: &Instance, file: &[u8]) -> Finished {
    let shell = owning(instance);
    shell.write("backup.age", file);
    shell.run("import backup.age").await
}

/// With little work to open it again.
pub(super) fn sealed(pages: &str) -> Vec<u8> {
    let mut recipient = scrypt::Recipient::new(PASSPHRASE.into());
    recipient.set_work_factor(4);
    age::encrypt(&recipient, pages.as_bytes()).unwrap()
}

pub(super) fn opened(file: &[u8]) -> String {
    let mut identity = scrypt::Identity::new(PASSPHRASE.into());
    identity.set_max_work_factor(18);
    String::from_utf8(age::decrypt(&identity, file).unwrap()).unwrap()
}

async fn a_restore_is_whole_and_starts_paused(backend: Backend) {
    let (original, copy) = tokio::join!(Hub::start(Backend::Sqlite), Hub::start(backend));
    let Furnished { mut stage, running, .. } = Furnished::on(original).await;
    stage.tracker.hang();
    stage.cycle("slow", "Under way.").await;
    stage.tracker.callback(json!({"text": "Under way."})).await;
    let (file, before) = (export(&stage.hub).await, seen(&stage.hub).await);
    stage.tracker.wake(&mention("the original goes on")).await;
    stage.hub.kill();
    stage.tracker.answer_status(204);
    let tries = stage.tracker.tries(json!({})).len();

    assert_says(&import(&copy, &file).await.success(), &["paused", "agenthub resume"]);
    assert_eq!(seen(&copy).await[..5], before[..5]);
    assert_ledger_intact(&copy).await;
    copy.anonymous().bearer(stage.hub.owner_token()).get("/v1/runs").await.problem(401, "unauthorized");
    stage.tracker_at(&copy).send(&mention("t")).await.problem(503, "unavailable");
    assert_eq!(stage.laptop_at(&copy).refusal().await, 503);
    let undelivered =
        copy.owner().list("/v1/deliveries").await.into_iter().find(|it| it["thread"] == "busy").unwrap();
    copy.owner().trigger(&format!("/v1/deliveries/{}/resend", text(&undelivered["id"]))).await.expect(200);
    copy.owner().delete("/v1/schedules/leap").await.expect(204);
    assert_says(&import(&copy, &file).await.failure(), &["not empty"]);
    assert_eq!(stage.tracker.tries(json!({})).len(), tries);

    owning(&copy).run("resume").await.success();
    stage.laptop_at(&copy).connect_holding(&[&running]).await.complete(&running, "Finished.").await;
    stage.tracker.callback(json!({"text": "Finished."})).await;
    stage.tracker.wait_for_tries(json!({"text": "Under way."}), 2).await;
}

#[tokio::test]
async fn a_damaged_or_newer_file_changes_nothing() {
    let (stage, target) = tokio::join!(Stage::new(Backend::Sqlite), Hub::start(Backend::Sqlite));
    let pages = opened(&export(&stage.hub).await);
    let (whole, first_page) = (sealed(&pages), pages.split_inclusive('\n').next().unwrap());
    let mut altered = whole.clone();
    altered[whole.len() / 2] ^= 1;
    for (file, why) in [
        (&whole[..whole.len() - 1], "cut short"),
        (&whole[..40], "cut short"),
        (&altered, "altered"),
        (&sealed(first_page), "cut short"),
        (&sealed(&pages[first_page.len()..]), "first page"),
        (&sealed(&pages.replace(r#""format":1"#, r#""format":2"#)), "newer version"),
        (&sealed("hello\n"), "not an export"),
        (pages.as_bytes(), "not an export"),
        (b"", "not an export"),
    ] {
        assert_says(&import(&target, file).await.failure(), &["nothing was changed", why]);
    }
    let shell = owning(&target).with("AGENTHUB_PASSPHRASE", "short");
    shell.write("backup.age", &whole);
    assert_says(&shell.run("import backup.age").await.failure(), &["passphrase is wrong"]);
    assert_says(&shell.run("export backup.age").await.failure(), &["8 characters"]);
    assert_eq!(target.ledger(json!({"kind": "instance.restored"})).await, [] as [Value; 0]);
    assert_empty(&target).await;

    // Only the target can tell that rows are missing.
    let short_of_a_row = pages.replace(r#""links":1"#, r#""links":2"#);
    assert_says(&import(&target, &sealed(&short_of_a_row)).await.failure(), &["was undone"]);
    assert_empty(&target).await;
    shell.write("passphrase", format!("\u{feff}{PASSPHRASE}\r\n"));
    shell.run("import backup.age --passphrase-file passphrase").await.success();
}

#[tokio::test]
async fn a_suspended_owner_can_export_and_not_import() {
    let cluster = Cluster::start().await;
    let (alice, bob) = (Stage::on(cluster.instance("alice").await).await.hub, cluster.instance("bob").await);
    let act =
        async |name, verb| cluster.provider().trigger(&format!("/provider/v1/instances/{name}/{verb}")).await;
    act("alice", "suspend").await.expect(200);
    act("bob", "suspend").await.expect(200);
    let file = sealed(&opened(&export(&alice).await));
    assert_says(&import(&bob, &file).await.failure(), &["suspended"]);
    act("bob", "resume").await.expect(200);
    import(&bob, &file).await.success();
    assert_eq!(state_of(&bob).await, "paused");
}
