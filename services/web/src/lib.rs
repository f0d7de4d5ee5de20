//! What the roles that speak HTTP share: extractors and responses that refuse with problem documents.

mod body;
mod extract;
mod forward;
mod openapi;
mod respond;

pub use crate::body::RawBody;
pub use crate::extract::{Addressed, Bearer, Path, Query, ReadTimeout};
pub use crate::forward::Forwarder;
pub use crate::openapi::document;
pub use crate::respond::{Refusal, json, method_not_allowed, not_found};
