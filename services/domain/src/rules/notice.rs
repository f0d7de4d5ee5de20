//! The hub's own words in a thread. They name an agent with `@` only in code, so that no platform pings one.

use std::fmt::Display;

use agenthub_protocol::action::is_link;
use agenthub_protocol::callback::Evidence;
use agenthub_protocol::limits;
use agenthub_protocol::name::Name;
use agenthub_protocol::question::Question;
use serde_json::Value;

/// The `notice` of what a rule posts.
pub(super) const RULE: &str = "rule";

pub(super) enum Notice<'a> {
    Offline,
    Expired,
    Cancelled,
    AccessLost,
    AgentDeleted,
    Failed(&'a str),
    AttemptsExhausted,
    DaemonDeleted,
    NoReply,
    Evidence,
    WakeBudget,
    Parked { why: &'a str, secs: u32 },
    Approval { question: &'a Question, code: &'a str },
    Question(&'a Question),
    Command(&'a str),
    CommentDeleted,
    NotApproved,
    Placeholder,
    PassedOn,
    HandedOff(&'a Name),
    HopLimit,
    Reminder { name: &'a Name, in_secs: u32 },
    ScheduleEnded(&'a Name),
    RuleAsks { rule: &'a Name, deed: &'a str, code: &'a str, secs: u32 },
    RuleClosed { code: &'a str, how: &'a str },
}

impl Notice<'_> {
    /// The callback's `notice` field.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Offline => "offline",
            Self::Expired => "expired",
            Self::Cancelled
            | Self::AccessLost
            | Self::AgentDeleted
            | Self::CommentDeleted
            | Self::NotApproved => "cancelled",
            Self::Failed(_) | Self::AttemptsExhausted | Self::DaemonDeleted => "failed",
            Self::NoReply | Self::PassedOn => "completed",
            Self::Evidence => "evidence",
            Self::WakeBudget => "wake_budget",
            Self::Parked { .. } => "parked",
            Self::Approval { .. } | Self::RuleAsks { .. } => "approval",
            Self::RuleClosed { .. } => RULE,
            Self::Question(_) => "question",
            Self::Command(_) => "command",
            Self::Placeholder => "placeholder",
            Self::HandedOff(_) => "handoff",
            Self::HopLimit => "hop_limit",
            Self::Reminder { .. } | Self::ScheduleEnded(_) => "schedule",
        }
    }

    pub(super) fn text(&self, agent: &Name) -> String {
        match self {
            Self::Offline => {
                format!("{agent} is offline. This request is saved and will go on when its machine is back.")
            }
            Self::Expired => {
                format!("This request expired before {agent} finished it. Ask again if you still need it.")
            }
            Self::Cancelled => format!("This request to {agent} was cancelled."),
            Self::AccessLost => format!(
                "This request to {agent} was cancelled, because its permissions changed while it waited."
            ),
            Self::AgentDeleted => format!("This request was cancelled, because {agent} was removed."),
            Self::Failed(message) if message.trim().is_empty() => {
                format!("{agent} could not finish this request.")
            }
            Self::Failed(message) => {
                format!("{agent} could not finish this request. {}", message.trim())
            }
            Self::AttemptsExhausted => {
                format!("{agent} was interrupted on every attempt at this request, and gave up.")
            }
            Self::DaemonDeleted => {
                format!("{agent} could not finish this request, because its machine was removed. Ask again.")
            }
            Self::NoReply => format!("{agent} finished without writing a reply."),
            Self::Evidence => format!("{agent} left its work here."),
            Self::Parked { why, secs } => {
                format!("{} {agent} will try again in {}, and go on trying.", why.trim(), duration(*secs))
                    .trim()
                    .to_owned()
            }
            Self::Approval { question, code } => {
                request(agent, &code_block(&question.text), agent, code, question.timeout_secs)
            }
            Self::RuleAsks { rule, deed, code, secs } => {
                let (shown, rest) = deed.split_at(deed.floor_char_boundary(limits::QUESTION_TEXT));
                let mut what = code_block(shown);
                if !rest.is_empty() {
                    what += &format!(
                        "\n\n**{} more bytes follow, which are not shown.** The owner sees them with `agenthub approvals show {code}`.",
                        rest.len()
                    );
                }
                request(format_args!("The rule `{rule}`"), &what, agent, code, *secs)
            }
            Self::RuleClosed { code, how } => format!("The request `{code}` {how}."),
            Self::Question(question) => format!(
                "{}\n\nTo answer, mention `@{agent}`. It waits for {}.",
                question.text.trim(),
                duration(question.timeout_secs)
            ),
            Self::Command(words) => (*words).to_owned(),
            Self::CommentDeleted => {
                format!("A request to {agent} was withdrawn, because its comment was deleted.")
            }
            Self::NotApproved => format!("The handoff to {agent} was not approved."),
            Self::Placeholder => format!("{agent} has the request."),
            Self::PassedOn => format!("{agent} took this as the answer to its question."),
            Self::HandedOff(to) => format!("{agent} handed work to {to}."),
            Self::HopLimit => format!(
                "{agent} was not woken: agents and bots have woken one another as often as they may. A person can mention it to go on."
            ),
            Self::Reminder { name, in_secs } => format!(
                "{agent} will come back to this in {}. `@{agent} /cron remove {name}` cancels that.",
                duration(*in_secs)
            ),
            Self::ScheduleEnded(name) => {
                format!("`{name}` was removed, because whoever set it may no longer wake {agent}.")
            }
            Self::WakeBudget => format!(
                "{agent} was not woken: this thread has used up its wakes for the hour. Ask again later."
            ),
        }
    }
}

fn request(asker: impl Display, what: &str, agent: &Name, code: &str, secs: u32) -> String {
    format!(
        "{asker} asks for approval to do this:\n\n{what}\n\nAn approver can answer `@{agent} /approve {code}` \
         or `@{agent} /deny {code}`. With no answer in {}, it is denied.",
        duration(secs)
    )
}

pub(super) fn duration(secs: u32) -> String {
    match secs {
        1 => "1 second".to_owned(),
        ..120 => format!("{secs} seconds"),
        120..7200 => format!("{} minutes", secs / 60),
        _ => format!("{} hours", secs / 3600),
    }
}

/// Shows text as it is: it cannot close its block, and nothing in it is invisible or reorders the rest.
fn code_block(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let visible = |c: char| match c {
        '\n' | '\t' | '\\' | '\'' | '"' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    format!("{fence}\n{}\n{fence}", text.chars().map(visible).collect::<String>())
}

/// Evidence as a line for platforms that show only text. It is set as code, so that it stays text.
pub(super) fn footer(evidence: &Evidence) -> String {
    let items = evidence.iter().map(|(name, value)| {
        let links =
            value.as_array().into_iter().flatten().filter_map(Value::as_str).filter(|url| is_link(url));
        let links: Vec<_> = links.map(|url| format!("<{url}>")).collect();
        if name == "links" && !links.is_empty() {
            return links.join(" · ");
        }
        let value = if let Value::String(text) = value { text.clone() } else { value.to_string() };
        let name = name.replace(|c: char| !c.is_alphanumeric(), " ");
        format!("{name}: `{}`", value.replace(|c: char| c == '`' || c.is_control(), " "))
    });
    items.collect::<Vec<_>>().join(" · ")
}
