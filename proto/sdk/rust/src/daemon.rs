use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{DaemonFrame, HubFrame};
use agenthub_protocol::{json, limits};
use futures_util::{SinkExt, StreamExt};
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::{HeaderValue, Method, StatusCode};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use crate::{Error, Hub};

/// One connection of a daemon. Timeouts and reconnecting are the caller's business.
pub struct DaemonSocket(WebSocketStream<reqwest::Upgraded>);

#[derive(Debug)]
pub enum Incoming {
    Frame(HubFrame),
    /// A ping or a pong: no content, but proof that the link is alive.
    Heartbeat,
}

impl DaemonSocket {
    /// Opens the socket. The first frame to send is `hello`.
    ///
    /// It is an upgraded request of the hub's HTTP client, and so has its proxy and certificates.
    pub async fn connect(hub: &Hub, token: &Token) -> Result<Self, Error> {
        HeaderValue::from_str(token.expose()).map_err(|_| Error::InvalidToken)?;
        let key = generate_key();
        let answer = hub
            .request(Method::GET, &["daemon"])
            .request
            .bearer_auth(token.expose())
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, &key)
            .send()
            .await?;
        let status = answer.status();
        let proof = answer.headers().get(SEC_WEBSOCKET_ACCEPT);
        let is_accepted = proof.is_some_and(|proof| *proof == derive_accept_key(key.as_bytes()));
        if status != StatusCode::SWITCHING_PROTOCOLS || !is_accepted {
            return Err(Error::from_answer(status, &answer.bytes().await.unwrap_or_default()));
        }
        let config = WebSocketConfig::default().read_buffer_size(4096).max_message_size(Some(limits::FRAME));
        Ok(Self(WebSocketStream::from_raw_socket(answer.upgrade().await?, Role::Client, Some(config)).await))
    }

    pub async fn send(&mut self, frame: &DaemonFrame) -> Result<(), Error> {
        Ok(self.0.send(Message::text(json::encode(frame))).await?)
    }

    pub async fn ping(&mut self) -> Result<(), Error> {
        Ok(self.0.send(Message::Ping(Default::default())).await?)
    }

    /// Waits for the next message, answering the hub's pings. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Incoming, Error> {
        match self.0.next().await.transpose()? {
            Some(Message::Text(text)) => Ok(Incoming::Frame(serde_json::from_str(&text)?)),
            Some(Message::Close(Some(close))) => {
                Err(Error::Closed { code: close.code.into(), reason: close.reason.to_string() })
            }
            Some(Message::Close(None)) | None => {
                Err(Error::Closed { code: CloseCode::Abnormal.into(), reason: "no reason given".to_owned() })
            }
            Some(_) => Ok(Incoming::Heartbeat),
        }
    }

    pub async fn close(mut self) -> Result<(), Error> {
        Ok(self.0.close(None).await?)
    }
}
