//! Claude Code, over its stream-json protocol: one process a turn.

use std::time::Duration;

use agenthub_protocol::frame::TokenUsage;
use serde_json::{Value, json};
use uuid::Uuid;

use super::transcript::Transcript;
use super::trouble::{Fault, Trouble, secs_until};
use super::wire::{self, Dialogue, Ending, Wire, count, text};
use super::{TOOL_SERVER, tool_server};
use crate::approvals::Request;
use crate::error::Halt;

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
    // A long answer is a sign of life while it is being written.
    "--include-partial-messages",
];
/// Other tools reach beyond the run without asking: other worktrees, other sessions, schedules.
const TOOLS: &str = "--tools=Bash,Read,Edit,Write,NotebookEdit,Glob,Grep";
/// Older versions ignore `client_composed`.
const OLDEST_VERSION: [u32; 3] = [2, 1, 248];

pub async fn converse(transcript: &Transcript<'_>) -> Result<Ending, Halt> {
    let turn = transcript.turn;
    let timeout_ms = (turn.tool_timeout_secs() * 1000).to_string();
    let mut env = vec![
        // Its memory is kept for each repository, and would be shared with other threads and with the owner.
        ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
        // An approver is shown a command, and could not know where an earlier `cd` has left the shell.
        ("CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR", "1"),
        ("MCP_TOOL_TIMEOUT", &timeout_ms),
        ("CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT", &timeout_ms),
        // It would move a slow `ask` to the background, and end its turn without the answer.
        ("CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS", "0"),
    ];
    let mut args = Vec::from(FLAGS.map(str::to_owned));
    if turn.launcher.is_confined() {
        env.extend([("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"), ("DISABLE_AUTOUPDATER", "1")]);
        args.push(TOOLS.to_owned());
    } else {
        args.push(format!("{TOOLS},WebFetch,WebSearch"));
    }
    args.push(format!("--mcp-config={}", json!({"mcpServers": {TOOL_SERVER: tool_server()}})));
    args.push(format!("--allowedTools=mcp__{TOOL_SERVER}"));
    args.extend(turn.config().allowed_tools.iter().map(|rule| format!("--allowedTools={rule}")));
    // The workspace may be only a subdirectory of the worktree.
    args.push(format!("--add-dir={}", turn.launcher.session.worktree.display()));
    args.extend(turn.config().model.iter().map(|model| format!("--model={model}")));
    args.extend(transcript.resume.iter().map(|session| format!("--resume={session}")));
    wire::run(transcript, &args, &env, Claude::default()).await
}

#[derive(Default)]
struct Claude {
    /// Each block of a message comes on a line of its own, with the whole message's usage.
    counted_message: String,
    /// Claude Code's word for a failed model request.
    api_error: String,
    resets_at: Option<u64>,
}

impl Dialogue for Claude {
    const FAREWELL: Duration = Duration::from_secs(5);

    async fn speak(mut self, wire: &mut Wire<'_>) -> Result<(), Trouble> {
        let transcript = wire.transcript;
        // Without `client_composed`, `@path` in a comment would put that file into the model's request.
        let message = json!({"role": "user", "content": transcript.prompt});
        wire.outbox.send(
            json!({"type": "user", "message": message, "client_composed": !transcript.turn.is_command()}),
        );
        loop {
            let event = wire.next().await?;
            match (text(&event["type"]), text(&event["subtype"])) {
                ("system", "init") => begin(transcript, &event).await?,
                ("system", "api_retry") => {
                    let error = text(&event["error"]);
                    let wait_secs = event["retry_delay_ms"].as_f64().map(|ms| (ms / 1000.0).ceil() as u32);
                    let cause = cause(error, event["error_status"].as_u64(), "");
                    transcript.retries(Trouble { wait_secs, ..cause.saying(error) })?;
                }
                ("rate_limit_event", _) => {
                    let limit = &event["rate_limit_info"];
                    self.resets_at = limit["resetsAt"].as_u64().filter(|_| limit["status"] == "rejected");
                }
                ("assistant", _) if event["error"].is_string() => {
                    self.api_error = text(&event["error"]).into()
                }
                ("assistant", _) => self.hear(transcript, &event["message"]).await?,
                ("user", _) => blocks(&event["message"])
                    .filter(|block| block["is_error"] == true)
                    .for_each(|block| transcript.call_failed(text(&block["tool_use_id"]))),
                ("control_request", _) => answer(wire, &event),
                ("result", _) => return self.conclude(transcript, &event),
                _ => {}
            }
        }
    }
}

impl Claude {
    async fn hear(&mut self, transcript: &Transcript<'_>, message: &Value) -> Result<(), Trouble> {
        if self.counted_message != text(&message["id"]) {
            self.counted_message = text(&message["id"]).to_owned();
            transcript.spends(usage(&message["usage"]));
        }
        for block in blocks(message) {
            transcript.goes_on();
            match text(&block["type"]) {
                "text" => transcript.says(text(&block["text"])),
                "thinking" => transcript.thinks(text(&block["thinking"])),
                "tool_use" => {
                    transcript.uses_tool().await?;
                    transcript
                        .shows_call(text(&block["id"]), &describe(text(&block["name"]), &block["input"]));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A failed model request has the subtype `success` too, with `is_error` set.
    fn conclude(self, transcript: &Transcript<'_>, result: &Value) -> Result<(), Trouble> {
        transcript.has_spent(usage(&result["usage"]));
        if result["subtype"] == "success" && result["is_error"] != true {
            transcript.takes_back();
            transcript.says(text(&result["result"]));
            return Ok(());
        }
        let details = format!("{} {}", text(&result["result"]), result["errors"]);
        let cause = match text(&result["terminal_reason"]) {
            "prompt_too_long" => Fault::ContextFull,
            _ => cause(&self.api_error, result["api_error_status"].as_u64(), &details),
        };
        Err(Trouble { cause, details, wait_secs: self.resets_at.and_then(secs_until) })
    }
}

async fn begin(transcript: &Transcript<'_>, init: &Value) -> Result<(), Trouble> {
    if is_too_old(text(&init["claude_code_version"])) {
        let oldest = OLDEST_VERSION.map(|number| number.to_string()).join(".");
        return Err(Fault::Unsupported.saying(format!("Claude Code must be {oldest} or later.")));
    }
    // `--resume` would also take a path or a search term.
    let session = Uuid::try_parse(text(&init["session_id"]));
    transcript
        .begins(&session.map_err(|_| Fault::Unsupported.saying("Its session has no UUID."))?.to_string())
        .await
}

fn answer(wire: &mut Wire<'_>, event: &Value) {
    let (outbox, id, request) = (wire.outbox.clone(), event["request_id"].clone(), &event["request"]);
    let respond =
        move |response: Value| outbox.send(json!({"type": "control_response", "response": response}));
    if request["subtype"] != "can_use_tool" {
        return respond(json!({"subtype": "error", "request_id": id, "error": "not supported"}));
    }
    let input = request["input"].clone();
    wire.decide(permission(text(&request["tool_name"]), &input), move |verdict| {
        let response = match verdict {
            Ok(()) => json!({"behavior": "allow", "updatedInput": input}),
            Err(message) => json!({"behavior": "deny", "message": message}),
        };
        respond(json!({"subtype": "success", "request_id": id, "response": response}));
    });
}

fn permission(tool: &str, input: &Value) -> Request {
    match (tool, input["file_path"].as_str().or(input["notebook_path"].as_str())) {
        ("Bash", _) => Request::Command { line: text(&input["command"]).to_owned(), dir: None },
        // It expands `~` and trims white space, after which a relative path may be none.
        ("Write" | "Edit" | "NotebookEdit", Some(path)) if path.starts_with('/') && path == path.trim() => {
            Request::Edit {
                paths: vec![path.into()],
                change: format!("{input:#}"),
                quotes_them: false,
                always_asks: false,
            }
        }
        _ => Request::Other(format!("{tool} {input:#}")),
    }
}

fn cause(api_error: &str, status: Option<u64>, details: &str) -> Fault {
    match api_error {
        "authentication_failed" => Fault::LoggedOut,
        "rate_limit" => Fault::RateLimited,
        "billing_error" => Fault::Billing,
        _ => Fault::of(status, details),
    }
}

fn blocks(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().into_iter().flatten()
}

fn usage(usage: &Value) -> TokenUsage {
    let cached_input_tokens = count(&usage["cache_read_input_tokens"]);
    let uncached = count(&usage["input_tokens"]).saturating_add(count(&usage["cache_creation_input_tokens"]));
    let input_tokens = uncached.saturating_add(cached_input_tokens);
    TokenUsage { input_tokens, cached_input_tokens, output_tokens: count(&usage["output_tokens"]) }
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
