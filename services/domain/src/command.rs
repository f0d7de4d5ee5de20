//! Everything that can be asked of an instance, and the answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use agenthub_protocol::action::{Action, ActionAccepted, Suggestion};
use agenthub_protocol::callback::CallbackAnswer;
use agenthub_protocol::credential::Token;
use agenthub_protocol::event::{Accepted, Author, Comment, Event, EventType};
use agenthub_protocol::frame::{Activity, Assignment, Attempt, Finish, Hello, RunError};
use agenthub_protocol::id::{DeliveryId, EventId, RunId};
use agenthub_protocol::name::{Key, Name, fold};
use agenthub_protocol::owner::{self, AgentSpec, DaemonSpec, PlatformSpec, Rotation, SettingsPatch};
use agenthub_protocol::pull::{PullReport, Pulled};
use agenthub_protocol::question::{Question, QuestionStatus};
use agenthub_protocol::replay::Reran;
use agenthub_protocol::rule::Rules;
use agenthub_protocol::schedule::{Schedule, ScheduleSpec};
use agenthub_protocol::transfer::TransferStep;
use agenthub_protocol::{json, limits};
use serde::Serialize;

use crate::catalog::{DaemonId, PlatformId};
use crate::credential::TokenHash;
use crate::keys::{Keys, TextHash};
use crate::mention::{Addressing, Invocation, Mentions};
use crate::record::{Input, Socket};
use crate::retry::Failure;
use crate::routing::{Routed, RuleBook};
use crate::rules::ConnectionReport;
use crate::time::Millis;

#[derive(Debug)]
pub enum Command {
    Event(Box<Notification>),
    Trigger {
        key_id: String,
        webhook_id: Key,
        routed: Box<Routed>,
    },
    /// An event for an instance that has moved.
    Spool {
        key_id: String,
        webhook_id: Key,
        body: String,
    },
    Act {
        token: Token,
        action: Action,
        /// Those of a reply.
        mentions: Mentions,
        idempotency_key: Option<Key>,
    },
    Ask {
        token: Token,
        key: Key,
        question: Question,
    },
    FetchRun {
        token: Token,
    },
    Pair {
        code: TokenHash,
    },
    Daemon {
        socket: Socket,
        report: DaemonReport,
    },
    Delivered {
        platform: PlatformId,
        delivery: DeliveryId,
        lease: u32,
        result: Result<CallbackAnswer, Failure>,
    },
    Owner {
        token: TokenHash,
        /// Who used the console, for the ledger.
        member: Option<Box<Author>>,
        change: Box<Change>,
    },
    Connection(Box<ConnectionReport>),
    Timer(Timer),
}

#[derive(Debug)]
pub enum DaemonReport {
    Hello {
        token: TokenHash,
        hello: Hello,
    },
    Activity(Activity),
    /// With the mentions in its text.
    Finish(Finish, Mentions),
    /// The gateway has pushed this offer down the socket.
    Confirmed(Attempt),
    /// With the time, unless its gateway died without telling.
    Disconnected(Option<Millis>),
}

impl DaemonReport {
    /// A result within the limits, whatever the frame held.
    pub fn finish(mut finish: Finish) -> Self {
        if let Some(RunError { code, message, .. }) = &mut finish.error {
            (*code, *message) = (format!("{code:.100}"), format!("{message:.2000}"));
        }
        let finish = as_failure_if_invalid(&finish).unwrap_or(finish);
        let mentions = Mentions::in_reply(finish.text.as_deref().unwrap_or_default());
        Self::Finish(finish, mentions)
    }
}

fn as_failure_if_invalid(finish: &Finish) -> Option<Finish> {
    let evidence = finish.evidence.as_ref();
    let too_long = [
        ("text", finish.text.as_ref().map(String::len), limits::REPLY_TEXT),
        ("resume", finish.resume.as_ref().map(String::len), limits::RESUME_HANDLE),
        ("evidence", evidence.map(|evidence| json::encode(evidence).len()), limits::EVIDENCE),
    ]
    .into_iter()
    .find(|&(_, size, limit)| size > Some(limit));
    let message = match too_long {
        Some((field, _, limit)) => format!("The result's `{field}` is longer than {limit} bytes."),
        None => {
            json::find_nul(&evidence?.clone().into_iter().collect())?;
            "The result's `evidence` contains a NUL character.".to_owned()
        }
    };
    Some(Finish::invalid(finish.run.clone(), finish.attempt, message))
}

/// Work that the hub gives itself. Each is safe to repeat, or to run early.
#[derive(Debug, Clone)]
pub enum Timer {
    ReviewRun(RunId),
    FillSlots(DaemonId),
    SendDue(PlatformId),
    EraseDeadLetter(DeliveryId),
    Fire(Name),
    CloseApproval(Name),
    ReviewKept(EventId),
    /// The provider has suspended, resumed or deleted the instance.
    ApplyState,
}

#[derive(Debug)]
pub enum Change {
    PutPlatform(Name, Box<PlatformSpec>),
    RotatePlatform(Name, Rotation),
    DeletePlatform(Name),
    PutDaemon(Name, DaemonSpec),
    RotateDaemon(Name, Rotation),
    PairDaemon(Name),
    DeleteDaemon(Name),
    PutAgent(Name, AgentSpec),
    DeleteAgent(Name),
    PatchSettings(SettingsPatch),
    RotateOwner(Rotation),
    PutSchedule(Name, ScheduleSpec),
    DeleteSchedule(Name),
    PutRules(RuleBook),
    GiveVerdict { code: Name, approved: bool },
    Rerun { id: EventId, event: Prepared, again: bool },
    WatchRun(RunId),
    CancelRun(RunId),
    RetryRun(RunId),
    Transfer(TransferStep),
    Pull(Name, Option<Key>),
    ReportPulled(DeliveryId, PullReport),
    ResendDelivery(DeliveryId),
    DeleteDelivery(DeliveryId),
}

/// A kept event, read again for a commit.
#[derive(Debug)]
pub enum Prepared {
    Comment(Box<Notification>),
    Trigger(Box<Routed>),
}

/// Serialises as the body that the public protocol gives the caller.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Answer {
    Done,
    /// The inner answer is about something that did not exist before.
    Created(Box<Answer>),
    Event {
        #[serde(flatten)]
        accepted: Accepted,
        /// Rides along so that the ingress learns of a new plan without asking.
        #[serde(skip)]
        events_per_second: Option<u32>,
    },
    /// The rules changed after a trigger was tried against them. Nothing was done: try it against the new.
    Outdated,
    /// The instance has moved. Nothing was done: have the event spooled.
    ToSpool,
    Cursors(BTreeMap<String, String>),
    Action(ActionAccepted),
    Question(QuestionStatus),
    Assignment(Box<Assignment>),
    Platform(Box<owner::Platform>),
    Daemon(owner::Daemon),
    PairingCode(owner::PairingCode),
    Agent(owner::Agent),
    Settings(owner::Settings),
    OwnerToken(owner::OwnerToken),
    WatchToken(owner::WatchToken),
    Schedule(Box<Schedule>),
    Rules(Rules),
    Pulled(Pulled),
    Reran(Reran),
    Run(Box<owner::Run>),
    Delivery(Box<owner::Delivery>),
}

/// A verified event, with the work that grows with its text already done, so that a large comment
/// does not hold up the commit that it shares with others.
#[derive(Debug)]
pub struct Notification {
    pub key_id: String,
    pub webhook_id: Key,
    pub kind: EventType,
    pub thread: Key,
    pub channel: Option<Key>,
    pub addressees: Addressees,
    pub mentions: Mentions,
    /// By folded name.
    pub aliases: BTreeMap<String, Name>,
    pub is_private: bool,
    pub commands: Vec<Invocation>,
    /// The suggestion, and whether it was accepted.
    pub verdict: Option<(DeliveryId, bool)>,
    pub marked_as_echo: bool,
    pub text_hash: TextHash,
    pub input: Arc<Input>,
    pub input_bytes: usize,
    pub trace: Option<Arc<str>>,
}

#[derive(Debug)]
pub enum Addressees {
    /// A direct message. It wakes this agent alone, whoever else it mentions.
    Direct(Option<Name>),
    Listed(Vec<Name>),
    Mentioned,
}

impl Notification {
    pub fn new(event: Event, key_id: String, webhook_id: Key, keys: &Keys) -> Self {
        let name = |text: &String| text.trim_start_matches('@').parse().ok();
        let text = event.text.unwrap_or_default();
        let Addressing { mentions, commands } = if event.kind == EventType::Comment {
            Addressing::in_markdown(&text)
        } else {
            Addressing::default()
        };
        let addressees = match (event.direct.as_ref().filter(|agent| !agent.is_empty()), &event.mentions) {
            (Some(agent), _) => Addressees::Direct(name(agent)),
            (None, Some(listed)) => Addressees::Listed(listed.iter().filter_map(name).collect()),
            (None, None) => Addressees::Mentioned,
        };
        let aliases =
            event.aliases.iter().filter_map(|(alias, agent)| Some((fold(alias), name(agent)?))).collect();
        let text_hash = keys.hash_text(&text);
        let message = Comment { id: event.id, author: event.author, text, attachments: event.attachments };
        let input = Input {
            message,
            context: event.context,
            history: Vec::new(),
            title: event.title,
            url: event.url,
        };
        Self {
            key_id,
            webhook_id,
            kind: event.kind,
            thread: event.thread,
            channel: event.channel,
            addressees,
            mentions,
            aliases,
            is_private: event.private,
            commands,
            verdict: event.suggestion.zip(event.accepted),
            marked_as_echo: event.delivery.is_some_and(|id| id.parse::<DeliveryId>().is_ok()),
            text_hash,
            input_bytes: input.bytes(),
            input: Arc::new(input),
            trace: None,
        }
    }

    /// A comment that means the same as the one that this was made of.
    pub(crate) fn to_event(&self) -> Event {
        let Input { message, context, title, url, .. } = Input::clone(&self.input);
        let (direct, mentions) = match &self.addressees {
            Addressees::Direct(Some(agent)) => (Some(agent.to_string()), None),
            Addressees::Direct(None) => (None, Some(Vec::new())),
            Addressees::Listed(agents) => (None, Some(agents.iter().map(Name::to_string).collect())),
            Addressees::Mentioned => (None, None),
        };
        Event {
            id: message.id,
            context,
            channel: self.channel.clone(),
            title,
            url,
            attachments: message.attachments,
            direct,
            mentions,
            aliases: self.aliases.iter().map(|(alias, agent)| (alias.clone(), agent.to_string())).collect(),
            private: self.is_private,
            ..Event::comment(self.thread.clone(), message.author, message.text)
        }
    }
}

/// The weight of a small command that can rewrite a whole run, search a calendar or compile schemas.
const LABORIOUS: usize = 256 << 10;
/// Checking a custom action costs its size times its schema's.
const WEIGHT_PER_CHECKED_BYTE: usize = 128;

impl Command {
    /// Reads a reply's mentions now, so that the commit, which others share, need not.
    pub fn act(token: Token, action: Action, idempotency_key: Option<Key>) -> Self {
        let mentions = match &action {
            Action::Reply { text } => Mentions::in_reply(text),
            _ => Mentions::default(),
        };
        Self::Act { token, action, mentions, idempotency_key }
    }

    /// Whether an instance can send it at will, and will send it again or can do without it.
    pub fn may_be_refused(&self) -> bool {
        match self {
            Self::Event(_)
            | Self::Trigger { .. }
            | Self::Spool { .. }
            | Self::Act { .. }
            | Self::Ask { .. }
            | Self::FetchRun { .. }
            | Self::Pair { .. }
            | Self::Connection(_)
            | Self::Owner { .. } => true,
            Self::Daemon { report, .. } => {
                matches!(report, DaemonReport::Finish(..) | DaemonReport::Activity(_))
            }
            Self::Delivered { .. } | Self::Timer(_) => false,
        }
    }

    /// The bytes of text that it brings, or as many as its work is worth, by which a batch is bounded.
    pub fn weight(&self) -> usize {
        match self {
            Self::Event(event) if event.kind == EventType::Comment && event.commands.is_empty() => {
                event.input_bytes
            }
            Self::Event(event) => event.input_bytes + LABORIOUS,
            Self::Trigger { routed, .. } => routed.weight(),
            Self::Spool { body, .. } => body.len(),
            Self::Owner { change, .. } => match &**change {
                Change::Rerun { event: Prepared::Trigger(routed), .. } => routed.weight(),
                Change::Rerun { event: Prepared::Comment(event), .. } => event.input_bytes,
                Change::PutPlatform(..)
                | Change::PutSchedule(..)
                | Change::PutRules(_)
                | Change::GiveVerdict { .. }
                | Change::Pull(..) => LABORIOUS,
                Change::ReportPulled(_, report) => report.body.len(),
                _ => 0,
            },
            Self::Act { action: Action::Custom(custom), .. } => {
                json::encode(&custom.input).len() * WEIGHT_PER_CHECKED_BYTE
            }
            Self::Delivered { result: Ok(CallbackAnswer { comments: Some(comments), .. }), .. } => {
                comments.iter().map(|comment| 100 + comment.text.len()).sum()
            }
            Self::Act {
                action:
                    Action::Reply { text }
                    | Action::Handoff { summary: text, .. }
                    | Action::Suggestion(Suggestion { text, .. }),
                ..
            }
            | Self::Daemon { report: DaemonReport::Finish(Finish { text: Some(text), .. }, _), .. } => {
                text.len()
            }
            Self::Act { action: Action::Attachment(file), .. } => file.data.0.len(),
            Self::Daemon { report: DaemonReport::Hello { hello, .. }, .. } => {
                100 * (hello.running.len() + hello.agents.len())
            }
            _ => 0,
        }
    }
}
