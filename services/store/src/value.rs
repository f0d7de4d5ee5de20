//! The three kinds of value that both databases agree on.

use agenthub_domain::catalog::{DaemonId, PlatformId};
use agenthub_domain::credential::TokenHash;
use agenthub_domain::record::{InstanceId, Queue};
use agenthub_domain::time::Millis;
use agenthub_protocol::problem::Problem;

use crate::console::PersonId;

/// NULLs have a type, because Postgres needs one.
#[derive(Debug, Clone)]
pub(crate) enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Blob(Vec<u8>),
}

impl Value {
    /// Postgres cannot hold NUL in text, and its own error would pass for an outage. An import can bring one.
    pub(crate) fn checked(self) -> Result<Self, Problem> {
        match &self {
            Self::Text(Some(text)) if text.contains('\0') => {
                Err(Problem::invalid("body", "contains a NUL character"))
            }
            _ => Ok(self),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Int(_) => size_of::<i64>(),
            Self::Text(text) => text.as_ref().map_or(0, String::len),
            Self::Blob(bytes) => bytes.len(),
        }
    }
}

/// A `Vec<Value>` of anything that converts.
macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$($crate::value::Value::from($value)),*] };
}
pub(crate) use values;

macro_rules! conversions {
    ($($type:ty => |$it:ident| $value:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($it: $type) -> Self {
                $value
            }
        }
    )*};
}

conversions! {
    i64 => |it| Self::Int(Some(it));
    usize => |it| Self::Int(i64::try_from(it).ok());
    InstanceId => |it| it.0.into();
    PlatformId => |it| it.0.into();
    DaemonId => |it| it.0.into();
    PersonId => |it| it.0.into();
    &TokenHash => |it| it.as_str().into();
    Millis => |it| it.0.into();
    Option<Millis> => |it| Self::Int(it.map(|moment| moment.0));
    String => |it| Self::Text(Some(it));
    &str => |it| it.to_owned().into();
    Option<&str> => |it| Self::Text(it.map(str::to_owned));
    Vec<u8> => |it| Self::Blob(it);
    &Queue => |it| Some(it).into();
    Option<&Queue> => |it| Self::Text(it.map(|queue| format!("{}/{}", queue.agent, queue.daemon.map_or(0, |id| id.0))));
}
