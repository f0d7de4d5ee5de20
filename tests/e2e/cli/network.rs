//! A laptop's network: a proxy, a private certificate authority, and sleep.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::connect::connect_script;
use super::instances::{link, status};
use super::shell::{Shell, assert_says};
use super::up_session::repository;
use crate::harness::{Backend, Client, FAKETIME, Hub, Instance, Port, Process, mention, run, text, until};

/// A proxy that opens tunnels to `target` alone, for `alice` with the password `p@ss`, and counts them.
async fn proxy(target: SocketAddr) -> (SocketAddr, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, tunnels) = (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
    let serve = move |client: TcpStream, tunnels: Arc<AtomicUsize>| async move {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while client.read_line(&mut head).await? > 2 {}
        if !head.starts_with(&format!("CONNECT {target} ")) || !head.contains("Basic YWxpY2U6cEBzcw==") {
            return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
        }
        tunnels.fetch_add(1, Ordering::SeqCst);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await.map(drop)
    };
    let counter = tunnels.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client, counter.clone()));
        }
    });
    (address, tunnels)
}

#[tokio::test]
async fn the_link_and_the_agents_calls_go_through_the_proxy_to_a_trusted_hub() {
    let (host, port) = (Shell::new(), Port::reserve());
    let [issued, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let certificate = host.write("cert.pem", issued.cert.pem());
    host.write("key.pem", issued.signing_key.serialize_pem());
    let serve =
        format!("serve --data data --tls-cert cert.pem --tls-key key.pem --listen {}", port.address());
    let mut server = Process::spawn(&mut host.command(&serve));
    server.line_with("is listening on").await;
    let url = format!("https://{}", port.address());
    let root = reqwest::Certificate::from_der(issued.cert.der()).unwrap();
    let token = std::fs::read_to_string(host.home().join("data/owner-token")).unwrap();
    let hub = Instance::new(Client::new(&url, [root]), token.trim());
    let platform = hub.platform("tracker", json!({})).await;
    hub.daemon("laptop", &["claude"]).await;
    let code = hub.owner().trigger("/v1/daemons/laptop/pair").await.expect(200);

    let (proxy, tunnels) = proxy(port.address()).await;
    let tunnels = || tunnels.load(Ordering::SeqCst);
    let shell = Shell::new()
        .with("HTTPS_PROXY", &format!("http://alice:p%40ss@{proxy}"))
        .with("SSL_CERT_FILE", certificate.to_str().unwrap());
    repository(&shell, "shop").await;
    shell.install("agent", "agenthub reply Halfway. >&2; echo Done.");
    shell
        .run(&format!("connect {url} {} --workspace shop --command bin/agent", text(&code["code"])))
        .await
        .success();
    let for_pairing = tunnels();
    assert!(for_pairing > 0);

    let mut daemon = Process::spawn(&mut shell.command("daemon"));
    daemon.line_with("connected to the hub").await;
    let for_the_link = tunnels();
    assert!(for_the_link > for_pairing);
    platform.wake(&mention("t")).await;
    platform.callback(json!({"text": "Halfway."})).await;
    platform.callback(json!({"text": "Done."})).await;
    assert!(tunnels() > for_the_link);
    assert_says(
        &shell.run("doctor").await.success(),
        &[&format!("through the proxy {proxy} takes the token")],
    );
    daemon.terminate().await.success();

    let wrong = format!("http://alice:hunter2@{proxy}");
    let untrusted = host.write("other.pem", other.cert.pem());
    for (name, value, cause) in [
        ("HTTPS_PROXY", wrong.as_str(), "proxy auth"),
        ("HTTPS_PROXY", "http://alice:hunter2 x@127.0.0.1:1", "HTTPS_PROXY is ignored"),
        ("SSL_CERT_FILE", untrusted.to_str().unwrap(), "set SSL_CERT_FILE"),
    ] {
        let found = run(shell.command("doctor").env(name, value)).await;
        assert_says(&found.stdout, &["FAILED", cause]);
        assert!(!found.stdout.contains("hunter2") && !found.status.success());
    }
    let mut refused = Process::spawn(shell.command("daemon").env("HTTPS_PROXY", &wrong));
    assert!(!refused.line_with("proxy auth").await.contains("hunter2"));
    refused.terminate().await.success();
    let mut direct =
        Process::spawn(shell.command("daemon").env("HTTPS_PROXY", &wrong).env("NO_PROXY", "127.0.0.1"));
    direct.line_with("connected to the hub").await;
}

/// To a process, sleep is a wall clock that leaps while its timers do not.
#[tokio::test]
async fn after_sleep_it_dials_again_and_its_run_goes_on() {
    let hub = Hub::start(Backend::Sqlite).await;
    let platform = hub.platform("tracker", json!({})).await;
    let shell = Shell::new();
    repository(&shell, "shop").await;
    let script = r#"touch ~/working; until [ -e ~/go ]; do [ -d ~ ] || exit 1; sleep 0.02; done; echo Done."#;
    connect_script(&shell, &hub, "agent", script).await;
    let mut command = shell.command("daemon");
    command
        .envs(FAKETIME)
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_TIMESTAMP_FILE", shell.write("clock", "+0"));
    let mut daemon = Process::spawn(&mut command);
    let id = platform.wake(&mention("t")).await;
    until("the agent", async || shell.home().join("working").exists()).await;

    std::fs::rename(shell.write("clock.new", "+8h"), shell.home().join("clock")).unwrap();
    until("a new connection", async || {
        daemon
            .stderr()
            .split_once("has slept")
            .is_some_and(|(_, after)| after.contains("connected to the hub"))
    })
    .await;
    status(&shell, json!({"instances": [link("connected")]})).await;
    shell.write("go", "");
    assert_eq!(platform.callback(json!({"run": id, "notice": null})).await["text"], "Done.");
    assert_eq!(hub.run(&id).await["attempt"], 1);
    daemon.terminate().await.success();
}
