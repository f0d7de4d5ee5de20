//! What the hub does after a commit. An effect may be lost with its process: the rows always hold
//! enough for a timer, or the daemon's next frame, to bring it about again.

use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::action::ActivityKind;
use agenthub_protocol::callback::Callback;
use agenthub_protocol::frame::{Assignment, HubFrame};
use agenthub_protocol::id::RunId;
use agenthub_protocol::owner::{RunState, SessionState};

use crate::catalog::Platform;
use crate::command::Timer;
use crate::record::{Run, Socket};
use crate::time::Millis;

#[derive(Debug)]
pub enum Effect {
    Push(Socket, Push),
    Send(Shipment),
    /// For whoever is watching the run.
    Show(RunId, Live),
    /// Work that is left for the next transaction, to keep this one short.
    Continue(Timer),
}

#[derive(Debug, Clone)]
pub enum Live {
    Activity(ActivityKind, String),
    Callback(Arc<Callback>),
    Standing(RunStanding),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunStanding {
    pub state: RunState,
    pub session_state: SessionState,
    pub reason: Option<String>,
}

impl RunStanding {
    pub fn of(run: &Run, now: Millis) -> Self {
        Self { state: run.state, session_state: run.session_state(now), reason: run.reason.clone() }
    }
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
