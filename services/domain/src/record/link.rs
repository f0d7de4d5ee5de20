use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use agenthub_protocol::frame::Abilities;
use agenthub_protocol::id::RunId;
use agenthub_protocol::name::Name;
use serde::{Deserialize, Serialize};

use crate::catalog::DaemonId;
use crate::credential::TokenHash;
use crate::time::Millis;

/// One socket on one gateway process. Gateways take a new id at each start and never reuse a socket
/// number, so this is the connection's epoch: a frame from any other socket changes nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Socket {
    pub daemon: DaemonId,
    pub gateway: Arc<str>,
    pub number: u64,
    /// By the gateway's clock.
    pub opened_at: Millis,
}

/// A daemon's connection, and the runs that it holds with or without one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Link {
    pub socket: Option<Socket>,
    /// That of the latest socket, kept after it closes.
    pub opened_at: Millis,
    pub token: TokenHash,
    /// The agents of its `hello`.
    pub agents: BTreeSet<Name>,
    pub slots: u32,
    pub held: Vec<RunId>,
    /// How many of those are commands, which take no slot.
    pub commands_held: usize,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub abilities: BTreeMap<Name, Abilities>,
    /// When it last connected or disconnected.
    pub since: Millis,
}

impl Link {
    pub fn running(&self) -> usize {
        self.held.len() - self.commands_held
    }
}
