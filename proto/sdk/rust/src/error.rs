use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::signature::SignatureError;
use http::StatusCode;
use tokio_tungstenite::tungstenite;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not an instance URL such as http://127.0.0.1:7420")]
    InvalidUrl(String),
    #[error("the token has characters that no token has")]
    InvalidToken,
    /// The hub understood the request and said no.
    #[error(transparent)]
    Refused(#[from] Problem),
    /// An error without a problem document, as a proxy or another program would send.
    #[error("the server answered {0}, and not as a hub does")]
    Status(StatusCode),
    #[error("cannot reach the hub")]
    Http(#[from] reqwest::Error),
    #[error("the connection to the hub failed")]
    Socket(#[source] Box<tungstenite::Error>),
    #[error("the hub closed the connection ({code}): {reason}")]
    Closed { code: u16, reason: String },
    #[error("the message is not what the protocol says")]
    Decode(#[from] serde_json::Error),
    #[error(transparent)]
    Signature(#[from] SignatureError),
}

impl Error {
    pub(crate) fn from_answer(status: StatusCode, body: &[u8]) -> Self {
        serde_json::from_slice(body).map_or(Self::Status(status), Self::Refused)
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        let passes = |status: u16| status >= 500 || status == 408 || status == 429;
        match self {
            Self::Refused(problem) => passes(problem.status) || problem.code == Code::Suspended,
            Self::Status(status) => passes(status.as_u16()),
            Self::Http(error) => !error.is_builder(),
            Self::Socket(_) => true,
            Self::Closed { code, .. } => !agenthub_protocol::frame::close::is_final(*code),
            Self::InvalidUrl(_) | Self::InvalidToken | Self::Decode(_) | Self::Signature(_) => false,
        }
    }
}

impl From<tungstenite::Error> for Error {
    fn from(error: tungstenite::Error) -> Self {
        Self::Socket(Box::new(error))
    }
}
