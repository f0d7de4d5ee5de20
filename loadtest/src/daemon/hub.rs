//! As much of a hub as one daemon needs.

use agenthub_protocol::Access;
use agenthub_protocol::frame::{DaemonFrame, Outcome};
use anyhow::{Context, Result, ensure};
use futures_util::stream::SplitSink;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;

use crate::wait::PATIENCE;

pub struct Hub(TcpListener);

pub struct Link {
    sink: SplitSink<WebSocketStream<TcpStream>, Message>,
    frames: mpsc::Receiver<String>,
    runs: u32,
}

impl Hub {
    pub async fn listen() -> Result<Self> {
        Ok(Self(TcpListener::bind("127.0.0.1:0").await?))
    }

    pub fn url(&self) -> Result<String> {
        Ok(format!("http://{}", self.0.local_addr()?))
    }

    pub async fn accept(&self) -> Result<Link> {
        let (stream, _) =
            timeout(PATIENCE / 5, self.0.accept()).await.context("the daemon did not connect")??;
        stream.set_nodelay(true)?;
        let (sink, mut messages) = tokio_tungstenite::accept_async(stream).await?.split();
        let (sender, frames) = mpsc::channel(64);
        // Reading answers the daemon's pings, so it goes on while the baseline is taken.
        tokio::spawn(async move {
            while let Some(Ok(message)) = messages.next().await {
                if let Message::Text(text) = message {
                    let _ = sender.send(text.to_string()).await;
                }
            }
        });
        let mut link = Link { sink, frames, runs: 0 };
        let DaemonFrame::Hello(hello) = link.receive().await? else { anyhow::bail!("no hello came") };
        link.send(json!({"type": "welcome", "agents": hello.agents})).await?;
        Ok(link)
    }
}

impl Link {
    /// Returns the run's id.
    pub async fn offer(&mut self, agent: &str, access: Access, session: &str) -> Result<String> {
        self.runs += 1;
        let run = format!("run_{}", self.runs);
        self.send(json!({
            "type": "run", "run": run, "attempt": 1, "token": "ahr_benchmark", "agent": agent,
            "platform": "tracker", "thread": session, "access": access, "actions": ["reply"],
            "session": {"id": format!("ses_{session}")},
            "messages": [{"author": {"id": "u7"}, "text": "hello"}], "material": [],
        }))
        .await?;
        Ok(run)
    }

    pub async fn cancel(&mut self, run: &str) -> Result<()> {
        self.send(json!({"type": "cancel", "run": run, "attempt": 1})).await
    }

    /// Waits for a run's result, acknowledges it, and returns its text.
    pub async fn finish(&mut self, run: &str, expected: Outcome) -> Result<String> {
        loop {
            if let DaemonFrame::Finish(finish) = self.receive().await?
                && finish.run.as_str() == run
            {
                ensure!(finish.outcome == expected, "{run} ended {:?}: {:?}", finish.outcome, finish.error);
                self.send(json!({"type": "finished", "run": run, "attempt": 1, "accepted": true})).await?;
                return Ok(finish.text.unwrap_or_default());
            }
        }
    }

    async fn send(&mut self, frame: Value) -> Result<()> {
        Ok(self.sink.send(Message::text(frame.to_string())).await?)
    }

    async fn receive(&mut self) -> Result<DaemonFrame> {
        let frame = timeout(PATIENCE, self.frames.recv()).await.context("the daemon sent nothing")?;
        Ok(serde_json::from_str(&frame.context("the daemon hung up")?)?)
    }
}
