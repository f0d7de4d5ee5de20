//! The whole daemon against a hand-driven hub, for what a real hub does only by accident.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use agenthub_protocol::action::Action;
use agenthub_sdk::RunClient;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::testing::{repository, run_frame, sh};
use crate::{AgentConfig, Config, Driver, InstanceConfig};

const PATIENCE: Duration = Duration::from_secs(30);
const QUICK: Timing = Timing {
    connect: PATIENCE,
    send: PATIENCE,
    ping: Duration::from_millis(50),
    silence: PATIENCE,
    repeat: Duration::from_millis(100),
    sleep: Duration::MAX,
};

struct Fixture {
    root: TempDir,
    listener: TcpListener,
    config: Config,
}

struct Daemon(JoinHandle<Result<(), Error>>, CancellationToken);

struct Peer {
    socket: WebSocketStream<TcpStream>,
    running: Value,
}

impl Fixture {
    /// The agent runs `script`, with the fixture's directory as `$0`.
    async fn new(script: &str) -> Self {
        let root = TempDir::new().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let command = ["sh", "-c", script, root.path().to_str().unwrap()].map(str::to_owned);
        let agent = AgentConfig::new(Driver::Command, repository(root.path()));
        let config = Config {
            file: None,
            redact: Vec::new(),
            cleanup: crate::Cleanup::default(),
            url: Some(format!("http://{}", listener.local_addr().unwrap())),
            token: Some(Token::new("ahd_first")),
            instances: [].into(),
            env: [].into(),
            state_dir: Some(root.path().join("state")),
            slots: 4,
            agents: Some(
                [("bot".parse().unwrap(), AgentConfig { command: Some(command.into()), ..agent })].into(),
            ),
        };
        Self { root, listener, config }
    }

    fn start(&self, timing: Timing) -> Daemon {
        let shutdown = CancellationToken::new();
        Daemon(tokio::spawn(crate::serve::run_with(self.config.clone(), timing, shutdown.clone())), shutdown)
    }

    async fn dialled(&self) -> TcpStream {
        timeout(PATIENCE, self.listener.accept()).await.unwrap().unwrap().0
    }

    /// As a hub that knows every run of the `hello`.
    async fn accept(&self) -> Peer {
        let mut peer = self.hello().await;
        peer.send(json!({"type": "welcome", "agents": ["bot"], "running": peer.running})).await;
        peer
    }

    async fn hello(&self) -> Peer {
        let socket = tokio_tungstenite::accept_async(self.dialled().await).await.unwrap();
        let mut peer = Peer { socket, running: Value::Null };
        peer.running = peer.next().await["running"].take();
        peer
    }

    async fn answer_with(&self, status: &str) {
        let mut stream = self.dialled().await;
        stream.peek(&mut [0]).await.unwrap();
        let answer = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        stream.write_all(answer.as_bytes()).await.unwrap();
        let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }

    fn results(&self) -> Vec<PathBuf> {
        let found = sh(self.root.path(), "find state/daemons -path '*/results/*.json'");
        found.lines().map(|path| self.root.path().join(path)).collect()
    }

    async fn until(&self, condition: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !condition(self) {
            assert!(Instant::now() < deadline, "the condition never held");
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Leaves one unacknowledged result on disk, and no daemon.
    async fn leave_a_result(&self) {
        let daemon = self.start(QUICK);
        let mut peer = self.accept().await;
        peer.send(run_frame(json!({}))).await;
        peer.next().await;
        daemon.stop().await;
    }
}

impl Daemon {
    async fn ended(self) -> Result<(), Error> {
        timeout(PATIENCE, self.0).await.unwrap().unwrap()
    }

    async fn stop(self) {
        self.1.cancel();
        self.ended().await.unwrap();
    }
}

impl Peer {
    async fn send(&mut self, frame: Value) {
        self.socket.send(Message::text(frame.to_string())).await.unwrap();
    }

    async fn next(&mut self) -> Value {
        self.next_where(|_| true).await
    }

    async fn next_where(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        let read = async {
            loop {
                if let Message::Text(text) = self.socket.next().await.unwrap().unwrap()
                    && let frame = serde_json::from_str(&text).unwrap()
                    && wanted(&frame)
                {
                    return frame;
                }
            }
        };
        timeout(PATIENCE, read).await.unwrap()
    }

    async fn acknowledge(&mut self, accepted: bool) {
        self.send(json!({"type": "finished", "run": "run_1", "attempt": 1, "accepted": accepted})).await;
    }
}

#[tokio::test]
async fn a_silent_hub_is_dialled_again_and_the_run_goes_on() {
    let fixture = Fixture::new("until [ -e $0/go ]; do sleep 0.02; done; echo done").await;
    let second = Duration::from_secs(1);
    let daemon = fixture.start(Timing { connect: second, silence: second, ..QUICK });
    let _never_answered = fixture.dialled().await;
    let mut never_read = fixture.accept().await;
    never_read.send(run_frame(json!({}))).await;

    let mut peer = fixture.accept().await;
    assert_eq!(peer.running, json!([{"run": "run_1", "attempt": 1}]));
    sh(fixture.root.path(), "touch go");
    assert_eq!(peer.next().await["text"], "done");
    daemon.stop().await;
}

#[tokio::test]
async fn answered_pings_keep_an_idle_link() {
    let fixture = Fixture::new("true").await;
    let daemon = fixture.start(Timing { silence: Duration::from_secs(1), ..QUICK });
    let mut peer = fixture.accept().await;
    for _ in 0..30 {
        assert!(peer.socket.next().await.unwrap().unwrap().is_ping());
    }
    daemon.stop().await;
}

#[tokio::test]
async fn a_result_is_private_and_repeated_until_acknowledged_and_a_repeated_run_is_ignored() {
    let fixture = Fixture::new("echo ran >>$0/log; wc -l <$0/log").await;
    let daemon = fixture.start(QUICK);
    let mut peer = fixture.accept().await;
    peer.send(run_frame(json!({}))).await;
    peer.send(run_frame(json!({}))).await;
    let finish = peer.next().await;
    let [result] = &fixture.results()[..] else { panic!("the result is stored before it is sent") };
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(result), mode(result.parent().unwrap())), (0o600, 0o700));
    assert_eq!(peer.next().await, finish);

    peer.acknowledge(true).await;
    peer.send(run_frame(json!({}))).await;
    peer.send(run_frame(json!({"run": "run_2"}))).await;
    let second = peer.next_where(|frame| frame["run"] == "run_2").await;
    daemon.stop().await;
    assert_eq!(second["text"].as_str().unwrap().trim(), "2");
    assert_eq!(sh(fixture.root.path(), "cat log"), "ran\nran");
    assert!(!result.exists());
}

#[tokio::test]
async fn a_newer_attempt_supersedes_the_one_that_works() {
    let fixture =
        Fixture::new("if [ -e half ]; then echo resumed; else touch half $0/started; exec sleep 60; fi")
            .await;
    let daemon = fixture.start(QUICK);
    let mut peer = fixture.accept().await;
    peer.send(run_frame(json!({}))).await;
    fixture.until(|fixture| fixture.root.path().join("started").exists()).await;
    peer.send(run_frame(json!({"attempt": 2}))).await;
    peer.send(run_frame(json!({"attempt": 1}))).await;
    let finish = peer.next().await;
    assert_eq!((&finish["attempt"], &finish["text"]), (&json!(2), &json!("resumed")));
    daemon.stop().await;
    assert_eq!(fixture.results().len(), 1);
}

#[tokio::test]
async fn a_run_waits_for_a_slot_and_acts_with_its_newest_token() {
    let mut fixture =
        Fixture::new("echo $AGENTHUB_URL >$0/url; mv $0/url $0/$AGENTHUB_RUN_TOKEN; exec sleep 600").await;
    fixture.config.slots = 1;
    let daemon = fixture.start(QUICK);
    let mut peer = fixture.accept().await;
    peer.send(run_frame(json!({}))).await;
    fixture.until(|fixture| fixture.root.path().join("ahr_1").exists()).await;
    peer.send(run_frame(json!({"run": "run_2", "token": "ahr_old", "session": {"id": "ses_2"}}))).await;
    peer.send(json!({"type": "token", "run": "run_2", "attempt": 1, "token": "ahr_new"})).await;
    peer.send(json!({"type": "cancel", "run": "run_1", "attempt": 1})).await;
    assert_eq!(peer.next_where(|frame| frame["run"] == "run_1").await["outcome"], "cancelled");
    fixture.until(|fixture| fixture.root.path().join("ahr_old").exists()).await;

    let agent =
        RunClient::new(Hub::new(&sh(fixture.root.path(), "cat ahr_old")).unwrap(), Token::new("ahr_old"));
    tokio::spawn(async move { agent.try_act(&Action::Reply { text: "hello".into() }, "key").await });
    let mut lines = BufReader::new(fixture.dialled().await).lines();
    while lines.next_line().await.unwrap().unwrap() != "authorization: Bearer ahr_new" {}
    daemon.stop().await;
}

#[tokio::test]
async fn odd_frames_run_nothing_and_keep_the_link() {
    let fixture = Fixture::new("touch $0/ran").await;
    let daemon = fixture.start(QUICK);
    let mut peer = fixture.accept().await;
    peer.send(json!({"type": "later"})).await;
    peer.send(run_frame(json!({"session": {"id": "ses_../../x"}}))).await;
    peer.send(json!({"type": "cancel", "run": "run_unknown", "attempt": 1})).await;
    assert_eq!(peer.next().await["outcome"], "cancelled");
    for (run, change, code) in [
        ("run_2", json!({"agent": "stranger"}), "unknown_agent"),
        ("run_3", json!({"access": "none"}), "no_access"),
    ] {
        let mut frame = run_frame(change);
        frame["run"] = run.into();
        peer.send(frame).await;
        assert_eq!(peer.next_where(|frame| frame["run"] == run).await["error"]["code"], code);
    }
    daemon.stop().await;
    assert!(!fixture.root.path().join("ran").exists());
}

#[tokio::test]
async fn a_rotated_token_delivers_what_the_old_one_left() {
    let mut fixture = Fixture::new("echo kept").await;
    fixture.leave_a_result().await;
    fixture.config.token = Some(Token::new("ahd_second"));
    let daemon = fixture.start(QUICK);
    let mut peer = fixture.accept().await;
    assert_eq!(peer.running, json!([{"run": "run_1", "attempt": 1}]));
    assert_eq!(peer.next().await["text"], "kept");
    peer.acknowledge(true).await;
    fixture.until(|fixture| fixture.results().is_empty()).await;
    daemon.stop().await;
}

#[tokio::test]
async fn another_daemons_result_is_neither_shown_nor_removed() {
    let mut fixture = Fixture::new("echo private").await;
    fixture.leave_a_result().await;
    fixture.config.token = Some(Token::new("ahd_stranger"));
    let daemon = fixture.start(QUICK);
    let mut peer = fixture.hello().await;
    peer.send(json!({"type": "welcome", "agents": ["bot"], "running": []})).await;
    // A result that was due would have gone out by the second ping.
    for _ in 0..2 {
        assert!(peer.socket.next().await.unwrap().unwrap().is_ping());
    }
    peer.send(json!({"type": "cancel", "run": "run_1", "attempt": 1})).await;
    assert_eq!(
        peer.next().await,
        json!({"type": "finish", "run": "run_1", "attempt": 1, "outcome": "cancelled"})
    );
    peer.acknowledge(false).await;
    drop(peer);
    assert_eq!(fixture.accept().await.running, json!([]));
    daemon.stop().await;
    assert_eq!(fixture.results().len(), 1);
}

#[tokio::test]
async fn only_a_final_answer_ends_the_daemon() {
    let fixture = Fixture::new("true").await;
    for (code, cause) in [(4001, "replaced"), (4003, "revoked"), (4000, "compatible versions")] {
        let daemon = fixture.start(QUICK);
        fixture.answer_with("503 Service Unavailable").await;
        for code in [1012, code] {
            let close = CloseFrame { code: code.into(), reason: "".into() };
            let mut peer = fixture.accept().await;
            peer.socket.close(Some(close)).await.unwrap();
            while let Some(Ok(_)) = peer.socket.next().await {}
            if code == 1012 {
                fixture.answer_with("404 Not Found").await;
            }
        }
        let error = daemon.ended().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    for (status, cause) in [("401 Unauthorized", "revoked"), ("404 Not Found", "check `url`")] {
        let daemon = fixture.start(QUICK);
        fixture.answer_with(status).await;
        let error = daemon.ended().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn beside_another_instance_a_strangers_answer_is_waited_out() {
    let (mut fixture, other) = (Fixture::new("true").await, Fixture::new("true").await);
    let (url, agents) = (other.config.url.clone().unwrap(), other.config.agents.clone().unwrap());
    let instance = InstanceConfig { url, token: Token::new("ahd_other"), agents };
    fixture.config.instances.insert("other".parse().unwrap(), instance);
    let daemon = fixture.start(QUICK);
    other.answer_with("404 Not Found").await;
    let _links = (other.accept().await, fixture.accept().await);
    daemon.stop().await;
}

#[tokio::test]
async fn a_state_directory_takes_one_daemon_for_each_token() {
    let mut fixture = Fixture::new("true").await;
    let first = fixture.start(QUICK);
    let _first_link = fixture.accept().await;
    assert!(matches!(fixture.start(QUICK).ended().await, Err(Error::StateInUse(_))));
    fixture.config.token = Some(Token::new("ahd_second"));
    let second = fixture.start(QUICK);
    let _second_link = fixture.accept().await;
    first.stop().await;
    second.stop().await;
}
