use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::callback::{Evidence, Post};
use agenthub_protocol::event::{Author, Comment};
use agenthub_protocol::frame::{Attempt, Cause, TokenUsage};
use agenthub_protocol::id::{DeliveryId, EventId, RunId, SessionId};
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::{RunState, SessionState};
use agenthub_protocol::question::{QuestionKind, QuestionState};
use agenthub_protocol::{Access, json};
use serde::{Deserialize, Serialize};

use super::{Place, Queue, SessionKey};
use crate::catalog::DaemonId;
use crate::keys::TextHash;
use crate::time::Millis;

const STALE_AFTER: Duration = Duration::from_mins(30);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub state: RunState,
    pub place: Place,
    pub agent_id: i64,
    pub scope: Arc<str>,
    pub access: Access,
    /// Less than `access`, where the run that caused it was allowed less.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Access>,
    pub session: SessionId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    pub chain: Chain,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub history_refreshed: bool,
    /// Its last activity, as far as that says something new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<(SessionState, Millis)>,
    /// The comment that stands in for its answer, and when that was last edited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placeholder: Option<(DeliveryId, Millis)>,
    /// Its request for one, which waits for its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<DeliveryId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub posts: Vec<Post>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handed_to: Vec<Name>,
    /// For a router: its route's actions are done even where their keys are used up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeats_actions: bool,
    /// For the run of a rule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_approved: bool,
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

/// Where a run stands among those that follow from one comment or trigger.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Chain {
    pub correlation: EventId,
    pub hop: u32,
}

/// A run's request for the comments that its session has not seen.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum History {
    Asked { delivery: DeliveryId, until: Millis },
    Given { at: Millis, up_to: Option<Key>, is_complete: bool },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Asked {
    /// The asker's name for it. The hub's own questions have none.
    pub key: Option<Key>,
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
    /// Of the text as the platform shows it.
    pub posted: TextHash,
    pub delivery: DeliveryId,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lease {
    pub attempt: u32,
    pub daemon: DaemonId,
    pub daemon_name: Name,
    pub at: Millis,
    /// The run's, or less where the daemon allows less.
    pub access: Access,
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
        matches!(self.state, RunState::Running | RunState::Waiting) && self.holder().is_some()
    }

    /// A handoff that may not start until somebody approves.
    pub fn awaits_approval(&self) -> bool {
        self.state == RunState::Waiting && self.lease.is_none()
    }

    /// A command for the daemon, which waits for neither its session nor a slot.
    pub fn is_daemon_command(&self) -> bool {
        matches!(self.cause, Some(Cause::Command { .. }))
    }

    /// It only chooses a rule's route, and has no voice in any thread.
    pub fn is_router(&self) -> bool {
        matches!(self.cause, Some(Cause::Router { .. }))
    }

    /// Whether its thread lists it, which puts it within reach of commands.
    pub fn is_listed(&self) -> bool {
        !self.is_daemon_command() && !self.is_router()
    }

    /// Its chain, unless a person's comment started it. Then the ledger finds it by that comment's entry.
    pub fn chained(&self) -> Option<&Chain> {
        (self.chain.hop > 0 || self.cause.is_some()).then_some(&self.chain)
    }

    pub fn is_command(&self) -> bool {
        matches!(self.cause, Some(Cause::Command { .. } | Cause::AgentCommand { .. }))
    }

    pub fn most_access(&self) -> Access {
        self.ceiling.unwrap_or(self.access)
    }

    /// Its inputs as what caused it, and what people wrote.
    pub fn split_caused<'a, T>(&self, inputs: &'a [T]) -> (&'a [T], &'a [T]) {
        inputs.split_at(inputs.len().min(self.cause.iter().count()))
    }

    /// The most that anything it starts may have.
    pub fn granted(&self) -> Access {
        self.lease.as_ref().map_or(self.most_access(), |lease| lease.access)
    }

    pub fn session_state(&self, now: Millis) -> SessionState {
        match (self.state, self.progress) {
            (RunState::Queued, _) => SessionState::Pending,
            (RunState::Waiting, _) => SessionState::AwaitingInput,
            (RunState::Completed | RunState::Cancelled, _) => SessionState::Complete,
            (RunState::Failed | RunState::Expired, _) => SessionState::Error,
            (RunState::Running, Some((SessionState::Active, at))) if at + STALE_AFTER <= now => {
                SessionState::Stale
            }
            (RunState::Running, progress) => progress.map_or(SessionState::Active, |(state, _)| state),
        }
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

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct InputKey {
    pub run: RunId,
    pub index: u32,
}

/// The text that one comment brought to a run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    pub message: Comment,
    pub context: Vec<Comment>,
    /// On a run's first input: what the platform gave when it was asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Comment>,
    pub title: Option<String>,
    pub url: Option<String>,
}

impl Input {
    /// For a run that no comment started.
    pub fn saying(author: Author, text: String) -> Self {
        let message = Comment { id: None, author, text, attachments: Vec::new() };
        Self { message, context: Vec::new(), history: Vec::new(), title: None, url: None }
    }

    pub fn with_text(&self, text: String) -> Self {
        Self { message: Comment { text, ..self.message.clone() }, ..self.clone() }
    }

    pub fn bytes(&self) -> usize {
        json::encode(self).len()
    }
}
