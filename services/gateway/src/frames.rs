//! What a WebSocket message is to us: a frame, nothing, or a reason to close.

use agenthub_protocol::frame::{DaemonFrame, Finish, Outcome};
use agenthub_protocol::id::RunId;
use agenthub_protocol::json;
use axum::body::Bytes;
use axum::extract::ws::{CloseFrame, Message, close_code};
use serde::Deserialize;
use tokio_tungstenite::tungstenite;

/// What a close frame has room for.
const MAX_REASON_BYTES: usize = 123;

/// Why a connection ends: with a close frame for the daemon, or with nobody left to tell.
pub(crate) struct End(pub Option<CloseFrame>);

impl End {
    pub(crate) fn with(code: u16, reason: &str) -> Self {
        Self(Some(CloseFrame { code, reason: reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into() }))
    }
}

/// A frame with its bytes, or `None` for a ping or pong.
pub(crate) fn read(
    message: Option<Result<Message, axum::Error>>,
) -> Result<Option<(DaemonFrame, Bytes)>, End> {
    match message {
        Some(Ok(Message::Text(text))) => match serde_json::from_str(&text) {
            Ok(frame) => Ok(Some((frame, text.into()))),
            Err(why) => {
                let failure = failed_finish(&text)
                    .ok_or_else(|| End::with(close_code::INVALID, &format!("bad frame: {why}")))?;
                let json = json::encode(&failure).into();
                Ok(Some((DaemonFrame::Finish(failure), json)))
            }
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

/// A result whose content is malformed still says which attempt it ends.
fn failed_finish(text: &str) -> Option<Finish> {
    #[derive(Deserialize)]
    struct Envelope {
        r#type: String,
        run: RunId,
        attempt: u32,
        #[serde(rename = "outcome")]
        _outcome: Outcome,
    }
    let frame = serde_json::from_str::<Envelope>(text).ok().filter(|frame| frame.r#type == "finish")?;
    let message = "A field of the result has the wrong type, or half of a surrogate pair.".to_owned();
    Some(Finish::invalid(frame.run, frame.attempt, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_result_becomes_a_failure_of_its_attempt() {
        for content in [r#""text":"cut \ud83d""#, r#""error":{"code":1}"#] {
            let text =
                format!(r#"{{"type":"finish","run":"run_1","attempt":2,"outcome":"completed",{content}}}"#);
            let Ok(Some((DaemonFrame::Finish(finish), _))) = read(Some(Ok(Message::text(text)))) else {
                panic!("{content}")
            };
            assert_eq!((finish.attempt, finish.error.unwrap().code.as_str()), (2, "invalid_result"));
        }
    }
}
