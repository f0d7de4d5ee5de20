use std::time::Duration;

use agenthub_protocol::limits;
use agenthub_protocol::problem::{Code, Problem};
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::timeout;

use crate::{ReadTimeout, Refusal};

const DISCARDED_BYTES: usize = 32 * limits::BODY;

/// A request's exact bytes, within the limits on size and time.
pub struct RawBody(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let (parts, body) = request.into_parts();
        Self::within(&parts, body, limits::BODY).await
    }
}

impl RawBody {
    pub async fn within(parts: &Parts, mut body: Body, limit: usize) -> Result<Self, Refusal> {
        let &ReadTimeout(patience) = parts.extensions.get().ok_or_else(Problem::unavailable)?;
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large(body, limit, patience));
        }
        match timeout(patience, gather(Limited::new(&mut body, limit))).await {
            Ok(Ok(bytes)) => Ok(Self(bytes)),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large(body, limit, patience)),
            Ok(Err(_)) => Err(Problem::new(Code::MalformedRequest, "the body ended early").into()),
            Err(_) => Err(Problem::new(
                Code::RequestTimeout,
                format_args!("the body took longer than {patience:?}"),
            )
            .into()),
        }
    }
}

/// `collect` would keep each chunk, and with it a read buffer: 40 MiB for a body sent a byte at a time.
async fn gather<B: HttpBody<Data = Bytes> + Unpin>(mut body: B) -> Result<Bytes, B::Error> {
    let mut bytes = Vec::with_capacity(body.size_hint().lower().min(16 << 10) as usize);
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(bytes.into())
}

/// Refuses at once, but reads on for a while: closing under a sender that is still writing resets
/// the connection, and most clients then report that instead of our answer.
fn too_large(body: Body, limit: usize, patience: Duration) -> Refusal {
    let mut body = Limited::new(body, DISCARDED_BYTES);
    tokio::spawn(timeout(patience, async move { while let Some(Ok(_)) = body.frame().await {} }));
    Problem::too_large("body", limit).into()
}
