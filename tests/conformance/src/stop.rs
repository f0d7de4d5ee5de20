//! The ways in which a check ends early.

use std::fmt::Display;

pub type Checked<T = ()> = Result<T, Stop>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Stop {
    #[error("expected {expected}, but got {got}")]
    Failed { expected: String, got: String },
    #[error("{0}")]
    Skipped(String),
    /// The instance's plan is used up, perhaps only by the checks that run beside this one.
    #[error("the plan has no room: {0}")]
    NoRoom(String),
    #[error("interrupted")]
    Interrupted,
}

pub fn failed(expected: impl Display, got: impl Display) -> Stop {
    Stop::Failed { expected: abridged(expected), got: abridged(got) }
}

pub fn ensure(holds: bool, expected: impl Display, got: impl Display) -> Checked {
    if holds { Ok(()) } else { Err(failed(expected, got)) }
}

pub fn skip_unless(possible: bool, reason: impl Display) -> Checked {
    if possible { Ok(()) } else { Err(Stop::Skipped(reason.to_string())) }
}

pub trait InCase {
    /// Says which of several cases failed.
    fn in_case(self, case: impl Display) -> Self;
}

impl<T> InCase for Checked<T> {
    fn in_case(self, case: impl Display) -> Self {
        self.map_err(|stop| match stop {
            Stop::Failed { expected, got } => {
                Stop::Failed { expected: format!("{expected} for {}", abridged(case)), got }
            }
            other => other,
        })
    }
}

/// Some checks send a megabyte.
fn abridged(text: impl Display) -> String {
    let mut text = text.to_string();
    if let Some((end, _)) = text.char_indices().nth(1000) {
        text.replace_range(end.., "…");
    }
    text
}
