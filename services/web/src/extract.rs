use std::time::Duration;

use agenthub_protocol::credential::Token;
use agenthub_protocol::problem::{Code, Problem};
use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use crate::Refusal;

/// What the server knows of a request before any role sees it. It arrives as a request extension.
#[derive(Debug, Clone, Copy)]
pub struct Edge {
    /// The instance that the request's URL addresses.
    pub instance: i64,
    /// How long a sender may take over a body, or a daemon over its `hello`.
    pub read_timeout: Duration,
}

impl<S: Sync> FromRequestParts<S> for Edge {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Ok(*parts
            .extensions
            .get()
            .ok_or_else(|| Problem::new(Code::NotFound, "there is no instance at this URL"))?)
    }
}

/// The token of an `Authorization: Bearer` header, not yet checked.
pub struct Bearer(pub Token);

impl<S: Sync> FromRequestParts<S> for Bearer {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        match parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Self(Token::new(token))),
            _ => Err(Problem::unauthorized("bearer token").into()),
        }
    }
}

/// The one parameter of a path.
pub struct Path(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Path {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|why| Problem::new(Code::MalformedRequest, why.body_text()))?.0))
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|why| Problem::new(Code::MalformedRequest, why.body_text()))?.0))
    }
}
