//! Each credential opens its own door, and can be rotated.

use serde_json::{Value, json};

use crate::harness::{
    Backend, Daemon, Hub, Sender, Stage, assert_has, comment, mention, on_every_backend, text, until,
};

on_every_backend!(
    a_credential_of_another_kind_or_instance_is_refused,
    a_platform_secret_rotates_with_an_overlap,
    a_daemon_token_rotates_with_an_overlap,
    a_daemon_is_disconnected_when_its_overlap_ends,
    the_owner_token_rotates_with_an_overlap,
);

async fn rotate(hub: &Hub, resource: &str, overlap_secs: u32) -> Value {
    hub.owner()
        .post(&format!("/v1/{resource}/rotate"), json!({"overlap_secs": overlap_secs}))
        .await
        .expect(200)
}

async fn rotate_laptop(hub: &Hub, overlap_secs: u32) -> Daemon {
    Daemon::new(hub.url(), text(&rotate(hub, "daemons/laptop", overlap_secs).await["token"]), &["claude"])
}

async fn a_credential_of_another_kind_or_instance_is_refused(backend: Backend) {
    let (mut ours, mut theirs) = tokio::join!(Stage::new(backend), Stage::new(backend));
    let (our_run, their_run) = (ours.start_run("t").await, theirs.start_run("t").await);
    let (owner, daemon, agent) =
        (ours.hub.owner_token(), ours.laptop.token.as_str(), text(&our_run["token"]));
    let foreign = [theirs.hub.owner_token(), &theirs.laptop.token, text(&their_run["token"])];
    let cut_short = [owner, daemon, agent].map(|token| &token[..token.len() - 1]);

    for token in
        [owner, daemon, agent, "", "aho_", "ahr_", "nonsense"].into_iter().chain(foreign).chain(cut_short)
    {
        let client = ours.hub.anonymous().bearer(token);
        if token != owner {
            client.get("/v1/runs").await.problem(401, "unauthorized");
        }
        if token != agent {
            client.get("/v1/run").await.problem(401, "unauthorized");
            client
                .post("/v1/run/actions", json!({"type": "reply", "text": "Hi."}))
                .await
                .problem(401, "unauthorized");
        }
        if token != daemon {
            assert_eq!(Daemon::new(ours.hub.url(), token, &["claude"]).refusal().await, 401);
        }
    }
    let stranger = Sender::new(ours.hub.anonymous(), &theirs.tracker.sender().secret);
    stranger.send(&mention("t")).await.expect(401);
}

async fn a_platform_secret_rotates_with_an_overlap(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let first = stage.tracker.sender().clone();
    let second = Sender::new(
        stage.hub.anonymous(),
        text(&rotate(&stage.hub, "platforms/tracker", 3600).await["secret"]),
    );
    assert_ne!(first.secret, second.secret);

    // The platform has not switched yet. Both secrets work, in both directions.
    stage.cycle("before", "Done.").await;
    second.send(&mention("early")).await.expect(202);
    let callback = &stage.tracker.wait_for_tries(json!({"thread": "before"}), 1).await[0];
    assert!(callback.is_signed_by(&first.secret) && callback.is_signed_by(&second.secret));
    stage.hub.drained().await;

    stage.tracker.use_secret(text(&rotate(&stage.hub, "platforms/tracker", 0).await["secret"]));
    for revoked in [&first, &second] {
        revoked.send(&mention("t")).await.expect(401);
    }
    stage.cycle("after", "Done.").await;
    let callback = &stage.tracker.wait_for_tries(json!({"thread": "after"}), 1).await[0];
    assert!(!callback.is_signed_by(&first.secret) && !callback.is_signed_by(&second.secret));

    rotate(&stage.hub, "platforms/tracker", 1).await;
    let idle = comment("t", "no mention");
    until("the overlap to end", async || stage.tracker.send(&idle).await.status == 401).await;
}

async fn a_daemon_token_rotates_with_an_overlap(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let second = rotate_laptop(&stage.hub, 3600).await;
    stage.cycle("still connected", "Done.").await;
    stage.link = stage.laptop.connect().await;
    stage.link = second.connect().await;
    let run = stage.start_run("t").await;

    let third = rotate_laptop(&stage.hub, 0).await;
    assert_eq!(stage.link.closed().await.code, 4003);
    assert_eq!([stage.laptop.refusal().await, second.refusal().await], [401, 401]);
    third.connect_holding(&[&run]).await.complete(&run, "Done.").await;
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
}

async fn a_daemon_is_disconnected_when_its_overlap_ends(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    rotate_laptop(&stage.hub, 1).await;
    assert_eq!(stage.link.closed().await.code, 4003);
    assert_eq!(stage.laptop.refusal().await, 401);
}

async fn the_owner_token_rotates_with_an_overlap(backend: Backend) {
    let hub = Hub::start(backend).await;
    let first = hub.owner();
    let second = first.bearer(text(&rotate(&hub, "owner", 3600).await["token"]));
    first.get("/v1/settings").await.expect(200);
    second.post("/v1/owner/rotate", json!({"overlap_secs": 31 * 86_400})).await.invalid("overlap_secs");

    let rotated = second.post("/v1/owner/rotate", json!({"overlap_secs": 0})).await.expect(200);
    first.bearer(text(&rotated["token"])).get("/v1/settings").await.expect(200);
    for revoked in [first, second] {
        revoked.get("/v1/settings").await.problem(401, "unauthorized");
    }
}
