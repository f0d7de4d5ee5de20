//! A run asks a person: `PUT /v1/run/questions/{key}`, repeated until the answer is there.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::event::{Author, Comment};
use crate::problem::Problem;
use crate::{check_text, limits, word_enum};

word_enum! {
    pub enum QuestionKind {
        /// Yes or no, from one of the platform's approvers.
        Approval,
        /// Any words, from whoever may instruct the run.
        Question,
    }
}

word_enum! {
    pub enum QuestionState { Open, Approved, Denied, Answered, Expired }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Question {
    pub kind: QuestionKind,
    /// For an approval, exactly what would be done. It is shown as code.
    pub text: String,
    /// How long it stays open, up to a day. The default is 900.
    #[serde(default = "default_timeout_secs")]
    pub timeout_secs: u32,
}

fn default_timeout_secs() -> u32 {
    Question::DEFAULT_TIMEOUT_SECS
}

impl Question {
    pub const DEFAULT_TIMEOUT_SECS: u32 = 900;
    pub const MAX_TIMEOUT_SECS: u32 = 86_400;

    pub fn validate(&self) -> Result<(), Problem> {
        if !(1..=Self::MAX_TIMEOUT_SECS).contains(&self.timeout_secs) {
            return Err(Problem::invalid(
                "timeout_secs",
                format_args!("must be 1 to {}", Self::MAX_TIMEOUT_SECS),
            ));
        }
        check_text("text", &self.text, limits::QUESTION_TEXT)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct QuestionStatus {
    pub state: QuestionState,
    /// Who approved or denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<Author>,
    /// The comments that answer a question, or the one that gave a verdict if it said more than that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Comment>,
}
