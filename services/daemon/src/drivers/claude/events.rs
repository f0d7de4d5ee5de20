//! The lines that Claude Code prints, as far as the driver reads them.

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    System {
        subtype: String,
        session_id: Option<String>,
        claude_code_version: Option<String>,
    },
    Assistant {
        message: Message,
        /// Set where the message is Claude Code's own report of a failed model request.
        error: Option<String>,
    },
    ControlRequest {
        request_id: Value,
        request: Request,
    },
    Result(Verdict),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Message {
    pub content: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
    },
    ToolUse {
        name: String,
        input: Value,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Request {
    pub subtype: String,
    pub tool_name: Option<String>,
}

/// The end of a turn. A failed model request has the subtype `success` too, with `is_error` set.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Verdict {
    pub subtype: String,
    pub is_error: bool,
    pub result: Option<String>,
    pub errors: Vec<String>,
    pub terminal_reason: Option<String>,
}

impl Verdict {
    pub fn is_unknown_session(&self) -> bool {
        self.errors.iter().any(|error| error.starts_with("No conversation found"))
    }
}
