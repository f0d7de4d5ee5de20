use std::fmt;
use std::sync::Arc;

use agenthub_protocol::Access;
use agenthub_protocol::action::ActionAccepted;
use agenthub_protocol::event::Accepted;
use agenthub_protocol::id::{DeliveryId, EventId, SessionId};
use agenthub_protocol::name::{Key, Name};
use serde::{Deserialize, Serialize};

use super::{Chain, ThreadKey};
use crate::budget::WakeBudget;
use crate::catalog::PlatformId;
use crate::keys::TextHash;
use crate::time::Millis;

/// Keys begin with the thread where they can, which keeps a thread's receipts on one page.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct ReceiptKey {
    pub platform: PlatformId,
    pub key: String,
}

impl ReceiptKey {
    pub fn in_thread(thread: &ThreadKey, kind: impl fmt::Display, id: impl fmt::Display) -> Self {
        // The length keeps `a b` + `c` apart from `a` + `b c`.
        let ThreadKey { platform, thread } = thread;
        Self { platform: *platform, key: format!("{} {thread} {kind} {id}", thread.as_str().len()) }
    }

    pub fn webhook(platform: PlatformId, id: &Key) -> Self {
        Self { platform, key: format!("webhook {id}") }
    }

    pub fn chain(correlation: &EventId) -> Self {
        Self::of_instance("chain", correlation)
    }

    pub fn action(key: &str) -> Self {
        Self::of_instance("action", key)
    }

    pub fn rule(name: &Name) -> Self {
        Self::of_instance("rule", name)
    }

    /// When its callbacks were last pulled.
    pub fn pulled(platform: PlatformId) -> Self {
        Self { platform, key: "pulled".to_owned() }
    }

    /// A callback that a rule sent.
    pub fn sent(delivery: &DeliveryId) -> Self {
        Self::of_instance("sent", delivery)
    }

    /// A text that a rule posted, in whichever thread.
    pub fn posted(platform: PlatformId, text: &TextHash) -> Self {
        Self { platform, key: format!("posted {}", text.0) }
    }

    fn of_instance(kind: &str, id: impl fmt::Display) -> Self {
        Self { platform: PlatformId::NONE, key: format!("{kind} {id}") }
    }

    pub fn read_by(thread: &ThreadKey, session: &SessionId) -> Self {
        Self::in_thread(thread, "read", session)
    }

    pub fn suggestion(thread: &ThreadKey, id: &DeliveryId) -> Self {
        Self::in_thread(thread, "suggestion", id)
    }

    pub fn echo(thread: &ThreadKey, text: &TextHash) -> Self {
        Self::in_thread(thread, "echo", &text.0)
    }
}

/// Something that must be recognised when it comes again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub at: Millis,
    pub of: Seen,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    Event(Accepted),
    Action(ActionAccepted),
    /// How many of our replies with this text the platform has not echoed yet.
    Replies(u32),
    Chain(Spent),
    Comments(Read),
    Suggestion(Suggested),
    /// A rule's action that is done, or under way.
    Done,
    /// What a router chose.
    Route(Name),
    /// How often a rule has acted lately.
    Matches(WakeBudget),
    /// The chain that a trigger goes on with, if it comes of this.
    Cause(Chain),
}

/// What has followed from one comment with no further word from a person.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Spent {
    pub handoffs: u32,
    pub reminders: u32,
    /// The thread knows that the chain was cut.
    pub told: bool,
}

impl Spent {
    pub fn at_least(self, earlier: &Self) -> Self {
        Self {
            handoffs: self.handoffs.max(earlier.handoffs),
            reminders: self.reminders.max(earlier.reminders),
            told: self.told || earlier.told,
        }
    }
}

/// How much of a thread a session has seen.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Read {
    pub up_to: Option<Key>,
    /// Its own latest replies, which may come after that.
    pub own: Vec<TextHash>,
}

/// The session that made a suggestion, which is the one to hear the verdict.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Suggested {
    pub agent: Name,
    pub agent_id: i64,
    pub scope: Arc<str>,
    pub access: Access,
    pub session: SessionId,
    pub is_decided: bool,
}
