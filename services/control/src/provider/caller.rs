//! The caller of the provider API. A handler can reach the store only through this extractor.

use std::sync::Arc;

use agenthub_protocol::credential::Token;
use agenthub_protocol::problem::Problem;
use agenthub_store::Store;
use agenthub_store::provider::ProviderError;
use agenthub_web::{Bearer, Refusal};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use subtle::ConstantTimeEq;

use super::Config;
use crate::Urls;

pub(super) struct Api {
    pub store: Store,
    pub config: Config,
    pub token: Token,
    pub urls: Urls,
}

pub(super) struct Provider(pub Arc<Api>);

impl FromRequestParts<Arc<Api>> for Provider {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        let Bearer(token) = Bearer::from_request_parts(parts, api).await?;
        if bool::from(token.expose().as_bytes().ct_eq(api.token.expose().as_bytes())) {
            Ok(Self(api.clone()))
        } else {
            Err(Problem::unauthorized("provider token").into())
        }
    }
}

pub fn refused(error: impl Into<ProviderError>) -> Problem {
    match error.into() {
        ProviderError::Refused(problem) => problem,
        ProviderError::Store(error) => crate::unavailable(error),
    }
}

pub(super) fn bad_cursor<E>(_: E) -> Problem {
    Problem::invalid("cursor", "must be the `next` of an earlier page")
}
