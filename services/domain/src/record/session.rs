use std::sync::Arc;

use agenthub_protocol::Access;
use agenthub_protocol::id::{RunId, SessionId};
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::Scope;
use serde::{Deserialize, Serialize};

use crate::catalog::{Agent, DaemonId, PlatformId};
use crate::time::Millis;

const DIRECT: &str = "direct";

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct SessionKey {
    pub platform: PlatformId,
    pub scope: Arc<str>,
    pub agent: Name,
    pub access: Access,
}

impl SessionKey {
    /// Direct messages have scopes of their own, so that a shared thread never resumes one.
    pub fn scope_of(agent: &Agent, is_direct: bool, kind: Scope, key: &Key) -> Arc<str> {
        format!("{} {kind} {key} {}", if is_direct { DIRECT } else { "shared" }, agent.id).into()
    }

    pub fn is_direct(&self) -> bool {
        self.scope.starts_with(DIRECT)
    }

    pub fn kind_of(scope: &str) -> Option<Scope> {
        scope.split(' ').nth(1)?.parse().ok()
    }
}

/// All that one key has: its conversations, of which new mentions go to the last, and its line of runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Session {
    pub conversations: Vec<Conversation>,
    /// How many it has ever had.
    pub begun: u32,
    /// Its latest command for the daemon, which may have changed how later runs work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_command: Option<RunId>,
    /// Runs that are open or that a daemon still holds, in order. Only the first may be active.
    pub runs: Vec<RunId>,
}

/// One history, which the protocol calls a session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Conversation {
    pub id: SessionId,
    /// What people call it by, besides its name.
    pub number: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Label>,
    pub begun_at: Millis,
    /// The daemon that has the history.
    pub daemon: Option<DaemonId>,
    pub resume: Option<String>,
}

/// A session can span threads, and its name holds only in the one that gave it: it may say too much for another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Label {
    pub text: String,
    pub thread: Key,
}

impl Conversation {
    pub fn name_in(&self, thread: &Key) -> Option<&str> {
        self.name.as_ref().filter(|name| name.thread == *thread).map(|name| name.text.as_str())
    }

    pub fn move_to(&mut self, daemon: DaemonId) {
        if self.daemon.replace(daemon) != Some(daemon) {
            // The handle names a history on another machine.
            self.resume = None;
        }
    }
}

impl Session {
    pub fn current(&self) -> Option<&Conversation> {
        self.conversations.last()
    }

    pub fn begin(&mut self, id: SessionId, name: Option<Label>, now: Millis) {
        self.begun += 1;
        self.conversations.push(Conversation {
            id,
            number: self.begun,
            name,
            begun_at: now,
            daemon: None,
            resume: None,
        });
    }
}

/// Where a run waits for a slot: with any daemon of its agent, or with the one that has its history.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Queue {
    pub agent: Name,
    pub daemon: Option<DaemonId>,
}
