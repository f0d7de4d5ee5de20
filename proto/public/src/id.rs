//! Ids that the hub issues. Clients treat the part after the prefix as opaque; it is always safe in
//! a file name, a git ref and a URL.

use std::fmt::Display;
use std::str::FromStr;

use crate::text_type::text_type;

#[derive(Debug, thiserror::Error)]
#[error("expected an id such as `{0}01K…`")]
pub struct InvalidId(&'static str);

macro_rules! id {
    ($(#[$meta:meta])* $name:ident, $prefix:literal) => {
        text_type!($(#[$meta])* $name);

        impl $name {
            pub fn from_suffix(suffix: impl Display) -> Self {
                Self(format!("{}{suffix}", $prefix).into())
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                match text.strip_prefix($prefix) {
                    Some(suffix) if is_valid_suffix(suffix) => Ok(Self(text.into())),
                    _ => Err(InvalidId($prefix)),
                }
            }
        }
    };
}

fn is_valid_suffix(suffix: &str) -> bool {
    (1..=64).contains(&suffix.len())
        && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
}

id!(
    /// `evt_…`
    EventId,
    "evt_"
);
id!(
    /// `run_…`
    RunId,
    "run_"
);
id!(
    /// `ses_…`
    SessionId,
    "ses_"
);
id!(
    /// `dlv_…`
    DeliveryId,
    "dlv_"
);
