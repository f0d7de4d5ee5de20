//! What the hub does after a commit. An effect may be lost with its process: the rows always hold
//! enough for a timer, or the daemon's next frame, to bring it about again.

use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::callback::Callback;
use agenthub_protocol::frame::{Assignment, HubFrame};

use crate::catalog::Platform;
use crate::command::Timer;
use crate::record::Socket;

#[derive(Debug)]
pub enum Effect {
    Push(Socket, Push),
    /// `lease` is absent for an activity, which is tried once and not stored.
    Send {
        platform: Arc<Platform>,
        callback: Arc<Callback>,
        lease: Option<u32>,
    },
    /// Work that is left for the next transaction, to keep this one short.
    Continue(Timer),
}

#[derive(Debug)]
pub enum Push {
    Frame(HubFrame),
    /// A run for the daemon. With `confirm`, the gateway reports back, and drops it if it is a repeat.
    Offer {
        assignment: Box<Assignment>,
        confirm: bool,
    },
    Close {
        code: u16,
        reason: &'static str,
        after: Duration,
    },
}
