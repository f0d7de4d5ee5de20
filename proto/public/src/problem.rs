//! Errors, as RFC 9457 problem documents.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    MalformedRequest,
    InvalidField,
    Unauthorized,
    InvalidSignature,
    StaleTimestamp,
    Forbidden,
    Suspended,
    NotFound,
    MethodNotAllowed,
    RequestTimeout,
    Conflict,
    Moved,
    TooLarge,
    RateLimited,
    PlanLimit,
    Unavailable,
    /// A code from a later version of the protocol.
    #[serde(other)]
    Unknown,
}

impl Code {
    pub fn status(self) -> http::StatusCode {
        use http::StatusCode as Status;
        match self {
            Self::MalformedRequest => Status::BAD_REQUEST,
            Self::InvalidField => Status::UNPROCESSABLE_ENTITY,
            Self::Unauthorized | Self::InvalidSignature | Self::StaleTimestamp => Status::UNAUTHORIZED,
            Self::Forbidden | Self::Suspended => Status::FORBIDDEN,
            Self::NotFound => Status::NOT_FOUND,
            Self::MethodNotAllowed => Status::METHOD_NOT_ALLOWED,
            Self::RequestTimeout => Status::REQUEST_TIMEOUT,
            Self::Conflict => Status::CONFLICT,
            Self::Moved => Status::GONE,
            Self::TooLarge => Status::PAYLOAD_TOO_LARGE,
            Self::RateLimited | Self::PlanLimit => Status::TOO_MANY_REQUESTS,
            Self::Unavailable => Status::SERVICE_UNAVAILABLE,
            Self::Unknown => Status::INTERNAL_SERVER_ERROR,
        }
    }
}

/// An RFC 9457 problem document. Programs act on `code`; `detail` is for people.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub status: u16,
    pub code: Code,
    #[serde(default)]
    pub title: String,
    #[serde(default)]
    pub detail: String,
    /// The path of the offending field, such as `author.id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// Only between a hub's own roles: the request is to be passed on to this instance URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore, value_type = Option<String>)]
    pub forward_to: Option<Box<url::Url>>,
}

impl Problem {
    pub fn new(code: Code, detail: impl Display) -> Self {
        let status = code.status();
        Self {
            status: status.as_u16(),
            code,
            title: status.canonical_reason().unwrap_or_default().to_owned(),
            detail: shortened(detail),
            field: None,
            forward_to: None,
        }
    }

    pub fn invalid(field: impl Display, why: impl Display) -> Self {
        Self::about(Code::InvalidField, field, why)
    }

    pub fn too_large(field: impl Display, limit: usize) -> Self {
        Self::about(Code::TooLarge, field, format_args!("is longer than {limit} bytes"))
    }

    pub fn not_found(what: &str, name: impl Display) -> Self {
        Self::new(Code::NotFound, format_args!("there is no {what} `{name}`"))
    }

    /// Says the same of a missing, wrong, expired and foreign credential, so as to reveal nothing.
    pub fn unauthorized(credential: &str) -> Self {
        Self::new(Code::Unauthorized, format_args!("the {credential} is missing, wrong or expired"))
    }

    pub fn no_instance() -> Self {
        Self::new(Code::NotFound, "there is no instance at this URL")
    }

    pub fn unavailable() -> Self {
        Self::new(Code::Unavailable, "the hub cannot serve this request now; send it again")
    }

    fn about(code: Code, field: impl Display, why: impl Display) -> Self {
        Self { field: Some(shortened(&field)), ..Self::new(code, format_args!("`{field}`: {why}")) }
    }
}

/// A refusal may quote its request, and must not grow with it.
fn shortened(text: impl Display) -> String {
    format!("{:.500}", text.to_string())
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Problem {}
