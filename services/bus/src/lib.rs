//! What the cluster's processes share besides the database: the run queue on NATS JetStream, and daemons'
//! routes and rate limits on Redis.
//!
//! None of it is the truth, so all of it may be lost. No call waits long for a server: one failure starts
//! an outage, during which calls fail at once and a background task looks for the server once a second.

mod health;
mod queue;
mod rate;
mod redis;
mod routes;
mod turns;

use std::io;
use std::path::{Path, PathBuf};

pub use crate::queue::{NatsConfig, RunQueue};
pub use crate::rate::RateLimiter;
pub use crate::redis::{Redis, RedisConfig};
pub use crate::routes::{Route, Routes};
pub use crate::turns::{Turn, Turns};

/// A mistake in the configuration. A server that is away is not one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("[nats] is not valid")]
    Nats(#[from] async_nats::ConnectError),
    #[error("[redis] is not valid")]
    Redis(#[from] ::redis::RedisError),
}

impl Error {
    fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Read { path: path.to_owned(), source }
    }
}

/// The server did not confirm the call, though it may have carried it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server is away, or has no room")]
pub struct Unavailable;
