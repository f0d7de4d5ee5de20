use std::time::Duration;

use agenthub_protocol::credential::Token;
use agenthub_protocol::json;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::tenancy::InstanceName;
use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use crate::Refusal;

/// The name of the instance that a request's URL addresses. It arrives as a request extension.
#[derive(Debug, Clone)]
pub struct Addressed(pub InstanceName);

impl<S: Sync> FromRequestParts<S> for Addressed {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Ok(parts.extensions.get().cloned().ok_or_else(Problem::no_instance)?)
    }
}

/// How long a sender may take over a body, or a daemon over its `hello`. Also a request extension.
#[derive(Debug, Clone, Copy)]
pub struct ReadTimeout(pub Duration);

impl<S: Sync> FromRequestParts<S> for ReadTimeout {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Ok(parts.extensions.get().copied().ok_or_else(Problem::unavailable)?)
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

/// A bad parameter is refused by name, as a bad field of a body is.
pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let fields = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let query = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(fields));
        Ok(Self(query.map_err(json::blame)?))
    }
}
