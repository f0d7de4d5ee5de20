//! Why the daemon stops, and why a run fails.

use std::io;
use std::path::PathBuf;

use agenthub_protocol::frame::RunError;
use agenthub_protocol::limits;
use agenthub_protocol::name::Name;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("instance `{name}`")]
    Instance { name: String, source: Box<Error> },
    #[error("the key `{0}` is missing")]
    MissingKey(&'static str),
    #[error("`default` is the instance at the top of the config: give `[instances.default]` another name")]
    ReservedName,
    #[error("it has the token of `{0}`, and each would disconnect the other: remove one")]
    SharedToken(String),
    #[error("check `url` in the daemon's config")]
    Url(#[source] agenthub_sdk::Error),
    #[error(
        "`token` is not a daemon's token: it must be the `ahd_…` shown when the daemon was added to the hub"
    )]
    NotADaemonToken,
    #[error("`slots` must be between 1 and {}", limits::SLOTS)]
    Slots,
    #[error("the config names no agent: add a section such as `[agents.claude]`")]
    NoAgents,
    #[error("agent `{agent}`: {problem}")]
    Agent { agent: Name, problem: String },
    #[error("check `redact` in the daemon's config")]
    Redact(#[source] regex::Error),
    #[error("git is not on PATH: install git 2.32 or later")]
    NoGit,
    #[error("there is no home directory for the daemon's state: set `state_dir`")]
    NoHome,
    #[error("cannot use {}: fix it, or set `state_dir` to another directory", path.display())]
    State { path: PathBuf, source: io::Error },
    #[error("another daemon with this token is using {}: stop it first", .0.display())]
    StateInUse(PathBuf),
    #[error(
        "the hub refuses this daemon's token: it is wrong, revoked or from another instance. \
         Pair again with `agenthub connect`; results not yet delivered stay on disk"
    )]
    Unauthorized,
    #[error(
        "another daemon connected with this token and replaced this one. \
         Stop one of the two, or add a daemon to the hub for each machine"
    )]
    Replaced,
    #[error("the hub turned this daemon away: check `url`, and that both run compatible versions")]
    TurnedAway(#[source] agenthub_sdk::Error),
}

impl Error {
    /// Whether starting again cannot help until somebody changes the token.
    pub fn needs_the_owner(&self) -> bool {
        match self {
            Self::Instance { source, .. } => source.needs_the_owner(),
            other => matches!(other, Self::Unauthorized | Self::Replaced | Self::NotADaemonToken),
        }
    }

    pub(crate) fn of_instance(self, name: &str) -> Self {
        if name == crate::Instance::DEFAULT {
            return self;
        }
        Self::Instance { name: name.to_owned(), source: Box::new(self) }
    }

    pub(crate) fn state(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::State { path: path.into(), source }
    }
}

/// Why an attempt gave no answer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    /// It was cancelled or superseded, or the daemon is shutting down.
    Stopped,
    Failed(RunError),
}

impl Halt {
    /// `message` is posted in the thread, so it holds no local path and no output of a program.
    pub fn failed(code: &str, message: impl Into<String>) -> Self {
        Self::Failed(RunError { code: code.to_owned(), message: message.into(), retry_after_secs: None })
    }

    /// A fault of this machine. The thread learns what could not be done, and the log learns why.
    pub fn local(code: &str, what: &str, cause: &dyn std::error::Error) -> Self {
        tracing::error!(error = chain(cause), "cannot {what}");
        Self::failed(code, format!("The daemon could not {what}. Its log has the details."))
    }
}

/// An error with its causes, on one line.
pub(crate) fn chain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
