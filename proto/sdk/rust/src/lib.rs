//! A Rust client for each party of the AgentHub protocol.
//!
//! | You are | Use |
//! |---|---|
//! | a platform | [`Platform`], and its [`Receiver`] |
//! | the owner | [`Owner`] |
//! | a daemon | [`DaemonSocket`] |
//! | an agent in a run | [`RunClient`] |
//! | the provider of a cluster | [`Provider`] |

mod call;
mod connector;
mod daemon;
mod delivery_store;
mod error;
mod hub;
mod owner;
mod platform;
mod provider;
mod receiver;
mod run;
mod transfer;

pub use agenthub_protocol as protocol;
pub use call::Transport;
pub use connector::ConnectorSetUp;
pub use daemon::{DaemonSocket, Incoming};
pub use delivery_store::{Claim, DeliveryStore, MemoryStore, StoreFuture};
pub use error::Error;
pub use hub::{Hub, install_crypto_provider};
pub use owner::Owner;
pub use platform::Platform;
pub use provider::Provider;
pub use receiver::{BoxError, Received, Receiver};
pub use run::{RunClient, await_answer};
pub use transfer::Pages;
