//! One daemon's connection, from `hello` to close.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::VERSION;
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{DaemonFrame, close};
use agenthub_rpc::FromSocket;
use agenthub_rpc::from_socket::{Disconnected, Hello, Report};
use agenthub_rpc::to_socket::{Close, Offer, Order};
use agenthub_web::Edge;
use axum::body::Bytes;
use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use futures_util::SinkExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::tungstenite;

use crate::Shared;
use crate::held::HeldRuns;

pub(crate) const MAX_RUNNING: usize = 4096;
const PING_INTERVAL: Duration = Duration::from_secs(20);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// What a close frame has room for.
const MAX_REASON_BYTES: usize = 123;

/// Why a connection ends: with a close frame for the daemon, or with nobody left to tell.
struct End(Option<CloseFrame>);

impl End {
    fn with(code: u16, reason: &str) -> Self {
        Self(Some(CloseFrame { code, reason: reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into() }))
    }
}

pub(crate) struct Connection {
    gateway: Arc<Shared>,
    socket: WebSocket,
    edge: Edge,
    daemon: i64,
    number: u64,
    orders: mpsc::Receiver<Order>,
    held: HeldRuns,
    heard_at: Instant,
    ping_at: Instant,
    /// A close that the hub has ordered for later, when a rotated token runs out.
    closing: Option<(Instant, End)>,
}

impl Connection {
    pub(crate) fn new(gateway: Arc<Shared>, socket: WebSocket, edge: Edge, daemon: i64) -> Self {
        let (number, orders) = gateway.register();
        let (heard_at, held) = (Instant::now(), HeldRuns::default());
        Self {
            gateway,
            socket,
            edge,
            daemon,
            number,
            orders,
            held,
            heard_at,
            ping_at: heard_at + PING_INTERVAL,
            closing: None,
        }
    }

    pub(crate) async fn serve(mut self, token: Token) {
        let shutdown = self.gateway.shutdown.clone();
        let ended = shutdown.run_until_cancelled(self.converse(token)).await;
        let Err(End(close)) =
            ended.unwrap_or_else(|| Err(End::with(close_code::RESTART, "the hub is restarting")));
        self.gateway.sockets().remove(&self.number);
        self.report(Report::Disconnected(Disconnected {})).await;
        // Waiting for the daemon's own close keeps a reset from overtaking ours.
        let _ = timeout(CLOSE_TIMEOUT, async {
            let _ = self.socket.send(Message::Close(close)).await;
            while let Some(Ok(_)) = self.socket.recv().await {}
        })
        .await;
    }

    async fn converse(&mut self, token: Token) -> Result<Infallible, End> {
        timeout(self.edge.read_timeout, self.hello(token))
            .await
            .map_err(|_| End::with(close_code::POLICY, "no hello came"))??;
        loop {
            let deadlines = [self.held.flush_at(), self.closing.as_ref().map(|(at, _)| *at)];
            let wake_at = deadlines.into_iter().flatten().fold(self.ping_at, Instant::min);
            tokio::select! {
                message = self.socket.recv() => {
                    self.heard_at = Instant::now();
                    if let Some((frame, json)) = read(message)? {
                        self.on_frame(frame, json).await?;
                    }
                }
                order = self.orders.recv() => {
                    let order = order.ok_or_else(|| End::with(close_code::AGAIN, "this connection fell too far behind"))?;
                    timeout(WRITE_TIMEOUT, self.obey_all(order)).await.map_err(|_| End(None))??;
                }
                () = sleep_until(wake_at) => timeout(WRITE_TIMEOUT, self.on_time()).await.map_err(|_| End(None))??,
            }
        }
    }

    async fn hello(&mut self, token: Token) -> Result<(), End> {
        let (hello, json) = loop {
            match read(self.socket.recv().await)? {
                Some((DaemonFrame::Hello(hello), json)) => break (hello, json),
                Some(_) => return Err(End::with(close_code::POLICY, "the first frame must be hello")),
                None => {}
            }
        };
        if hello.protocol != VERSION {
            return Err(End::with(
                close::UNSUPPORTED_PROTOCOL,
                &format!("this hub speaks protocol {VERSION}"),
            ));
        }
        if hello.running.len().max(hello.agents.len()) > MAX_RUNNING {
            return Err(End::with(
                close_code::POLICY,
                &format!("hello may list {MAX_RUNNING} runs and as many agents"),
            ));
        }
        for attempt in &hello.running {
            self.held.add(attempt.run.as_str(), attempt.attempt);
        }
        self.report(Report::Hello(Hello { token: token.expose().to_owned(), json })).await;
        Ok(())
    }

    async fn on_frame(&mut self, frame: DaemonFrame, json: Bytes) -> Result<(), End> {
        match frame {
            DaemonFrame::Activity(it) => {
                let passed = self.held.pace(it.run.as_str(), it.attempt, json, Instant::now());
                self.report_activities(passed).await;
            }
            DaemonFrame::Finish(it) => {
                let last = self.held.finish(it.run.as_str(), it.attempt);
                self.report_activities(last).await;
                self.report(Report::FinishJson(json)).await;
            }
            DaemonFrame::Hello(_) => return Err(End::with(close_code::POLICY, "hello comes once")),
            DaemonFrame::Unknown => {}
        }
        Ok(())
    }

    /// Obeys every order that is waiting, in one write.
    async fn obey_all(&mut self, first: Order) -> Result<(), End> {
        let mut next = Some(first);
        while let Some(order) = next {
            if let Some(frame) = self.obey(order).await? {
                self.socket.feed(Message::text(frame)).await.map_err(|_| End(None))?;
            }
            next = self.orders.try_recv().ok();
        }
        self.socket.flush().await.map_err(|_| End(None))
    }

    /// The frame to send, if any.
    async fn obey(&mut self, order: Order) -> Result<Option<String>, End> {
        match order {
            Order::Frame(frame) => Ok(Some(frame)),
            Order::Offer(Offer { attempt, frame, confirm }) => {
                let attempt = attempt.unwrap_or_default();
                let is_new = self.held.add(&attempt.run, attempt.attempt);
                if confirm {
                    self.report(Report::Confirmed(attempt)).await;
                }
                Ok(is_new.then_some(frame))
            }
            Order::Close(Close { code, reason, after_ms }) => {
                let end = End::with(code.try_into().unwrap_or(close_code::ERROR), &reason);
                if after_ms == 0 {
                    return Err(end);
                }
                self.closing = Some((Instant::now() + Duration::from_millis(after_ms), end));
                Ok(None)
            }
        }
    }

    async fn on_time(&mut self) -> Result<(), End> {
        let now = Instant::now();
        if let Some((_, end)) = self.closing.take_if(|(at, _)| *at <= now) {
            return Err(end);
        }
        let waiting = self.held.flush(now);
        self.report_activities(waiting).await;
        if self.ping_at <= now {
            if self.heard_at + SILENCE_LIMIT <= now {
                return Err(End::with(close_code::AWAY, "no answer to pings"));
            }
            self.ping_at = now + PING_INTERVAL;
            self.socket.send(Message::Ping(Bytes::new())).await.map_err(|_| End(None))?;
        }
        Ok(())
    }

    async fn report_activities(&mut self, activities: impl IntoIterator<Item = Bytes>) {
        for json in activities {
            self.report(Report::ActivityJson(json)).await;
        }
    }

    /// Fails only once the link to the hub is gone, which ends the whole gateway.
    async fn report(&mut self, report: Report) {
        let message = FromSocket {
            instance: self.edge.instance,
            daemon: self.daemon,
            socket: self.number,
            report: Some(report),
        };
        let _ = self.gateway.reports.send(message).await;
    }
}

/// A frame with its bytes, or `None` for a ping or pong.
fn read(message: Option<Result<Message, axum::Error>>) -> Result<Option<(DaemonFrame, Bytes)>, End> {
    match message {
        Some(Ok(Message::Text(text))) => match serde_json::from_str(&text) {
            Ok(frame) => Ok(Some((frame, text.into()))),
            Err(why) => Err(End::with(close_code::INVALID, &format!("bad frame: {why}"))),
        },
        Some(Ok(Message::Ping(_) | Message::Pong(_))) => Ok(None),
        Some(Ok(Message::Binary(_))) => {
            Err(End::with(close_code::UNSUPPORTED, "frames are JSON text, not binary"))
        }
        Some(Ok(Message::Close(_))) | None => Err(End(None)),
        Some(Err(error)) => Err(match error.into_inner().downcast_ref() {
            Some(tungstenite::Error::Capacity(_)) => End::with(close_code::SIZE, "a frame holds up to 2 MiB"),
            Some(tungstenite::Error::Utf8(_)) => End::with(close_code::INVALID, "bad frame: not UTF-8"),
            _ => End::with(close_code::PROTOCOL, "not a WebSocket frame"),
        }),
    }
}
