use std::collections::VecDeque;

use agenthub_protocol::Access;
use agenthub_protocol::id::{DeliveryId, RunId};
use agenthub_protocol::name::{Key, Name};
use serde::{Deserialize, Serialize};

use crate::budget::WakeBudget;
use crate::catalog::{Agent, Platform, PlatformId};

const REMEMBERED_RUNS: usize = 8;

/// An agent in a thread: where a run comes from and its callbacks go.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Place {
    pub platform: PlatformId,
    pub platform_name: Name,
    pub thread: Key,
    pub agent: Name,
}

impl Place {
    pub fn new(platform: &Platform, agent: &Agent, thread: &Key) -> Self {
        Self {
            platform: platform.id,
            platform_name: platform.name.clone(),
            thread: thread.clone(),
            agent: agent.name.clone(),
        }
    }

    pub fn thread_key(&self) -> ThreadKey {
        ThreadKey { platform: self.platform, thread: self.thread.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct ThreadKey {
    pub platform: PlatformId,
    pub thread: Key,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Thread {
    /// Only some can read it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
    pub wakes: WakeBudget,
    /// Callbacks in the order they must arrive. Only the first is ever being sent.
    pub outbox: VecDeque<DeliveryId>,
    /// Its runs that have not ended, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open: Vec<RunId>,
    /// The last few that have, in the order of their ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ended: Vec<RunId>,
    /// The agents, by id, that keep a session for this thread alone, whatever their scope.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub own_sessions: Vec<(i64, Access)>,
}

impl Thread {
    pub fn run_opened(&mut self, run: &RunId) {
        self.ended.retain(|id| id != run);
        self.open.push(run.clone());
    }

    pub fn run_ended(&mut self, run: &RunId) {
        self.ended.extend(self.open.extract_if(.., |id| id == run));
        self.ended.drain(..self.ended.len().saturating_sub(REMEMBERED_RUNS));
    }
}
