//! The state of an instance, row by row.
//!
//! These types are stored and exported as JSON, and keys in the order of their fields, so their serde form is a format: give a new field a
//! default, and rename or retype one only with a migration. Only [`Input`], [`Schedule`], [`Kept`],
//! [`Pending`], [`Connection`] and the callback of a [`Delivery`] hold text, and the store encrypts those.

mod approval;
mod connection;
mod delivery;
mod kept;
mod link;
mod receipt;
mod run;
mod schedule;
mod session;
mod thread;

pub use self::approval::*;
pub use self::connection::*;
pub use self::delivery::*;
pub use self::kept::*;
pub use self::link::*;
pub use self::receipt::*;
pub use self::run::*;
pub use self::schedule::*;
pub use self::session::*;
pub use self::thread::*;

/// A tenant. Every row and every call belongs to one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct InstanceId(pub i64);
