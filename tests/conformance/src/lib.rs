//! Tests a hub from outside against the numbered requirements of `docs/protocol.md`.
//!
//! It speaks raw JSON and signs with the official Standard Webhooks library, so that it shares no
//! mistake with the product. The instance may be live: the module `scene` says what keeps that safe.

mod checks;
mod daemon;
mod http;
mod inbox;
mod listener;
mod patience;
pub mod pattern;
mod platform;
mod report;
mod rules;
mod runner;
mod scene;
mod stage;
mod stop;
mod target;

use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU16, NonZeroUsize};
use std::time::Duration;

use url::Url;

pub use crate::report::{Callbacks, Finding, Report, Verdict};
pub use crate::runner::run;

pub struct Options {
    pub url: Url,
    pub owner_token: String,
    /// The address of the URL's host, in place of looking it up.
    pub resolve: Option<IpAddr>,
    /// Ids such as `E7`, or letters for whole groups. Empty means all.
    pub only: Vec<String>,
    pub listen: SocketAddr,
    /// How the hub reaches `listen`.
    pub callback_url: Option<Url>,
    /// Pull callbacks even where the hub could send them.
    pub pull: bool,
    /// Put the suite's rules before the instance's own while a check needs them.
    pub change_rules: bool,
    /// The longest wait for any one thing.
    pub patience: Duration,
    pub checks_at_once: NonZeroUsize,
    pub events_per_second: NonZeroU16,
}

/// Why no requirement could be checked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no requirement or group is called `{0}`")]
    UnknownRequirement(String),
    #[error("cannot make an HTTP client")]
    Client(#[from] reqwest::Error),
    #[error("cannot listen for callbacks on {0}")]
    Listen(SocketAddr, #[source] std::io::Error),
    #[error("cannot test this instance: {0}")]
    Unfit(String),
}
