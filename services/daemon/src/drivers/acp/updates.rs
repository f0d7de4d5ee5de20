//! What an ACP agent reports during its turn.

use std::collections::VecDeque;
use std::path::PathBuf;

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, MessageId, PromptResponse, SessionNotification, SessionUpdate, StopReason,
    ToolCallStatus, ToolCallUpdate, Usage,
};
use agenthub_protocol::frame::TokenUsage;
use agenthub_protocol::limits;
use serde_json::Value;

use super::Preset;
use crate::drivers::transcript::{Transcript, remember};
use crate::drivers::trouble::{Fault, Trouble};
use crate::drivers::wire::text;

/// What earlier updates said of a tool call, which a request for permission may leave out.
#[derive(Clone, Default)]
pub struct Call {
    id: String,
    title: String,
    pub tool: String,
    pub dir: Option<PathBuf>,
}

pub struct Updates<'a> {
    transcript: &'a Transcript<'a>,
    preset: Option<Preset>,
    calls: VecDeque<Call>,
    message: Option<MessageId>,
    /// The latest model request's, as our plugin saw it.
    failure: Option<Trouble>,
}

impl<'a> Updates<'a> {
    pub fn new(transcript: &'a Transcript<'a>) -> Self {
        let preset = transcript.turn.config().preset;
        Self { transcript, preset, calls: VecDeque::new(), message: None, failure: None }
    }

    pub async fn hear(&mut self, method: &str, params: Value) -> Result<(), Trouble> {
        match method {
            "session/update" => {
                if let Ok(SessionNotification { update, .. }) = serde_json::from_value(params) {
                    self.update(update).await?;
                }
            }
            "_agenthub/usage" => {
                self.failure = None;
                self.transcript.advances();
                self.transcript.spends(serde_json::from_value(params).unwrap_or_default());
            }
            "_agenthub/failure" => {
                let message = text(&params["message"]);
                let wait_secs = params["wait_secs"].as_u64().and_then(|secs| secs.try_into().ok());
                let trouble =
                    Trouble { wait_secs, ..Fault::of(params["status"].as_u64(), message).saying(message) };
                self.failure = Some(trouble.clone());
                if params["retries"] == true {
                    self.transcript.retries(trouble)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn update(&mut self, update: SessionUpdate) -> Result<(), Trouble> {
        let transcript = self.transcript;
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                if chunk.meta.as_ref().is_some_and(|meta| meta.get("reset") == Some(&Value::Bool(true))) {
                    transcript.takes_back();
                }
                if std::mem::replace(&mut self.message, chunk.message_id.clone()) != chunk.message_id {
                    transcript.goes_on();
                }
                transcript.says(words(&chunk));
            }
            SessionUpdate::AgentThoughtChunk(chunk) => match self.gemini_retry(words(&chunk)) {
                Some(trouble) => transcript.retries(trouble)?,
                None => transcript.thinks(words(&chunk)),
            },
            SessionUpdate::ToolCall(call) => drop(self.note(&call.into()).await?),
            SessionUpdate::ToolCallUpdate(call) => drop(self.note(&call).await?),
            // One request's input and output together, and all there is to count if the turn fails.
            SessionUpdate::UsageUpdate(usage) if self.preset == Some(Preset::Gemini) => {
                transcript.spends(TokenUsage { input_tokens: usage.used, ..TokenUsage::default() });
            }
            _ => {}
        }
        Ok(())
    }

    /// As in `[Retry 2/10] Quota exceeded. Retrying in 10s...`.
    fn gemini_retry(&self, thought: &str) -> Option<Trouble> {
        let notice = thought.strip_prefix("[Retry ").filter(|_| self.preset == Some(Preset::Gemini))?;
        let (error, wait) = notice.strip_suffix("s...")?.rsplit_once(". Retrying in ")?;
        Some(Trouble { wait_secs: wait.parse().ok(), ..Fault::of(None, error).saying(error) })
    }

    pub async fn note(&mut self, update: &ToolCallUpdate) -> Result<Call, Trouble> {
        let (id, fields) = (&*update.tool_call_id.0, &update.fields);
        let known =
            self.calls.iter().position(|call| call.id == id).and_then(|index| self.calls.remove(index));
        // The end of a call can be told after the words that follow it.
        if known.is_none() {
            self.transcript.uses_tool().await?;
        }
        let short = |text: &str| text[..text.floor_char_boundary(2 * limits::ACTIVITY_TEXT)].to_owned();
        let mut call = known.unwrap_or_else(|| Call { id: short(id), ..Call::default() });
        call.title = fields.title.as_deref().map_or(call.title, short);
        call.tool = fields.name.as_deref().map_or(call.tool, short);
        let input = fields.raw_input.as_ref().unwrap_or(&Value::Null);
        if let Some(dir) = input["workdir"].as_str().or(input["cwd"].as_str().filter(|_| call.dir.is_none()))
        {
            call.dir = Some(short(dir).into());
        }
        // OpenCode's first update has only a tool's name. The others' is all that they say before it ends.
        let is_described = self.preset != Some(Preset::Opencode)
            || fields.status.is_some_and(|status| status != ToolCallStatus::Pending);
        // Hermes asks under an id of its own, for a call that it also reports.
        let is_repeat = self.preset == Some(Preset::Hermes)
            && fields.status == Some(ToolCallStatus::Pending)
            && ["perm-check-", "edit-approval-"].iter().any(|prefix| id.starts_with(prefix));
        if is_described && !is_repeat {
            let title = super::permission::without_marker(&call.title);
            let title = title.strip_prefix("terminal: ").unwrap_or(title);
            let file = input["filePath"].as_str().map(|path| format!(" {path}")).unwrap_or_default();
            self.transcript.shows_call(id, &format!("{title}{file}"));
        }
        if fields.status == Some(ToolCallStatus::Failed) {
            self.transcript.call_failed(id);
        }
        remember(&mut self.calls, call.clone());
        Ok(call)
    }

    pub fn conclude(self, response: Result<PromptResponse, Trouble>) -> Result<(), Trouble> {
        // Our plugin has the HTTP status, which the agent's own error lacks.
        let response = response.map_err(|trouble| match &self.failure {
            Some(failure) if trouble.cause == Fault::Model => failure.clone(),
            _ => trouble,
        })?;
        // OpenCode's figures are its last request's alone.
        if let Some(usage) = response.usage.as_ref().filter(|_| !self.preset.is_some_and(Preset::has_plugin))
        {
            self.transcript.has_spent(self.tokens(usage));
        }
        // Hermes and Codex's adapter would have their errors posted as the answer.
        let answer = self.transcript.answer_so_far();
        if self.preset == Some(Preset::Hermes) && answer.starts_with("⚠️ No reply:") {
            self.transcript.takes_back();
        }
        let is_error = match self.preset {
            Some(Preset::Hermes) => self.failure.is_some() || response.usage.is_none(),
            Some(_) => false,
            None => is_codex_error(&answer),
        };
        match response.stop_reason {
            _ if is_error => Err(self.failure.unwrap_or_else(|| Fault::of(None, &answer).saying(answer))),
            StopReason::EndTurn => Ok(()),
            StopReason::MaxTokens => Err(Fault::ContextFull.saying("")),
            reason => Err(Fault::Model.saying(format!("It stopped with the reason {reason:?}."))),
        }
    }

    /// Agents differ in whether the input includes what was cached. Their total tells.
    fn tokens(&self, usage: &Usage) -> TokenUsage {
        let read = usage.cached_read_tokens.unwrap_or(0);
        let with_cached = [read, usage.cached_write_tokens.unwrap_or(0)]
            .into_iter()
            .fold(usage.input_tokens, u64::saturating_add);
        let excludes_cached = usage.total_tokens >= with_cached.saturating_add(usage.output_tokens);
        let thoughts = usage.thought_tokens.filter(|_| self.preset == Some(Preset::Gemini)).unwrap_or(0);
        TokenUsage {
            input_tokens: if excludes_cached { with_cached } else { usage.input_tokens },
            cached_input_tokens: read,
            output_tokens: usage.output_tokens.saturating_add(thoughts),
        }
    }
}

/// Codex's adapter ends its turn as usual, with Codex's error as the message.
fn is_codex_error(answer: &str) -> bool {
    ["exceeded retry limit", "unexpected status ", "You've hit your usage limit", "Codex ran out of room"]
        .iter()
        .any(|beginning| answer.trim_start().starts_with(beginning))
}

fn words(chunk: &ContentChunk) -> &str {
    if let ContentBlock::Text(content) = &chunk.content { &content.text } else { "" }
}
