//! What was revoked is refused by every replica, whatever it had cached.

use serde_json::{Value, json};

use crate::harness::{Cluster, Daemon, Instance, Sender, Stage, assert_has, comment, text, until};

/// Each credential's answers, from both replicas of the role that takes it.
async fn answers(cluster: &Cluster, stage: &Stage<Instance>, run: &Value) -> Value {
    let (mut secret, mut agent, mut daemon, mut owner) = (vec![], vec![], vec![], vec![]);
    for number in 1..=2 {
        let at = |role: &str| cluster.member(&format!("{role}-{number}")).serving(&stage.hub);
        let sender = Sender::new(at("ingress").anonymous(), &stage.tracker.sender().secret);
        secret.push(sender.send(&comment("t", "No mention.")).await.status);
        agent.push(at("ingress").agent(run).get("/v1/run").await.status);
        daemon.push(Daemon::new(at("gateway").url(), &stage.laptop.token, &[]).handshake().await);
        owner.push(at("control").owner().get("/v1/runs").await.status);
    }
    json!({"secret": secret, "agent": agent, "daemon": daemon, "owner": owner})
}

fn all_accepted() -> Value {
    json!({"secret": [202, 202], "agent": [200, 200], "daemon": [101, 101], "owner": [200, 200]})
}

fn all_refused(status: u16) -> Value {
    json!({"secret": [status, status], "agent": [status, status], "daemon": [status, status], "owner": [status, status]})
}

async fn at_work(cluster: &Cluster) -> (Stage<Instance>, Value) {
    let mut stage = Stage::on(cluster.instance("alice").await).await;
    let run = stage.start_run("t").await;
    assert_eq!(answers(cluster, &stage, &run).await, all_accepted());
    (stage, run)
}

#[tokio::test]
async fn a_revoked_credential_is_refused_at_once() {
    let cluster = Cluster::builder().replicas(2).start().await;
    let (mut stage, run) = at_work(&cluster).await;
    let mut expected = all_accepted();
    stage.link.complete(&run, "Done.").await;
    stage.hub.drained().await;
    expected["agent"] = json!([401, 401]);
    assert_eq!(answers(&cluster, &stage, &run).await, expected);

    for (credential, resource) in
        [("secret", "platforms/tracker"), ("daemon", "daemons/laptop"), ("owner", "owner")]
    {
        stage
            .hub
            .owner()
            .post(&format!("/v1/{resource}/rotate"), json!({"overlap_secs": 0}))
            .await
            .expect(200);
        expected[credential] = json!([401, 401]);
        assert_eq!(answers(&cluster, &stage, &run).await, expected);
    }
    assert_eq!(stage.link.closed().await.code, 4003);
}

#[tokio::test]
async fn suspension_and_deletion_reach_every_replica() {
    let cluster = Cluster::builder().replicas(2).start().await;
    let (mut stage, run) = at_work(&cluster).await;
    let provider = cluster.provider();

    provider.trigger("/provider/v1/instances/alice/suspend").await.expect(200);
    assert_eq!(answers(&cluster, &stage, &run).await, all_refused(403));
    assert_eq!(stage.link.closed().await.code, 1013);

    provider.trigger("/provider/v1/instances/alice/resume").await.expect(200);
    until("every replica to serve", async || answers(&cluster, &stage, &run).await == all_accepted()).await;

    let reset = provider.trigger("/provider/v1/instances/alice/reset-owner-token").await.expect(200);
    assert_has(&answers(&cluster, &stage, &run).await, json!({"owner": [401, 401]}));
    stage.hub = Instance::new(stage.hub.anonymous().clone(), text(&reset["owner_token"]));
    assert_eq!(answers(&cluster, &stage, &run).await, all_accepted());

    assert!(provider.delete("/provider/v1/instances/alice").await.status < 300);
    assert_eq!(answers(&cluster, &stage, &run).await, all_refused(404));
}
