//! One daemon's connection, from `hello` to close.
//!
//! An idle connection is mostly this task's future, so whatever runs only now and then is boxed.

use std::convert::Infallible;
use std::time::Duration;

use agenthub_bus::Route;
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{self, DaemonFrame, Finish, HubFrame, Outcome, close};
use agenthub_protocol::tenancy::InstanceName;
use agenthub_protocol::{VERSION, json};
use agenthub_rpc::from_socket::{Hello, Report};
use agenthub_rpc::to_socket::{Close, Offer, Order};
use agenthub_rpc::{Attempt, AuthenticateResponse, Socket};
use agenthub_telemetry::{Span, metrics};
use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket, close_code};
use futures_util::SinkExt;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Gateway;
use crate::frames::{End, read};
use crate::held::HeldRuns;
use crate::switchboard::Orders;

pub(crate) const MAX_RUNNING: usize = 4096;
const PING_INTERVAL: Duration = Duration::from_secs(20);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// A `hello`, or its answer, can be lost with a hub.
const WELCOME_TIMEOUT: Duration = Duration::from_secs(8);
/// For all that one frame, order or timer sets off.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    gateway: Gateway,
    socket: WebSocket,
    instance: InstanceName,
    id: Socket,
    orders: Orders,
    held: HeldRuns,
    heard_at: Instant,
    ping_at: Instant,
    /// A close that is ordered for later: by the hub when a token runs out, or by a drain.
    closing: Option<(Instant, End)>,
}

enum Step {
    Frame(Box<DaemonFrame>, Bytes),
    Order(Box<Order>),
    Time,
}

impl Connection {
    pub(crate) fn new(
        gateway: Gateway,
        socket: WebSocket,
        instance: InstanceName,
        daemon: AuthenticateResponse,
    ) -> Self {
        let (id, orders) = gateway.switchboard.plug_in(daemon);
        let (heard_at, held) = (Instant::now(), HeldRuns::default());
        Self {
            gateway,
            socket,
            instance,
            id,
            orders,
            held,
            heard_at,
            ping_at: heard_at + PING_INTERVAL,
            closing: None,
        }
    }

    pub(crate) async fn serve(mut self: Box<Self>, token: Token, patience: Duration) {
        metrics::sockets(1);
        let Err(end) = self.converse(token, patience).await;
        Box::pin(self.close(end)).await;
        metrics::sockets(-1);
    }

    async fn converse(&mut self, token: Token, patience: Duration) -> Result<Infallible, End> {
        Box::pin(self.open(token, patience)).await?;
        loop {
            let deadlines = [self.held.flush_at(), self.closing.as_ref().map(|(at, _)| *at)];
            let wake_at = deadlines.into_iter().flatten().fold(self.ping_at, Instant::min);
            let step = tokio::select! {
                message = self.socket.recv() => {
                    self.heard_at = Instant::now();
                    let Some((frame, json)) = read(message)? else { continue };
                    Step::Frame(Box::new(frame), json)
                }
                order = self.orders.recv() => Step::Order(order.ok_or_else(unplugged)?),
                () = sleep_until(wake_at) => Step::Time,
            };
            Box::pin(timeout(STEP_TIMEOUT, self.take(step))).await.map_err(|_| End(None))??;
        }
    }

    async fn take(&mut self, step: Step) -> Result<(), End> {
        match step {
            Step::Frame(frame, json) => self.on_frame(*frame, json).await,
            Step::Order(order) => self.obey_all([*order]).await,
            Step::Time => self.on_time().await,
        }
    }

    fn route(&self) -> Route {
        Route {
            gateway: self.gateway.switchboard.id.to_string(),
            socket: self.id.number,
            opened_at: self.id.opened_at,
        }
    }

    async fn open(&mut self, token: Token, patience: Duration) -> Result<(), End> {
        let json = timeout(patience, self.hello())
            .await
            .map_err(|_| End::with(close_code::POLICY, "no hello came"))??;
        self.gateway.routes.register(self.id.instance, self.id.daemon, self.route()).await;
        let greeting = async {
            self.report(Report::Hello(Hello { token: token.expose().to_owned(), json })).await;
            self.welcome().await
        };
        timeout(WELCOME_TIMEOUT, greeting)
            .await
            .map_err(|_| End::with(close_code::AGAIN, "no hub answered"))?
    }

    async fn hello(&mut self) -> Result<Bytes, End> {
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
            self.held.add(attempt.run.as_str(), attempt.attempt, || None);
        }
        Ok(json)
    }

    /// Holds back whatever overtakes the `welcome` by way of another hub.
    async fn welcome(&mut self) -> Result<(), End> {
        let mut early = Vec::new();
        loop {
            match *self.orders.recv().await.ok_or_else(unplugged)? {
                welcome @ Order::Welcome(_) => {
                    return self.obey_all([welcome].into_iter().chain(early)).await;
                }
                Order::Close(close) => self.close_after(&close)?,
                order => early.push(order),
            }
        }
    }

    async fn close(&mut self, End(frame): End) {
        // Waiting for the daemon's own close keeps a reset from overtaking ours.
        let farewell = timeout(CLOSE_TIMEOUT, async {
            let gives_reason = frame.is_some();
            let _ = self.socket.send(Message::Close(frame)).await;
            while let Some(Ok(message)) = self.socket.recv().await {
                if matches!(message, Message::Close(_)) {
                    return;
                }
            }
            // After an oversize frame nothing more can be read, and closing on unread bytes is a reset.
            if gives_reason {
                std::future::pending().await
            }
        });
        let _ = tokio::join!(self.gateway.switchboard.unplug(&self.instance, self.id), farewell);
        self.gateway.routes.unregister(self.id.instance, self.id.daemon, &self.route()).await;
    }

    async fn on_frame(&mut self, frame: DaemonFrame, json: Bytes) -> Result<(), End> {
        match frame {
            DaemonFrame::Activity(it) => {
                let passed = self.held.pace(it.run.as_str(), it.attempt, json, Instant::now());
                self.report_activities(passed).await;
            }
            DaemonFrame::Finish(it) => {
                let last = self.held.settle(it.run.as_str(), it.attempt, Instant::now());
                self.report_activities(last).await;
                self.report(Report::FinishJson(json)).await;
            }
            DaemonFrame::Hello(_) => return Err(End::with(close_code::POLICY, "hello comes once")),
            DaemonFrame::Unknown => {}
        }
        Ok(())
    }

    /// Obeys these orders and every other that is waiting, in one write.
    async fn obey_all(&mut self, orders: impl IntoIterator<Item = Order>) -> Result<(), End> {
        let mut orders = orders.into_iter();
        while let Some(order) = orders.next().or_else(|| self.orders.try_recv().ok().map(|order| *order)) {
            if let Some(frame) = self.obey(order).await? {
                self.socket.feed(Message::text(frame)).await.map_err(|_| End(None))?;
            }
        }
        self.socket.flush().await.map_err(|_| End(None))
    }

    /// The frame to send, if any.
    async fn obey(&mut self, order: Order) -> Result<Option<String>, End> {
        match order {
            Order::Welcome(frame) | Order::Frame(frame) => Ok(Some(frame)),
            Order::Offer(Offer { attempt, frame, confirm, traceparent }) => {
                let attempt = attempt.unwrap_or_default();
                let span = || {
                    Some(Span::child("daemon.run", traceparent.as_deref()))
                        .inspect(|span| span.set("agenthub.run", &attempt.run))
                };
                let is_new = self.held.add(&attempt.run, attempt.attempt, span);
                if confirm {
                    self.report(Report::Confirmed(attempt)).await;
                }
                Ok(is_new.then_some(frame))
            }
            Order::Forget(_) => Ok(None),
            Order::Cancel(attempt) => Ok(self.cancel(attempt).await),
            Order::Close(close) => self.close_after(&close).map(|()| None),
        }
    }

    /// A cancellation that overtook its offer is answered here, and the offer dropped when it comes.
    async fn cancel(&mut self, Attempt { run, attempt }: Attempt) -> Option<String> {
        let id = run.parse().ok()?;
        if !self.held.add(&run, attempt, || None) {
            return Some(json::encode(&HubFrame::Cancel(frame::Attempt { run: id, attempt })));
        }
        self.held.settle(&run, attempt, Instant::now());
        self.report(Report::FinishJson(json::encode(&Finish::new(id, attempt, Outcome::Cancelled)).into()))
            .await;
        None
    }

    fn close_after(&mut self, close: &Close) -> Result<(), End> {
        let end = End::with(close.code.try_into().unwrap_or(close_code::ERROR), &close.reason);
        if close.after_ms == 0 {
            return Err(end);
        }
        let at = Instant::now() + Duration::from_millis(close.after_ms);
        if self.closing.as_ref().is_none_or(|(planned, _)| at < *planned) {
            self.closing = Some((at, end));
        }
        Ok(())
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
            self.held.forget_settled(now);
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

    async fn report(&mut self, report: Report) {
        self.gateway.switchboard.report(&self.instance, self.id, report).await;
    }
}

fn unplugged() -> End {
    End::with(close_code::AGAIN, "this gateway cannot serve the connection; connect again")
}
