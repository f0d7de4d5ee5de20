//! The verdicts, for a person and as JSON.

use std::fmt::{self, Display};

use serde::Serialize;

use crate::stop::{Checked, Stop};

#[derive(Debug, Serialize)]
pub struct Report {
    pub callbacks: Callbacks,
    pub requirements: Vec<Finding>,
    /// What could not be removed from the instance, and why.
    pub leftovers: Vec<String>,
    pub interrupted: bool,
}

/// How the checks got their callbacks.
#[derive(Debug, Serialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub enum Callbacks {
    Sent { url: String },
    Pulled { reason: String },
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub id: &'static str,
    pub title: &'static str,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Debug, Serialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail { expected: String, got: String },
    Skipped { reason: String },
}

impl From<Checked> for Verdict {
    fn from(checked: Checked) -> Self {
        match checked {
            Ok(()) => Self::Pass,
            Err(Stop::Failed { expected, got }) => Self::Fail { expected, got },
            Err(other) => Self::Skipped { reason: other.to_string() },
        }
    }
}

impl Report {
    pub fn is_success(&self) -> bool {
        self.failures() == 0 && self.leftovers.is_empty() && !self.interrupted
    }

    fn failures(&self) -> usize {
        self.count(|verdict| matches!(verdict, Verdict::Fail { .. }))
    }

    fn count(&self, is_counted: impl Fn(&Verdict) -> bool) -> usize {
        self.requirements.iter().filter(|finding| is_counted(&finding.verdict)).count()
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, title, verdict } = self;
        match verdict {
            Verdict::Pass => write!(f, "pass     {id:<4} {title}"),
            Verdict::Skipped { reason } => write!(f, "skipped  {id:<4} {title}: {reason}"),
            Verdict::Fail { expected, got } => {
                write!(f, "FAIL     {id:<4} {title}\n{0:14}expected {expected}\n{0:14}got {got}", "")
            }
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.requirements {
            writeln!(f, "{finding}")?;
        }
        match &self.callbacks {
            Callbacks::Sent { url } => writeln!(f, "\nCallbacks were sent to {url}.")?,
            Callbacks::Pulled { reason } => writeln!(f, "\nCallbacks were pulled: {reason}.")?,
        }
        for leftover in &self.leftovers {
            writeln!(f, "Could not remove {leftover}")?;
        }
        let (passed, failed) = (self.count(|verdict| matches!(verdict, Verdict::Pass)), self.failures());
        let skipped = self.requirements.len() - passed - failed;
        let ending = if self.interrupted { " The run was interrupted." } else { "" };
        write!(f, "{passed} passed, {failed} failed, {skipped} skipped.{ending}")
    }
}
