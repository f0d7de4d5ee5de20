use std::collections::BTreeMap;

use agenthub_protocol::connector::Fault;
use serde::{Deserialize, Serialize};

/// How far a connector has read, and how it is doing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Connection {
    pub cursors: BTreeMap<String, String>,
    pub faults: Vec<Fault>,
    /// It has reported since its settings last changed.
    pub has_started: bool,
}
