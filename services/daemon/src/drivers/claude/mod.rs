//! Claude Code, over its stream-json protocol: one process a turn.

mod events;

use std::time::Duration;

use agenthub_protocol::action::ActivityKind;
use serde_json::{Value, json};
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::{info, warn};
use uuid::Uuid;

use self::events::{Block, Event, Verdict};
use super::Turn;
use crate::error::Halt;
use crate::process::{Exit, Then, beside};
use crate::prompt::Prompt;

const FLAGS: [&str; 14] = [
    "--print",
    "--verbose",
    "--input-format",
    "stream-json",
    "--output-format",
    "stream-json",
    // Edits in the worktree need no approval. Every other request comes to us.
    "--permission-mode",
    "acceptEdits",
    "--permission-prompt-tool",
    "stdio",
    // A repository's settings can run hooks and servers, and send the API key elsewhere.
    "--setting-sources",
    "",
    "--strict-mcp-config",
    // Other tools reach beyond the run without asking: other worktrees, other sessions, schedules.
    "--tools=Bash,Read,Edit,Write,NotebookEdit,Glob,Grep,WebFetch,WebSearch",
];
/// Its memory is kept for each repository, and would be shared with other threads and with the owner.
const ENV: [(&str, &str); 1] = [("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1")];
const OWN_ACTIONS: [&str; 2] = ["Bash(agenthub reply:*)", "Bash(agenthub status:*)"];
/// Older versions ignore `client_composed`.
const OLDEST_VERSION: [u32; 3] = [2, 1, 248];
/// A longer line is read in pieces, none of which parses. Only a tool's result grows so large.
const LONGEST_LINE: u64 = 8 << 20;
const INPUT_QUEUE: usize = 64;
/// How long Claude Code gets to save its session and exit after its result.
const FAREWELL: Duration = Duration::from_secs(5);

const DENIAL: &str = "This needs an approval, and nobody can give one here. Go on without it, and say in \
                      your answer what you could not do. The owner can allow it with `allowed_tools`.";
const STARTED_FRESH: &str =
    "(The earlier conversation could not be resumed, so this answer was written without it.)";

pub async fn drive(turn: &Turn<'_>, resume: &mut Option<String>) -> Result<String, Halt> {
    let Some(handle) = &turn.assignment.session.resume else {
        let (transcript, exit) = converse(turn, &turn.prompt, None, resume).await?;
        return conclude(turn, transcript, exit).await;
    };
    // The handle comes from the hub, and `--resume` would also take a path or a search term.
    if let Ok(session) = Uuid::try_parse(handle) {
        let (transcript, exit) = converse(turn, &turn.prompt, Some(session), resume).await?;
        if !transcript.verdict.as_ref().is_some_and(Verdict::is_unknown_session) {
            return conclude(turn, transcript, exit).await;
        }
    }
    warn!("Claude Code does not have the session's conversation; starting a new one");
    let (transcript, exit) = converse(turn, &turn.prompt.without_history(), None, resume).await?;
    conclude(turn, transcript, exit).await.map(|answer| format!("{STARTED_FRESH}\n\n{answer}"))
}

/// What matters of everything that Claude Code printed.
#[derive(Default)]
struct Transcript {
    session: Option<Uuid>,
    too_old: bool,
    /// Text is progress only if more follows. The last text is the answer, which is posted once.
    last_text: Option<String>,
    api_error: Option<String>,
    verdict: Option<Verdict>,
}

async fn converse(
    turn: &Turn<'_>,
    prompt: &Prompt<'_>,
    session: Option<Uuid>,
    resume: &mut Option<String>,
) -> Result<(Transcript, Exit), Halt> {
    let mut args = Vec::from(FLAGS.map(str::to_owned));
    let allowed = turn.launcher.agent.config.allowed_tools.iter().map(String::as_str);
    args.extend(OWN_ACTIONS.into_iter().chain(allowed).map(|rule| format!("--allowedTools={rule}")));
    // The workspace may be only a subdirectory of the worktree.
    args.push(format!("--add-dir={}", turn.launcher.session.worktree.display()));
    args.extend(session.map(|session| format!("--resume={session}")));
    // Without `client_composed`, `@path` in a comment would put that file into the model's request.
    let message = json!({"role": "user", "content": prompt.to_string()});
    let message = json!({"type": "user", "message": message, "client_composed": true});

    let mut transcript = Transcript::default();
    let exit = turn
        .launcher
        .run(&args, &ENV, |stdin, stdout| talk(stdin, stdout, message, turn, &mut transcript))
        .await;
    *resume = transcript.session.map(|session| session.to_string());
    Ok((transcript, exit?))
}

async fn talk(
    mut stdin: ChildStdin,
    stdout: ChildStdout,
    message: Value,
    turn: &Turn<'_>,
    transcript: &mut Transcript,
) -> Then {
    let mut stdout = BufReader::new(stdout);
    // Writing never holds up reading, so neither side can wait on the other's full pipe.
    let (input, mut queued) = mpsc::channel(INPUT_QUEUE);
    let write = async move {
        let mut next = Some(message);
        while let Some(line) = next {
            stdin.write_all(format!("{line}\n").as_bytes()).await?;
            next = queued.recv().await;
        }
        io::Result::Ok(())
    };
    let read = async {
        let mut line = Vec::new();
        while transcript.verdict.is_none()
            && !transcript.too_old
            && let Ok(1..) = (&mut stdout).take(LONGEST_LINE).read_until(b'\n', &mut line).await
        {
            turn.launcher.relay.watchdog.heard();
            if let Ok(event) = serde_json::from_slice(&line)
                && let Some(response) = transcript.note(event, turn)
            {
                let _ = input.send(response).await;
            }
            line.clear();
        }
    };
    beside(read, write).await;
    if transcript.too_old {
        return Then::End;
    }
    // Its stdin is closed now, which tells it to exit.
    match timeout(FAREWELL, io::copy(&mut stdout, &mut io::sink())).await {
        Ok(_) if transcript.verdict.is_none() => Then::AwaitExit,
        _ => Then::End,
    }
}

impl Transcript {
    /// Returns the line to answer with, if the event needs one.
    fn note(&mut self, event: Event, turn: &Turn<'_>) -> Option<Value> {
        match event {
            Event::System { subtype, session_id, claude_code_version } if subtype == "init" => {
                self.too_old = claude_code_version.is_some_and(|version| is_too_old(&version));
                self.session = session_id.and_then(|id| id.parse().ok()).filter(|_| !self.too_old);
            }
            Event::Assistant { error: Some(error), .. } => self.api_error = Some(error),
            Event::Assistant { message, .. } => {
                message.content.into_iter().for_each(|block| self.progress(block, turn));
            }
            Event::ControlRequest { request_id, request } => {
                let response = if request.subtype == "can_use_tool" {
                    info!(tool = request.tool_name, "denied a tool call that `allowed_tools` does not cover");
                    let denial = json!({"behavior": "deny", "message": DENIAL});
                    json!({"subtype": "success", "request_id": request_id, "response": denial})
                } else {
                    json!({"subtype": "error", "request_id": request_id, "error": "not supported"})
                };
                return Some(json!({"type": "control_response", "response": response}));
            }
            Event::Result(verdict) => self.verdict = Some(verdict),
            Event::System { .. } | Event::Other => {}
        }
        None
    }

    fn progress(&mut self, block: Block, turn: &Turn<'_>) {
        if let Some(text) = self.last_text.take() {
            turn.report(ActivityKind::Thought, &text);
        }
        match block {
            Block::Text { text } => self.last_text = Some(text),
            Block::Thinking { thinking } => turn.report(ActivityKind::Thought, &thinking),
            Block::ToolUse { name, input } => turn.report(ActivityKind::Action, &describe(&name, &input)),
            Block::Other => {}
        }
    }
}

fn is_too_old(version: &str) -> bool {
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    numbers.as_slice() < OLDEST_VERSION.as_slice()
}

/// A tool call in a few words, without the content that it writes.
fn describe(tool: &str, input: &Value) -> String {
    let field = |name: &str| input[name].as_str();
    match (field("command"), field("file_path").or(field("pattern"))) {
        (Some(command), _) => command.to_owned(),
        (None, Some(subject)) => format!("{tool} {subject}"),
        (None, None) => tool.to_owned(),
    }
}

async fn conclude(turn: &Turn<'_>, transcript: Transcript, exit: Exit) -> Result<String, Halt> {
    if transcript.too_old {
        let oldest = OLDEST_VERSION.map(|number| number.to_string()).join(".");
        let message =
            format!("Claude Code on the daemon's machine is too old. Update it to {oldest} or later.");
        return Err(Halt::failed("agent_too_old", message));
    }
    let Some(verdict) = transcript.verdict else {
        let status = exit.status.map(|status| format!(" ({status})")).unwrap_or_default();
        turn.launcher.keep_diagnostics(exit, "").await;
        let message =
            format!("Claude Code ended without an answer{status}. The daemon's log has the details.");
        return Err(Halt::failed("crashed", message));
    };
    if !verdict.is_error && verdict.subtype == "success" {
        return Ok(verdict.result.unwrap_or_default());
    }
    let (code, message) = match (transcript.api_error.as_deref(), verdict.terminal_reason.as_deref()) {
        (_, Some("prompt_too_long")) => (
            "context_full",
            "The conversation no longer fits the model's context. Ask again in a new thread.",
        ),
        (Some("authentication_failed"), _) => (
            "logged_out",
            "Claude Code is logged out or its API key was refused. Its owner must log in again.",
        ),
        (Some("rate_limit"), _) => {
            ("rate_limited", "Claude Code reached a rate or usage limit. Ask again later.")
        }
        (Some("billing_error"), _) => {
            ("billing", "Claude Code's account is out of credit. Its owner must add some.")
        }
        _ => ("model_error", "Claude Code stopped with an error. The daemon's log has the details."),
    };
    let reported: Vec<_> = verdict.result.into_iter().chain(verdict.errors).collect();
    turn.launcher.keep_diagnostics(exit, &reported.join("\n")).await;
    Err(Halt::failed(code, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        for (version, too_old) in [
            ("2.1.247", true),
            ("2.1.99", true),
            ("2.1.248", false),
            ("2.1.1000", false),
            ("2.2.0-beta", false),
        ] {
            assert_eq!(is_too_old(version), too_old, "{version}");
        }
    }
}
