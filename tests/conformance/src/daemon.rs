//! A daemon, and its socket.

use std::collections::HashSet;

use futures_util::{SinkExt, StreamExt};
use reqwest::{Method, RequestBuilder, StatusCode, Upgraded};
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::http::{Answer, Client, broken, parse};
use crate::patience::Patience;
use crate::pattern::{Demand, has, with};
use crate::scene::{Kind, Scene, random_word};
use crate::stop::{Checked, ensure, failed};

pub fn attempt_of(run: &Value) -> Value {
    json!({"run": run["run"], "attempt": run["attempt"]})
}

/// A frame of that type about the attempt.
pub fn frame_about(run: &Value, kind: &str) -> Value {
    with(attempt_of(run), json!({"type": kind}))
}

fn handshake(client: &Client) -> RequestBuilder {
    client
        .request(Method::GET, "/v1/daemon")
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", generate_key())
}

/// Demands that the client's credential opens no socket.
pub async fn is_turned_away(client: &Client) -> Checked {
    client.send(handshake(client)).await?.problem(401, "unauthorized")
}

#[derive(Clone)]
pub struct Daemon {
    pub path: String,
    pub client: Client,
    agents: Value,
}

impl Scene<'_> {
    /// A daemon of the scene's agent, which is not connected yet.
    pub async fn daemon(&self) -> Checked<Daemon> {
        self.daemon_of(json!([self.own_agent()])).await
    }

    pub async fn daemon_of(&self, agents: Value) -> Checked<Daemon> {
        let path = Kind::Daemon.path(&self.own(Kind::Daemon, &random_word()));
        let created = self.owner.put(&path, json!({"agents": agents})).await?.status(201)?;
        Ok(Daemon { path, client: self.anonymous.bearer(created.text("token")?), agents })
    }
}

impl Daemon {
    /// The same daemon, with the token in `answer`.
    pub fn with_token_of(&self, answer: &Value) -> Checked<Self> {
        Ok(Self { client: self.client.bearer(answer.text("token")?), ..self.clone() })
    }

    /// A socket on which nothing has been said.
    pub async fn open(&self) -> Checked<Link> {
        let response = self.client.start(handshake(&self.client)).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(failed("a WebSocket", Answer::read(response).await?));
        }
        let stream = response.upgrade().await.map_err(broken)?;
        Ok(Link {
            socket: WebSocketStream::from_raw_socket(stream, Role::Client, None).await,
            patience: self.client.patience.clone(),
            welcome: Value::Null,
            unclaimed: Vec::new(),
            offered: HashSet::new(),
        })
    }

    pub fn hello(&self, changes: Value) -> Value {
        with(
            json!({"type": "hello", "protocol": 1, "agents": self.agents, "slots": 16, "running": []}),
            changes,
        )
    }

    pub async fn connect_with(&self, changes: Value) -> Checked<Link> {
        let mut link = self.open().await?;
        let hello = self.hello(changes);
        link.offered.extend(hello.list("running")?.iter().map(Value::to_string));
        link.send(&hello).await?;
        link.welcome = link.frame(json!({})).await?;
        link.welcome.must_have(json!({"type": "welcome"}))?;
        Ok(link)
    }

    pub async fn connect(&self) -> Checked<Link> {
        self.connect_with(json!({})).await
    }

    pub async fn connect_holding(&self, run: &Value) -> Checked<Link> {
        self.connect_with(json!({"running": [attempt_of(run)]})).await
    }
}

enum Incoming {
    Frame(Value),
    Closed(u16),
}

pub struct Link {
    socket: WebSocketStream<Upgraded>,
    patience: Patience,
    pub welcome: Value,
    /// Frames that came while the check waited for another.
    unclaimed: Vec<Value>,
    /// The attempts that the daemon holds, or has held.
    offered: HashSet<String>,
}

impl Link {
    pub async fn send(&mut self, frame: &Value) -> Checked {
        self.send_raw(Message::text(frame.to_string())).await
    }

    pub async fn send_raw(&mut self, message: Message) -> Checked {
        let sent = self.patience.within(self.socket.send(message)).await?;
        sent.ok_or_else(|| failed("the hub to read a frame", "a full socket"))?.map_err(broken)
    }

    async fn receive(&mut self) -> Checked<Incoming> {
        const NO_CODE: u16 = 1005;
        const DROPPED: u16 = 1006;
        loop {
            match self.socket.next().await {
                Some(Ok(Message::Text(text))) => {
                    let frame = parse(&text)?;
                    // An attempt may be pushed twice.
                    if frame["type"] != "run" || self.offered.insert(attempt_of(&frame).to_string()) {
                        return Ok(Incoming::Frame(frame));
                    }
                }
                Some(Ok(Message::Close(close))) => {
                    return Ok(Incoming::Closed(close.map_or(NO_CODE, |close| close.code.into())));
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return Ok(Incoming::Closed(DROPPED)),
            }
        }
    }

    /// Waits for a frame that matches `pattern`.
    pub async fn frame(&mut self, pattern: Value) -> Checked<Value> {
        let (patience, expected) = (self.patience.clone(), format!("a frame with {pattern}"));
        let search = async {
            loop {
                if let Some(place) = self.unclaimed.iter().position(|frame| has(frame, &pattern)) {
                    return Ok(self.unclaimed.remove(place));
                }
                match self.receive().await? {
                    Incoming::Frame(frame) => self.unclaimed.push(frame),
                    Incoming::Closed(code) => {
                        return Err(failed(&expected, format_args!("close code {code}")));
                    }
                }
            }
        };
        let found = patience.within(search).await?;
        found.unwrap_or_else(|| Err(failed(&expected, format_args!("only {}", json!(self.unclaimed)))))
    }

    pub async fn closes_with(&mut self, expected: u16) -> Checked {
        let patience = self.patience.clone();
        let end = async {
            loop {
                if let Incoming::Closed(code) = self.receive().await? {
                    return ensure(code == expected, format_args!("close code {expected}"), code);
                }
            }
        };
        let ended = patience.within(end).await?;
        ended
            .unwrap_or_else(|| Err(failed(format_args!("close code {expected}"), "a socket that stays open")))
    }

    pub async fn next_run(&mut self) -> Checked<Value> {
        self.frame(json!({"type": "run"})).await
    }

    /// Sends a result, which is `completed` unless `fields` say otherwise, and returns the `finished`.
    pub async fn try_finish(&mut self, run: &Value, fields: Value) -> Checked<Value> {
        self.send(&with(with(frame_about(run, "finish"), json!({"outcome": "completed"})), fields)).await?;
        self.frame(frame_about(run, "finished")).await
    }

    pub async fn finish(&mut self, run: &Value, fields: Value) -> Checked {
        self.try_finish(run, fields).await?.must_have(json!({"accepted": true}))
    }

    pub async fn complete(&mut self, run: &Value, text: &str) -> Checked {
        self.finish(run, json!({"text": text})).await
    }

    pub async fn finish_in_vain(&mut self, run: &Value) -> Checked {
        self.try_finish(run, json!({"text": "In vain."})).await?.must_have(json!({"accepted": false}))
    }

    /// Demands that no run is on its way, by waiting for the answer to a later frame.
    pub async fn has_no_offer(&mut self) -> Checked {
        self.try_finish(&json!({"run": format!("run_{}", random_word()), "attempt": 1}), json!({})).await?;
        let offer = self.unclaimed.iter().find(|frame| frame["type"] == "run");
        offer.map_or(Ok(()), |offer| Err(failed("no further run", offer)))
    }
}
