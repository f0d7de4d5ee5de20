//! The state of an instance, row by row.
//!
//! These types are stored as JSON, so their serde form is the stored format: give a new field a
//! default, and rename or retype one only with a migration. Only [`Input`] and the callback of a
//! [`Delivery`] hold text, and the store encrypts both.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use agenthub_protocol::Access;
use agenthub_protocol::action::ActionType;
use agenthub_protocol::callback::Evidence;
use agenthub_protocol::event::{Accepted, Author, Comment};
use agenthub_protocol::frame::{Attempt, TokenUsage};
use agenthub_protocol::id::{DeliveryId, RunId, SessionId};
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::RunState;
use agenthub_protocol::question::{QuestionKind, QuestionState};
use serde::{Deserialize, Serialize};

use crate::budget::WakeBudget;
use crate::catalog::{Agent, DaemonId, Platform, PlatformId};
use crate::credential::TokenHash;
use crate::keys::TextHash;
use crate::time::Millis;

/// A tenant. Every row and every call belongs to one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceId(pub i64);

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

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ThreadKey {
    pub platform: PlatformId,
    pub thread: Key,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Thread {
    pub wakes: WakeBudget,
    /// Callbacks in the order they must arrive. Only the first is ever being sent.
    pub outbox: VecDeque<DeliveryId>,
    /// The runs that may be waiting for a person here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asking: Vec<RunId>,
}

/// Keys begin with the thread where they can, which keeps a thread's receipts on one page.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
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
    Action(DeliveryId),
    /// How many of our replies with this text the platform has not echoed yet.
    Replies(u32),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub platform: PlatformId,
    pub scope: Arc<str>,
    pub agent: Name,
    pub access: Access,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    /// The daemon that has the history.
    pub daemon: Option<DaemonId>,
    pub resume: Option<String>,
    /// Runs that are open or that a daemon still holds, in order. Only the first may be active.
    pub runs: Vec<RunId>,
}

/// Where a run waits for a slot: with any daemon of its agent, or with the one that has its history.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Queue {
    pub agent: Name,
    pub daemon: Option<DaemonId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub state: RunState,
    pub place: Place,
    pub agent_id: i64,
    pub scope: Arc<str>,
    pub access: Access,
    pub session: SessionId,
    /// Whose comments it holds, so that policy can be checked again at dispatch.
    pub wakers: Vec<Waker>,
    pub in_reply_to: Option<Key>,
    /// How many [`Input`]s it has, and their size.
    pub inputs: u32,
    pub input_bytes: usize,
    pub text_erased: bool,
    /// Set while it is first in its session and waits only for a slot.
    pub queue: Option<Queue>,
    /// The latest attempt.
    pub lease: Option<Lease>,
    /// Attempts that a daemon forgot.
    pub lost: u32,
    pub actions: u32,
    /// What the agent has said so far, so that nothing is repeated.
    pub replies: Vec<SentReply>,
    /// What its latest attempt has asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Asked>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked: Option<Parked>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<TokenUsage>,
    pub told_offline: bool,
    pub reason: Option<String>,
    pub evidence: Option<Evidence>,
    pub created_at: Millis,
    /// Its last mention or start, from which expiry counts.
    pub active_at: Millis,
    pub ended_at: Option<Millis>,
    /// When the timers should look at it again.
    pub due_at: Option<Millis>,
    /// The trace of its first event, which its offer and its callbacks continue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Arc<str>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Asked {
    /// The asker's name for it.
    pub key: Key,
    /// What an approver types.
    pub code: String,
    pub kind: QuestionKind,
    pub state: QuestionState,
    pub at: Millis,
    pub closes_at: Millis,
    pub by: Option<Author>,
    /// The run's inputs that answer it.
    pub answer: Range<u32>,
}

/// A run that failed for a passing reason gets no slot for a while.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Parked {
    pub until: Millis,
    pub times: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Waker {
    pub author: Author,
    /// They lost their access while the run waited, so their words count as material.
    pub demoted: bool,
}

impl Waker {
    /// Whether policy would see the same person in both.
    pub fn is(&self, author: &Author) -> bool {
        (&self.author.id, &self.author.role, self.author.bot) == (&author.id, &author.role, author.bot)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SentReply {
    pub attempt: u32,
    pub hash: TextHash,
    pub delivery: DeliveryId,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lease {
    pub attempt: u32,
    pub daemon: DaemonId,
    pub daemon_name: Name,
    pub at: Millis,
    pub stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Pushed, but the push may have been lost.
    Offered,
    /// Known to have reached the daemon's socket.
    Confirmed,
    /// The daemon's result was accepted.
    Finished,
    /// Over without a result.
    Dropped,
}

impl Run {
    pub fn session_key(&self) -> SessionKey {
        let Place { platform, agent, .. } = &self.place;
        SessionKey {
            platform: *platform,
            scope: self.scope.clone(),
            agent: agent.clone(),
            access: self.access,
        }
    }

    /// The latest attempt, or attempt 0 if it was never offered.
    pub fn attempt(&self) -> Attempt {
        Attempt { run: self.id.clone(), attempt: self.lease.as_ref().map_or(0, |lease| lease.attempt) }
    }

    /// Whether an agent is at work on it, if only waiting for an answer.
    pub fn is_under_way(&self) -> bool {
        matches!(self.state, RunState::Running | RunState::Waiting)
    }

    /// Whether this author's words instruct the agent. Anyone else's are material.
    pub fn obeys(&self, author: &Author) -> bool {
        self.wakers.iter().any(|waker| waker.is(author) && !waker.demoted)
    }

    pub fn add_waker(&mut self, author: &Author, demoted: bool) {
        if !self.wakers.iter().any(|waker| waker.is(author)) {
            self.wakers.push(Waker { author: Author { name: None, ..author.clone() }, demoted });
        }
    }

    pub fn open_questions(&self) -> impl Iterator<Item = &Asked> {
        self.questions.iter().filter(|asked| asked.state == QuestionState::Open)
    }

    pub fn parked_until(&self, now: Millis) -> Option<Millis> {
        self.parked.map(|parked| parked.until).filter(|until| now < *until)
    }

    pub fn stage(&self) -> Option<Stage> {
        self.lease.as_ref().map(|lease| lease.stage)
    }

    pub fn set_stage(&mut self, stage: Stage) {
        if let Some(lease) = &mut self.lease {
            lease.stage = stage;
        }
    }

    /// The daemon whose slot it takes. A stopped run keeps its slot, and its session, until the
    /// daemon lets go: otherwise two agents could work in one worktree.
    pub fn holder(&self) -> Option<DaemonId> {
        let lease = self.lease.as_ref()?;
        matches!(lease.stage, Stage::Offered | Stage::Confirmed).then_some(lease.daemon)
    }

    /// The delivery in which an interrupted attempt already said this.
    pub fn earlier_reply(&self, hash: &TextHash) -> Option<&DeliveryId> {
        let current = self.attempt().attempt;
        self.replies
            .iter()
            .find(|reply| reply.attempt < current && reply.hash == *hash)
            .map(|reply| &reply.delivery)
    }

    pub fn input_keys(&self) -> impl Iterator<Item = InputKey> {
        (0..self.inputs).map(|index| InputKey { run: self.id.clone(), index })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct InputKey {
    pub run: RunId,
    pub index: u32,
}

/// The text that one comment brought to a run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Input {
    pub message: Comment,
    pub context: Vec<Comment>,
    pub title: Option<String>,
    pub url: Option<String>,
}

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
    /// When it last connected or disconnected.
    pub since: Millis,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub id: DeliveryId,
    pub place: Place,
    pub run: Option<RunId>,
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
    /// With a courier, and due again if no report comes in time.
    LeasedUntil(Millis),
    /// Given up, and erased at this time unless it is resent.
    DeadUntil(Millis),
}

impl DeliveryStage {
    pub fn send_at(self) -> Option<Millis> {
        match self {
            Self::DueAt(at) | Self::LeasedUntil(at) => Some(at),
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
