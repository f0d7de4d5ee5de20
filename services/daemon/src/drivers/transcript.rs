//! What one process of an agent has said and done, in terms that are the same for every CLI.
//!
//! Whatever it keeps is bounded, however much the agent prints.

use std::collections::VecDeque;
use std::time::Duration;

use agenthub_protocol::action::ActivityKind;
use agenthub_protocol::frame::TokenUsage;
use agenthub_protocol::limits;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Turn;
use super::record::Record;
use super::trouble::{Fault, Trouble};
use crate::text::CUT_MARGIN;

const REMEMBERED_CALLS: usize = 32;
/// Parking takes over from a CLI's own retrying after this many tries, or this much waiting.
const MOST_RETRIES: u32 = 3;
const LONGEST_WAIT_SECS: u32 = 10;
const LONGEST_UNKNOWN_WAIT: Duration = Duration::from_secs(20);

pub struct Transcript<'a> {
    pub turn: &'a Turn<'a>,
    /// The conversation to resume, or `None` for a new one.
    pub resume: Option<String>,
    pub prompt: String,
    state: Mutex<State>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct State {
    has_begun: bool,
    /// Held back until it is whole, because a secret is found only where it is whole.
    thinking: String,
    /// Progress if more follows, and otherwise the answer.
    text: String,
    calls: VecDeque<(String, String)>,
    usage: TokenUsage,
    retries: u32,
    waited_secs: u32,
    stall: Option<(Instant, Trouble)>,
}

impl<'a> Transcript<'a> {
    pub fn new(turn: &'a Turn<'a>, record: Record, resume: bool) -> Self {
        let resume = record.handle.clone().filter(|_| resume);
        let is_loss = resume.is_none() && record.has_earlier_runs;
        let prompt = turn.prompt.in_conversation(is_loss).to_string();
        Self { turn, resume, prompt, state: Mutex::default(), record: record.into() }
    }

    /// Returns the record, the answer and the usage.
    pub fn close(self) -> (Record, String, TokenUsage) {
        let mut state = self.state.lock();
        self.flush(&mut state.thinking);
        (self.record.lock().clone(), std::mem::take(&mut state.text), state.usage)
    }

    /// The conversation is open.
    pub async fn begins(&self, handle: &str) -> Result<(), Trouble> {
        self.state.lock().has_begun = true;
        self.amend(|record| {
            record.handle = Some(handle.to_owned());
            record.is_loss_untold |= self.resume.is_none() && record.has_earlier_runs;
        })
        .await
    }

    pub fn has_begun(&self) -> bool {
        self.state.lock().has_begun
    }

    /// The model is answering, so a retry has worked.
    pub fn advances(&self) {
        self.state.lock().stall = None;
    }

    /// Reasoning, or the next piece of it.
    pub fn thinks(&self, piece: &str) {
        append(&mut self.state.lock().thinking, piece, limits::ACTIVITY_TEXT);
    }

    /// A message, or the next piece of it.
    pub fn says(&self, piece: &str) {
        let mut state = self.state.lock();
        self.flush(&mut state.thinking);
        let piece = if state.text.is_empty() { piece.trim_start_matches('\n') } else { piece };
        append(&mut state.text, piece, limits::REPLY_TEXT);
    }

    /// What was said so far is whole, and is not the answer.
    pub fn goes_on(&self) {
        let mut state = self.state.lock();
        self.flush(&mut state.text);
        self.flush(&mut state.thinking);
    }

    pub fn answer_so_far(&self) -> String {
        self.state.lock().text.clone()
    }

    /// What was said so far will be said again.
    pub fn takes_back(&self) {
        self.state.lock().text.clear();
    }

    /// Comes before a tool is allowed, so that no later attempt repeats it unknowingly.
    pub async fn uses_tool(&self) -> Result<(), Trouble> {
        self.goes_on();
        {
            let mut state = self.state.lock();
            (state.retries, state.waited_secs, state.stall) = (0, 0, None);
        }
        self.amend(|record| record.used_tools = true).await
    }

    /// Shows a tool call, once.
    pub fn shows_call(&self, id: &str, description: &str) {
        let mut state = self.state.lock();
        if id.len() <= limits::KEY && !state.calls.iter().any(|(known, _)| known == id) {
            let mut kept = String::new();
            append(&mut kept, description, limits::ACTIVITY_TEXT);
            self.turn.report(ActivityKind::Action, &kept);
            remember(&mut state.calls, (id.to_owned(), kept));
        }
    }

    /// The tool's output stays here: it can be any file's content.
    pub fn call_failed(&self, id: &str) {
        if let Some((_, description)) = self.state.lock().calls.iter().find(|(known, _)| known == id) {
            self.turn.report(ActivityKind::Error, &format!("Failed: {description}"));
        }
    }

    pub fn spends(&self, usage: TokenUsage) {
        let mut state = self.state.lock();
        state.usage = state.usage + usage;
    }

    /// The CLI's own total, which replaces our count.
    pub fn has_spent(&self, total: TokenUsage) {
        if total != TokenUsage::default() {
            self.state.lock().usage = total;
        }
    }

    /// A model request failed, and the CLI means to try again. Fails where waiting would only hide the cause.
    pub fn retries(&self, mut trouble: Trouble) -> Result<(), Trouble> {
        let why = match trouble.cause {
            Fault::RateLimited => "The model is rate limited",
            Fault::ContextFull => "The model's context is full",
            _ => "A request to the model failed",
        };
        self.turn.report(ActivityKind::Error, &format!("{why}. Trying again."));
        if trouble.cause == Fault::Model {
            return Ok(());
        }
        let mut state = self.state.lock();
        state.retries += 1;
        state.waited_secs = state.waited_secs.saturating_add(trouble.wait_secs.unwrap_or(0));
        if state.retries >= MOST_RETRIES || state.waited_secs > LONGEST_WAIT_SECS {
            // A short wait is the CLI's own guess, and no reset time.
            trouble.wait_secs.take_if(|secs| *secs <= 2 * LONGEST_WAIT_SECS);
            return Err(trouble);
        }
        if trouble.cause == Fault::RateLimited && trouble.wait_secs.is_none() {
            state.stall = Some((Instant::now() + LONGEST_UNKNOWN_WAIT, trouble));
        }
        Ok(())
    }

    /// When to give up on a retry of which the CLI did not say when it would come.
    pub fn stall(&self) -> Option<(Instant, Trouble)> {
        self.state.lock().stall.clone()
    }

    fn flush(&self, text: &mut String) {
        if !text.is_empty() {
            self.turn.report(ActivityKind::Thought, &std::mem::take(text));
        }
    }

    async fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<(), Trouble> {
        let before = self.record.lock().clone();
        let mut record = before.clone();
        change(&mut record);
        if record != before {
            *self.record.lock() = record.clone();
            record.save(self.turn).await?;
        }
        Ok(())
    }
}

fn append(text: &mut String, piece: &str, limit: usize) {
    let room = (limit + CUT_MARGIN).saturating_sub(text.len());
    text.push_str(&piece[..piece.floor_char_boundary(room)]);
}

/// Adds to the latest few tool calls.
pub fn remember<T>(calls: &mut VecDeque<T>, call: T) {
    if calls.len() == REMEMBERED_CALLS {
        calls.pop_front();
    }
    calls.push_back(call);
}
