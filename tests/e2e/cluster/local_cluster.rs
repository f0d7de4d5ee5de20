//! `deploy/local-cluster` itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Cluster, Member, Stage, assert_has, run, text, until};

fn assert_keeps_secrets(cluster: &Cluster) {
    let secrets: Value =
        serde_json::from_slice(&fs::read(cluster.dir().join("secrets.json")).unwrap()).unwrap();
    let of_process =
        |member: &Member, file: &str| fs::read_to_string(format!("/proc/{}/{file}", member.pid())).unwrap();
    for member in cluster.members() {
        let arguments = of_process(&member, "cmdline");
        assert!(
            secrets.as_object().unwrap().values().all(|secret| !arguments.contains(text(secret))),
            "{arguments}"
        );
    }
    for member in
        ["ingress", "gateway", "courier", "control"].iter().flat_map(|role| cluster.members_in(role))
    {
        let known = fs::read_to_string(member.detail("config")).unwrap() + &of_process(&member, "environ");
        for secret in ["postgres", "master_key", "provider_token"] {
            assert_eq!(
                known.contains(text(&secrets[secret])),
                member.detail("role") == "control",
                "{member:?}"
            );
        }
    }
    for file in ["cluster.json", "secrets.json", "config/hub-1.toml", "config/redis.conf", "tls/ca.key"] {
        assert_eq!(
            fs::metadata(cluster.dir().join(file)).unwrap().permissions().mode() & 0o777,
            0o600,
            "{file}"
        );
    }
}

#[tokio::test]
async fn it_serves_restarts_what_dies_stops_cleanly_and_picks_up_again() {
    let mut cluster = Cluster::builder().own_postgres().default_counts().start().await;
    let manifest: Value =
        serde_json::from_slice(&fs::read(cluster.dir().join("cluster.json")).unwrap()).unwrap();
    assert_eq!(manifest["url"], cluster.url());
    let roles = ["postgres", "nats", "redis", "proxy", "ingress", "gateway", "hub", "courier", "control"];
    assert_eq!(roles.map(|role| cluster.members_in(role).len()), [1, 1, 1, 1, 2, 2, 2, 1, 1]);
    assert_keeps_secrets(&cluster);
    let complaint = run(&mut Cluster::script_in(cluster.dir())).await.failure();
    assert!(complaint.contains("already running"), "{complaint}");

    let mut stage = Stage::on(cluster.instance("alice").await).await;
    let held = stage.start_run("t").await;
    for name in ["control-1", "proxy", "redis", "nats-1"] {
        let killed = cluster.member(name);
        killed.signal(Signal::KILL);
        killed.ended().await;
        let restarted = cluster.ready(name).await;
        assert_ne!(restarted.pid(), killed.pid());
        assert_eq!(restarted.detail("address"), killed.detail("address"));
    }
    until("the owner API", async || stage.hub.owner().status_of("/v1/runs").await == Some(200)).await;

    let (members, token) = (cluster.members(), cluster.provider_token());
    cluster.member("courier-1").signal(Signal::STOP);
    let greeting = cluster.stop().await.success();
    assert!(greeting.contains("/provider/v1/instances") && !greeting.contains(&token), "{greeting}");
    assert!(!members.iter().any(Member::is_running) && !cluster.dir().join("cluster.json").exists());

    cluster.start_again().await;
    assert_eq!(cluster.provider_token(), token);
    stage.laptop.connect_holding(&[&held]).await.complete(&held, "Done.").await;
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));

    let members = cluster.members();
    cluster.kill();
    assert!(!members.iter().any(Member::is_running));
}

#[tokio::test]
async fn it_names_what_is_wrong_or_missing() {
    let dir = TempDir::new().unwrap();
    let script = || {
        let mut script = Cluster::script_in(dir.path());
        script.arg("--set=database.url=postgres://unused.invalid/");
        script
    };
    for (argument, named) in [
        ("--count=hub=0", "ROLE=N"),
        ("--via=hub-3=127.0.0.1:1", "hub-3"),
        ("--set=courier.timeout_sec=5", "timeout_sec"),
    ] {
        let complaint = run(script().arg(argument)).await.failure();
        assert!(complaint.to_lowercase().contains(&named.to_lowercase()), "{complaint}");
    }
    let complaint = run(script().env("AGENTHUB_BIN", "/nowhere/agenthub")).await.failure();
    assert!(complaint.contains("/nowhere/agenthub"), "{complaint}");

    let python =
        run(Command::new("python3").args(["-c", "import sys; print(sys.executable)"])).await.success();
    std::os::unix::fs::symlink(python.trim(), dir.path().join("python3")).unwrap();
    let complaint = run(script().env("PATH", dir.path())).await.failure();
    assert!(complaint.contains("apt-get install") && complaint.contains("openssl"), "{complaint}");
}
