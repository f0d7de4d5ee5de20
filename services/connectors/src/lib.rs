//! Turns a platform's own events into ours, and our callbacks into its API calls. Waking, policy, sessions
//! and retries stay in the hub.
//!
//! A [`Site`] is one configured connector. What differs between platforms is behind `platform::Platform`,
//! with one folder each, and the other files here are what they share.

mod deliver;
mod discourse;
mod error;
mod feed;
mod feishu;
mod forge;
mod hook;
mod http;
mod incoming;
mod linear;
mod listen;
mod mattermost;
mod platform;
mod site;
mod slack;
mod socket;
mod text;
mod value;
mod zulip;

pub use self::error::Error;
pub use self::hook::{Hook, Received, Verified};
pub use self::listen::{Cursors, Inbox};
pub use self::site::Site;
pub use self::slack::manifest as slack_manifest;

type Result<T, E = Error> = std::result::Result<T, E>;
