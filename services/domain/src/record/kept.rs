use std::sync::Arc;

use agenthub_protocol::event::Event;
use agenthub_protocol::id::EventId;
use agenthub_protocol::trigger::Trigger;
use serde::{Deserialize, Serialize};

use crate::catalog::PlatformId;
use crate::time::Millis;

/// An event with its text: while it waits for an answer, or so that it can be replayed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kept {
    pub id: EventId,
    pub platform: PlatformId,
    pub at: Millis,
    pub event: KeptEvent,
    pub bytes: usize,
    /// How many routers and approvers have yet to answer.
    pub awaited: u32,
    /// Something went wrong with it, so it stays this long whatever the owner's setting.
    pub held_until: Millis,
    /// When the timers should look at it again.
    pub due_at: Option<Millis>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeptEvent {
    Comment(Arc<Event>),
    Trigger(Arc<Trigger>),
}

impl Kept {
    pub fn new(id: EventId, platform: PlatformId, at: Millis, event: KeptEvent, bytes: usize) -> Self {
        Self { id, platform, at, event, bytes, awaited: 0, held_until: at, due_at: None }
    }
}
