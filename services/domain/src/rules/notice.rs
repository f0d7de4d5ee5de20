//! The hub's own words in a thread. They name no agent with `@`, so that no platform pings one.

use agenthub_protocol::callback::Evidence;
use agenthub_protocol::name::Name;
use serde_json::Value;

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
}

impl Notice<'_> {
    /// The callback's `notice` field.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Offline => "offline",
            Self::Expired => "expired",
            Self::Cancelled | Self::AccessLost | Self::AgentDeleted => "cancelled",
            Self::Failed(_) | Self::AttemptsExhausted | Self::DaemonDeleted => "failed",
            Self::NoReply => "completed",
            Self::Evidence => "evidence",
            Self::WakeBudget => "wake_budget",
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
            Self::WakeBudget => format!(
                "{agent} was not woken: this thread has used up its wakes for the hour. Ask again later."
            ),
        }
    }
}

/// Evidence as a line for platforms that show only text. It is set as code, so that it stays text.
pub(super) fn footer(evidence: &Evidence) -> String {
    let items = evidence.iter().map(|(name, value)| {
        let value = if let Value::String(text) = value { text.clone() } else { value.to_string() };
        let name = name.replace(|c: char| !c.is_alphanumeric(), " ");
        format!("{name}: `{}`", value.replace(|c: char| c == '`' || c.is_control(), " "))
    });
    items.collect::<Vec<_>>().join(" · ")
}
