//! `agenthub serve` as a process: its files, its stop, its key and its TLS.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{
    Backend, Client, Hub, Port, Process, Stage, agenthub, assert_has, mention, on_every_backend, run,
};

on_every_backend!(sigterm_tells_daemons_to_come_back_and_loses_nothing, a_wrong_master_key_is_refused);

#[tokio::test]
async fn a_first_start_writes_private_files_and_serves_discovery() {
    let home = TempDir::new().unwrap();
    let mut hub =
        Process::spawn(agenthub(home.path()).args(["serve", "--data", "a/b", "--listen", "127.0.0.1:0"]));
    let greeting = hub.line_with("listening").await;
    let url = greeting.strip_prefix("AgentHub is listening on ").unwrap();
    let data = home.path().join("a/b");
    assert_eq!(fs::read_to_string(data.join("url")).unwrap().trim(), url);
    for private in [data.join("owner-token"), data.join("master-key"), data] {
        assert_eq!(fs::metadata(&private).unwrap().permissions().mode() & 0o077, 0, "{private:?}");
    }

    let client = Client::new(url, []);
    client.get("/readyz").await.expect(200);
    let discovery = client.get("/v1").await.expect(200);
    assert!(discovery["protocol"] == 1 && discovery["features"].is_array(), "{discovery}");
    hub.terminate().await.success();
}

#[tokio::test]
async fn a_second_process_on_the_same_data_is_refused() {
    let hub = Hub::start(Backend::Sqlite).await;
    let mut second = agenthub(&hub.data_dir());
    let complaint =
        run(second.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(hub.data_dir())).await.failure();
    assert!(complaint.contains(hub.data_dir().to_str().unwrap()), "{complaint}");
    assert_eq!(fs::read_to_string(hub.data_dir().join("url")).unwrap().trim(), hub.url());
    hub.owner().get("/v1/settings").await.expect(200);
}

#[tokio::test]
async fn an_unknown_config_key_is_named() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("hub.toml"), "[courier]\ntimeout_sec = 5\n").unwrap();
    let serve = || {
        let mut command = agenthub(home.path());
        command.args(["serve", "--data", "data", "--listen", "127.0.0.1:0"]);
        command
    };
    let complaint = run(serve().args(["--config", "hub.toml"])).await.failure();
    assert!(complaint.contains("timeout_sec`"), "{complaint}");
    let complaint = run(serve().env("AGENTHUB__SERVER__LISTN", "x")).await.failure();
    assert!(complaint.to_lowercase().contains("listn"), "{complaint}");
    // Kubernetes sets names like this one.
    Process::spawn(serve().env("AGENTHUB_PORT", "tcp://127.0.0.1:7420")).line_with("listening").await;
}

async fn sigterm_tells_daemons_to_come_back_and_loses_nothing(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    let run = stage.start_run("t").await;
    let (stopped, closed) = tokio::join!(stage.hub.stop(), stage.link.closed());
    stopped.success();
    assert_eq!(closed.code, 1012);

    stage.hub.start_again().await;
    stage.laptop.connect_holding(&[&run]).await.complete(&run, "Done.").await;
    assert_has(&stage.replies("t").await, json!([{"text": "Done."}]));
}

async fn a_wrong_master_key_is_refused(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.disconnect().await;
    let event = mention("t");
    stage.tracker.wake(&event).await;
    stage.hub.stop().await.success();

    for key in [Some("QW5vdGhlciBrZXksIG9mIHRoZSByaWdodCBsZW5ndGg="), None] {
        let complaint = stage.hub.run_with_master_key(key).await.failure();
        assert!(complaint.contains("master"), "{complaint}");
    }

    stage.hub.start_again().await;
    assert_has(
        &stage.laptop.connect().await.next_run().await,
        json!({"messages": [{"text": event["text"]}]}),
    );
}

#[tokio::test]
async fn it_terminates_tls() {
    let home = TempDir::new().unwrap();
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(home.path().join("cert.pem"), issued.cert.pem()).unwrap();
    fs::write(home.path().join("key.pem"), issued.signing_key.serialize_pem()).unwrap();
    fs::write(home.path().join("hub.toml"), "[server]\ntls_cert = 'cert.pem'\ntls_key = 'key.pem'\n")
        .unwrap();
    let port = Port::reserve();
    let address = port.address().to_string();
    let mut serve = agenthub(home.path());
    let mut hub =
        Process::spawn(serve.args(["serve", "--config", "hub.toml", "--data", "data", "--listen", &address]));
    hub.line_with(&format!("AgentHub is listening on https://{address}")).await;

    // A peer that never starts its handshake holds up nobody.
    let _silent = tokio::net::TcpStream::connect(&address).await.unwrap();
    let root = reqwest::Certificate::from_der(issued.cert.der()).unwrap();
    let token = fs::read_to_string(home.path().join("data/owner-token")).unwrap();
    let owner = Client::new(&format!("https://{address}"), [root]).bearer(token.trim());
    owner.put("/v1/agents/claude", json!({})).await.expect(201);

    let plain = Client::new(&format!("http://{address}"), []);
    assert!(plain.request(reqwest::Method::GET, "/v1").send().await.is_err());
}
