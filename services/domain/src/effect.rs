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
    Send(Shipment),
    /// Work that is left for the next transaction, to keep this one short.
    Continue(Timer),
}

/// A callback for a courier.
#[derive(Debug)]
pub struct Shipment {
    pub platform: Arc<Platform>,
    pub callback: Arc<Callback>,
    /// Absent for an activity, which is tried once and not stored.
    pub lease: Option<u32>,
    pub trace: Option<Arc<str>>,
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
