//! A daemon that does only what its test says, frame by frame.

use std::collections::{HashSet, VecDeque};

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use super::pattern::{assert_has, has, with};
use super::wait::within;

/// The fields that name the attempt of a `run` frame.
pub fn attempt_of(run: &Value) -> Value {
    json!({"run": run["run"], "attempt": run["attempt"]})
}

/// The `finish` of a `run` frame: `completed`, unless `fields` say otherwise.
pub fn finish_of(run: &Value, fields: Value) -> Value {
    with(with(attempt_of(run), json!({"type": "finish", "outcome": "completed"})), fields)
}

#[derive(Clone)]
pub struct Daemon {
    url: String,
    pub(super) host: Option<String>,
    pub token: String,
    pub(super) agents: Value,
}

impl Daemon {
    pub fn new(instance_url: &str, token: &str, agents: &[&str]) -> Self {
        let url = format!("{}/v1/daemon", instance_url.replacen("http", "ws", 1));
        Self { url, host: None, token: token.to_owned(), agents: json!(agents) }
    }

    /// Opens the socket and says nothing.
    pub async fn open(&self) -> Result<Link, Error> {
        let mut request = self.url.as_str().into_client_request()?;
        request.headers_mut().insert("authorization", format!("Bearer {}", self.token).parse()?);
        if let Some(host) = &self.host {
            request.headers_mut().insert("host", host.parse()?);
        }
        let connecting = tokio_tungstenite::connect_async_with_config(request, None, true);
        let (socket, _) = within("the daemon's socket", connecting).await?;
        Ok(Link { socket, unread: VecDeque::new(), offered: HashSet::new() })
    }

    /// The HTTP status with which the hub answers this daemon: 101 if it lets it in.
    pub async fn handshake(&self) -> u16 {
        match self.open().await {
            Ok(_) => 101,
            Err(Error::Http(answer)) => answer.status().as_u16(),
            Err(error) => panic!("expected an answer, got {error:?}"),
        }
    }

    pub async fn refusal(&self) -> u16 {
        Some(self.handshake().await).filter(|status| *status != 101).expect("a refusal")
    }

    pub fn hello(&self, changes: Value) -> Value {
        with(
            json!({"type": "hello", "protocol": 1, "agents": self.agents, "slots": 4, "running": []}),
            changes,
        )
    }

    /// Connects with four slots and no runs.
    pub async fn connect(&self) -> Link {
        self.connect_with(json!({})).await
    }

    /// Connects, holding the runs of these `run` frames.
    pub async fn connect_holding(&self, runs: &[&Value]) -> Link {
        let running: Vec<_> = runs.iter().map(|run| attempt_of(run)).collect();
        let mut link = self.connect_with(json!({"running": running})).await;
        link.offered.extend(running.iter().map(Value::to_string));
        link
    }

    /// Connects with `changes` to the `hello`, and waits for `welcome`.
    pub async fn connect_with(&self, changes: Value) -> Link {
        let mut link = self.open().await.unwrap();
        link.send(&self.hello(changes)).await;
        assert_has(&within("`welcome`", link.receive()).await.unwrap(), json!({"type": "welcome"}));
        link
    }
}

/// How a connection ended. Without a close frame the code is 1006.
#[derive(Debug)]
pub struct Closed {
    pub code: u16,
    pub reason: String,
}

/// One connection. Dropping it cuts the link without a goodbye.
pub struct Link {
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    /// Frames that came while the test waited for another.
    unread: VecDeque<Value>,
    offered: HashSet<String>,
}

impl Link {
    pub async fn send(&mut self, frame: &Value) {
        self.try_send(Message::text(frame.to_string())).await.unwrap();
    }

    pub async fn try_send(&mut self, message: Message) -> Result<(), Error> {
        within("the hub to take a frame", self.socket.send(message)).await
    }

    /// The next frame off the wire. A repeated offer is ignored, as the protocol asks.
    pub async fn receive(&mut self) -> Result<Value, Closed> {
        loop {
            match self.socket.next().await {
                Some(Ok(Message::Text(frame))) => {
                    let frame: Value = serde_json::from_str(&frame).unwrap();
                    if frame["type"] != "run" || self.offered.insert(attempt_of(&frame).to_string()) {
                        return Ok(frame);
                    }
                }
                Some(Ok(Message::Close(Some(close)))) => {
                    return Err(Closed { code: close.code.into(), reason: close.reason.to_string() });
                }
                Some(Ok(_)) => {}
                ended => return Err(Closed { code: 1006, reason: format!("{ended:?}") }),
            }
        }
    }

    /// Waits for a frame that matches `pattern`, and keeps the others for later.
    pub async fn frame(&mut self, pattern: Value) -> Value {
        within(&format!("the frame {pattern}"), async {
            loop {
                if let Some(index) = self.unread.iter().position(|frame| has(frame, &pattern)) {
                    return self.unread.remove(index).unwrap();
                }
                let frame = self.receive().await;
                self.unread.push_back(frame.unwrap_or_else(|closed| panic!("{closed:?} before {pattern}")));
            }
        })
        .await
    }

    pub async fn next_run(&mut self) -> Value {
        self.frame(json!({"type": "run"})).await
    }

    /// Sends the `finish` of a `run` frame, and says whether it was accepted.
    pub async fn finish(&mut self, run: &Value, fields: Value) -> bool {
        self.send(&finish_of(run, fields)).await;
        let finished = self.frame(with(attempt_of(run), json!({"type": "finished"}))).await;
        finished["accepted"].as_bool().unwrap()
    }

    /// Completes a run with a reply.
    pub async fn complete(&mut self, run: &Value, text: &str) {
        assert!(self.finish(run, json!({"text": text})).await, "the finish of {} was refused", run["run"]);
    }

    /// Asserts that no run is on its way. The refusal of a made-up `finish` is the barrier: it comes
    /// after every frame that earlier commits caused.
    pub async fn assert_no_offer(&mut self) {
        assert!(!self.finish(&json!({"run": "run_barrier", "attempt": 1}), json!({})).await);
        assert!(self.unread.iter().all(|frame| frame["type"] != "run"), "offered: {:?}", self.unread);
    }

    /// Skips WebSocket messages up to one that is `wanted`.
    pub async fn message_where(&mut self, wanted: impl Fn(&Message) -> bool) {
        within("a message", async { while !wanted(&self.socket.next().await.unwrap().unwrap()) {} }).await;
    }

    /// Says goodbye.
    pub async fn close(&mut self) {
        self.try_send(Message::Close(None)).await.unwrap();
    }

    /// Waits for the hub to end the connection.
    pub async fn closed(&mut self) -> Closed {
        within("the hub to close the socket", async {
            loop {
                if let Err(closed) = self.receive().await {
                    return closed;
                }
            }
        })
        .await
    }
}
