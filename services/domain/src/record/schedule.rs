use std::sync::Arc;

use agenthub_protocol::Access;
use agenthub_protocol::id::{RunId, SessionId};
use agenthub_protocol::name::{Key, Name};
use serde::{Deserialize, Serialize};

use super::{Chain, Place, Spent, ThreadKey, Waker};
use crate::cron::Cron;
use crate::time::Millis;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Schedule {
    pub name: Name,
    pub place: Place,
    pub channel: Option<Key>,
    pub agent_id: i64,
    pub scope: Arc<str>,
    pub access: Access,
    /// Whose authority its runs have, which is checked each time.
    pub wakers: Vec<Waker>,
    pub text: String,
    pub due_at: Millis,
    pub firing: Firing,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Firing {
    /// A reminder, in the session and the chain of the run that set it.
    Once {
        session: SessionId,
        chain: Chain,
        granted: Access,
        /// The chain's own record is pruned with other receipts, and a reminder can outlast it.
        spent: Spent,
    },
    Repeated {
        cron: Cron,
        last_run: Option<RunId>,
    },
}

/// What can be known of every schedule of an instance without decrypting any.
#[derive(Debug, Clone)]
pub struct Listed {
    pub name: Name,
    pub thread: ThreadKey,
    pub agent: Name,
}
