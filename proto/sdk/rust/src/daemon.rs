use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{DaemonFrame, HubFrame};
use agenthub_protocol::{json, limits};
use futures_util::{SinkExt, StreamExt};
use http::header::AUTHORIZATION;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use crate::{Error, Hub};

/// One connection of a daemon. Timeouts and reconnecting are the caller's business.
pub struct DaemonSocket(WebSocketStream<MaybeTlsStream<TcpStream>>);

#[derive(Debug)]
pub enum Incoming {
    Frame(HubFrame),
    /// A ping or a pong: no content, but proof that the link is alive.
    Heartbeat,
}

impl DaemonSocket {
    /// Opens the socket. The first frame to send is `hello`.
    pub async fn connect(hub: &Hub, token: &Token) -> Result<Self, Error> {
        let url = hub.endpoint(&["daemon"]).as_str().replacen("http", "ws", 1);
        let mut request = url.into_client_request()?;
        let bearer = format!("Bearer {}", token.expose()).parse().map_err(|_| Error::InvalidToken)?;
        request.headers_mut().insert(AUTHORIZATION, bearer);
        let config = WebSocketConfig::default().read_buffer_size(4096).max_message_size(Some(limits::FRAME));
        let (socket, _) = tokio_tungstenite::connect_async_with_config(request, Some(config), true).await?;
        Ok(Self(socket))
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
