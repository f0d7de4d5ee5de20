//! The AgentHub protocol, version 1: everything that crosses the wire between a hub and its
//! platforms, daemons, agents and owner. `docs/protocol.md` is the prose specification.

pub mod action;
pub mod callback;
pub mod connector;
pub mod content;
pub mod credential;
pub mod event;
pub mod frame;
pub mod id;
pub mod json;
pub mod ledger;
pub mod limits;
pub mod name;
pub mod owner;
pub mod problem;
pub mod provider;
pub mod pull;
pub mod question;
pub mod replay;
pub mod rule;
pub mod schedule;
pub mod signature;
pub mod tenancy;
mod text_type;
pub mod transfer;
pub mod trigger;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::problem::Problem;

pub const VERSION: u32 = 1;

/// The answer to `GET /v1`.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Discovery {
    pub protocol: u32,
    pub features: Vec<String>,
}

word_enum! {
    /// What a run may do to its workspace. Ordered, so that `min` narrows.
    #[derive(PartialOrd, Ord, Hash)]
    pub enum Access { None, Read, Write }
}

/// For `skip_serializing_if` on flags that are absent unless set.
fn is_false(flag: &bool) -> bool {
    !flag
}

/// Reads `null` as the field's default, since null means absent.
fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Refuses a text field that is blank or longer than `limit` bytes.
fn check_text(field: &str, text: &str, limit: usize) -> Result<(), Problem> {
    if text.len() > limit {
        Err(Problem::too_large(field, limit))
    } else if text.trim().is_empty() {
        Err(Problem::invalid(field, "is empty"))
    } else {
        Ok(())
    }
}

/// Declares a wire enum whose variants also print and parse as their snake_case names.
macro_rules! word_enum {
    ($(#[$meta:meta])* pub enum $name:ident $variants:tt) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[derive(strum::Display, strum::EnumString, strum::VariantNames)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        $(#[$meta])*
        pub enum $name $variants
    };
}

use word_enum;
