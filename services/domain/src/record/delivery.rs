use std::sync::Arc;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::id::{DeliveryId, EventId, RunId};
use serde::{Deserialize, Serialize};

use super::Place;
use crate::time::Millis;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub id: DeliveryId,
    pub place: Place,
    pub run: Option<RunId>,
    /// Absent for the run of a comment, through which the ledger finds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation: Option<EventId>,
    pub kind: ActionType,
    pub text_bytes: usize,
    pub created_at: Millis,
    pub stage: DeliveryStage,
    /// Counts every lease, to tell a current report from a stale one.
    pub lease: u32,
    pub failures: u32,
    pub rejections: u32,
    pub last_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryStage {
    /// Behind another callback of its thread.
    Blocked,
    DueAt(Millis),
    /// Until its platform's owner pulls it.
    Pullable,
    /// With a courier, and due again if no report comes in time.
    LeasedUntil(Millis),
    /// Given up, and erased at this time unless it is resent.
    DeadUntil(Millis),
}

impl DeliveryStage {
    pub fn send_at(self) -> Option<Millis> {
        match self {
            Self::DueAt(at) | Self::LeasedUntil(at) => Some(at),
            Self::Pullable => Some(Millis::NEVER),
            Self::Blocked | Self::DeadUntil(_) => None,
        }
    }

    pub fn erase_at(self) -> Option<Millis> {
        match self {
            Self::DeadUntil(at) => Some(at),
            _ => None,
        }
    }
}
