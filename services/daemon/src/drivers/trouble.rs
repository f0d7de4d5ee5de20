//! Why an agent gave no answer, and what the thread is told about it.

use std::process::ExitStatus;

use agenthub_protocol::frame::RunError;
use jiff::Timestamp;

use crate::error::Halt;

const FIRST_PARKING_SECS: u32 = 30;
const LONGEST_BACKOFF_SECS: u32 = 3600;

/// In lower case, as providers and CLIs put it. The first match wins: a spent budget also comes as a 429.
const PHRASES: [(Fault, &[&str]); 4] = [
    (Fault::Billing, &["credit balance", "insufficient_quota", "insufficient credits", "payment required"]),
    (
        Fault::ContextFull,
        &[
            "prompt is too long",
            "context length",
            "context_length",
            "context window",
            "contextoverflow",
            "maximum number of tokens",
        ],
    ),
    (
        Fault::RateLimited,
        &[
            "rate limit",
            "rate_limit",
            "usage limit",
            "too many requests",
            "resource_exhausted",
            "quota",
            "overloaded",
            "code\":429",
        ],
    ),
    (
        Fault::LoggedOut,
        &[
            "api key",
            "api-key",
            "api_key",
            "unauthorized",
            "authentication",
            "providerauth",
            "no llm provider",
        ],
    ),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    LoggedOut,
    Billing,
    RateLimited,
    ContextFull,
    /// Any other error that the CLI reported.
    Model,
    Crashed,
    /// The version, or the set-up, that the driver's safety rests on is missing.
    Unsupported,
    Oversize,
    NoOutput,
    /// The daemon could not write its record of the conversation.
    Disk,
    /// The conversation that was to be resumed is gone.
    HistoryLost,
}

#[derive(Debug, Clone)]
pub struct Trouble {
    pub cause: Fault,
    /// The CLI's own words, for the owner alone.
    pub details: String,
    /// When the model takes requests again, if the CLI said so.
    pub wait_secs: Option<u32>,
}

impl Fault {
    /// For a CLI that has no word of its own for what went wrong.
    pub fn of(http_status: Option<u64>, message: &str) -> Self {
        let message = message.to_lowercase();
        let named = PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|it| message.contains(it)));
        match (http_status, named.map(|(cause, _)| *cause)) {
            (Some(402), _) | (_, Some(Self::Billing)) => Self::Billing,
            (Some(401), _) => Self::LoggedOut,
            (Some(429 | 529), _) => Self::RateLimited,
            (_, named) => named.unwrap_or(Self::Model),
        }
    }

    pub fn saying(self, details: impl Into<String>) -> Trouble {
        Trouble { cause: self, details: details.into(), wait_secs: None }
    }
}

impl Trouble {
    pub fn notice(&self, cli: &str, status: Option<ExitStatus>, attempt: u32) -> Halt {
        let (code, message) = match self.cause {
            Fault::LoggedOut => (
                "logged_out",
                format!(
                    "{cli} is logged out, or its API key was refused. Its owner must log in or fix the key; \
                     then ask again."
                ),
            ),
            Fault::Billing => {
                ("billing", format!("{cli} is out of credit. Its owner must add some; then ask again."))
            }
            Fault::RateLimited => ("rate_limited", format!("{cli} reached a rate or usage limit.")),
            Fault::ContextFull => (
                "context_full",
                "The conversation no longer fits the model's context. Ask again, for a smaller step: the \
                 agent starts a new conversation, and keeps its files."
                    .to_owned(),
            ),
            Fault::Model => (
                "model_error",
                format!("{cli} stopped with an error. Ask again; the daemon's log has the details."),
            ),
            Fault::Crashed => {
                let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
                let advice = "Ask again; the daemon's log has the details.";
                ("crashed", format!("{cli} ended without an answer{status}. {advice}"))
            }
            Fault::Unsupported => (
                "agent_unsupported",
                format!(
                    "This version of {cli} cannot be run safely. Its owner must update it; the daemon's log \
                     has the details."
                ),
            ),
            Fault::Oversize => (
                "oversize",
                format!("{cli} asked permission for a change too large to check. Ask for a smaller step."),
            ),
            Fault::NoOutput => ("no_output", format!("{cli} finished without saying anything. Ask again.")),
            Fault::Disk => (
                "workspace",
                "The daemon could not record the session's conversation. Its log has the details.".to_owned(),
            ),
            Fault::HistoryLost => (
                "interrupted",
                "This run was interrupted after it had used tools, and its conversation cannot be resumed, \
                 so it was not repeated. Check what it did, then ask again."
                    .to_owned(),
            ),
        };
        let retry_after_secs =
            (self.cause == Fault::RateLimited).then(|| self.wait_secs.unwrap_or(backoff_secs(attempt)));
        Halt::Failed(RunError { code: code.to_owned(), message, retry_after_secs })
    }
}

fn backoff_secs(attempt: u32) -> u32 {
    FIRST_PARKING_SECS
        .saturating_mul(2u32.saturating_pow(attempt.saturating_sub(1)))
        .min(LONGEST_BACKOFF_SECS)
}

/// How far off a Unix time is, if it is still to come.
pub fn secs_until(time: u64) -> Option<u32> {
    let now = Timestamp::now().as_second().cast_unsigned();
    u32::try_from(time.checked_sub(now)?).ok().filter(|secs| *secs > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_told_apart_by_status_and_words() {
        for (status, message, cause) in [
            (Some(401), "no", Fault::LoggedOut),
            (Some(400), "API key not valid. Please pass a valid API key.", Fault::LoggedOut),
            (Some(429), "Rate limit for this API key; the context window is fine", Fault::RateLimited),
            (Some(429), r#"{"code":"insufficient_quota"}"#, Fault::Billing),
            (None, "Internal error: Provider is overloaded", Fault::RateLimited),
            (Some(400), "prompt is too long: 201429 tokens > 200000 maximum", Fault::ContextFull),
            (Some(500), "request 401 broke", Fault::Model),
        ] {
            assert_eq!(Fault::of(status, message), cause, "{message}");
        }
    }

    #[test]
    fn only_a_rate_limit_parks_and_for_longer_each_time() {
        let parking = |trouble: &Trouble, attempt| match trouble.notice("It", None, attempt) {
            Halt::Failed(error) => error.retry_after_secs,
            Halt::Stopped => unreachable!(),
        };
        let limited = Fault::RateLimited.saying("");
        assert_eq!([1, 2, 3, 99].map(|attempt| parking(&limited, attempt).unwrap()), [30, 60, 120, 3600]);
        assert_eq!(parking(&Trouble { wait_secs: Some(7), ..limited }, 5), Some(7));
        assert_eq!(parking(&Trouble { wait_secs: Some(7), ..Fault::Model.saying("") }, 1), None);
    }
}
