use std::time::Duration;

use agenthub_protocol::limits;
use agenthub_protocol::problem::{Code, Problem};
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::timeout;

use crate::{ReadTimeout, Refusal};

const DISCARDED_BYTES: usize = 32 * limits::BODY;

/// A request's exact bytes, within the limits on size and time.
pub struct RawBody(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let (mut parts, mut body) = request.into_parts();
        let ReadTimeout(patience) = ReadTimeout::from_request_parts(&mut parts, state).await?;
        if body.size_hint().lower() > limits::BODY as u64 {
            return Err(too_large(body, patience));
        }
        match timeout(patience, Limited::new(&mut body, limits::BODY).collect()).await {
            Ok(Ok(collected)) => Ok(Self(collected.to_bytes())),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large(body, patience)),
            Ok(Err(_)) => Err(Problem::new(Code::MalformedRequest, "the body ended early").into()),
            Err(_) => Err(Problem::new(
                Code::RequestTimeout,
                format_args!("the body took longer than {patience:?}"),
            )
            .into()),
        }
    }
}

/// Refuses at once, but reads on for a while: closing under a sender that is still writing resets
/// the connection, and most clients then report that instead of our answer.
fn too_large(body: Body, patience: Duration) -> Refusal {
    let mut body = Limited::new(body, DISCARDED_BYTES);
    tokio::spawn(timeout(patience, async move { while let Some(Ok(_)) = body.frame().await {} }));
    Problem::too_large("body", limits::BODY).into()
}
