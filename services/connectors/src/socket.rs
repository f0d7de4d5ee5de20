//! A WebSocket that is opened behind the address guard, and notices when it has silently died.

use std::time::Duration;

use futures_util::{FutureExt, SinkExt, StreamExt};
use reqwest::{RequestBuilder, StatusCode, Upgraded, header};
use serde_json::Value;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::http::{Answer, TIMEOUT, no_answer};
use crate::{Error, Result};

const LARGEST_MESSAGE: usize = 2 << 20;
/// The default of 128 KiB would be most of what an idle connection costs.
const READ_BUFFER: usize = 2048;
const FRAMES_AT_ONCE: usize = 256;

pub(crate) struct Socket {
    stream: WebSocketStream<Upgraded>,
    ping_after: Duration,
}

impl Socket {
    pub(crate) async fn open(request: RequestBuilder, ping_after: Duration) -> Result<Self> {
        let request = request.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, "websocket");
        let request = request
            .header(header::SEC_WEBSOCKET_VERSION, 13)
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let response = timeout(TIMEOUT, request.send())
            .await
            .map_err(|_| Error::failed("timeout"))?
            .map_err(no_answer)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Answer {
                status: response.status(),
                headers: response.headers().clone(),
                body: Vec::new(),
            }
            .failure());
        }
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER);
        let config = config.max_message_size(Some(LARGEST_MESSAGE)).max_frame_size(Some(LARGEST_MESSAGE));
        let upgraded = response.upgrade().await.map_err(no_answer)?;
        Ok(Self {
            stream: WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await,
            ping_after,
        })
    }

    pub(crate) async fn send(&mut self, frame: &Value) -> Result<()> {
        self.send_message(Message::text(frame.to_string())).await
    }

    async fn send_message(&mut self, message: Message) -> Result<()> {
        timeout(TIMEOUT, self.stream.send(message)).await.ok().and_then(Result::ok).ok_or_else(closed)
    }

    /// The frames that have come, so that they can share a commit. There may be none.
    pub(crate) async fn receive(&mut self) -> Result<Vec<Value>> {
        let first = match timeout(self.ping_after, self.stream.next()).await {
            Ok(message) => message,
            Err(_) => {
                self.send_message(Message::Ping(Default::default())).await?;
                timeout(self.ping_after, self.stream.next())
                    .await
                    .map_err(|_| Error::failed("the socket fell silent"))?
            }
        };
        let mut frames = Vec::from_iter(read(first)?);
        // An end that is met here is met again by the next call.
        while frames.len() < FRAMES_AT_ONCE
            && let Some(Ok(frame)) = self.stream.next().now_or_never().map(read)
        {
            frames.extend(frame);
        }
        Ok(frames)
    }
}

fn read(message: Option<Result<Message, tungstenite::Error>>) -> Result<Option<Value>> {
    match message {
        Some(Ok(Message::Text(frame))) => Ok(serde_json::from_str(&frame).ok()),
        Some(Ok(Message::Close(_)) | Err(_)) | None => Err(closed()),
        Some(Ok(_)) => Ok(None),
    }
}

fn closed() -> Error {
    Error::failed("the socket was closed")
}
