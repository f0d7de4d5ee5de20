//! Codex, over its app-server protocol: one process a turn.
//!
//! Its own sandbox is off. That cannot start on every machine or inside ours, and where it does, it lets
//! commands read the whole disk unasked. Codex asks about every command and edit instead.

pub mod settings;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use agenthub_protocol::frame::TokenUsage;
use agenthub_protocol::limits;
use serde_json::{Value, json};

use super::transcript::{Transcript, remember};
use super::trouble::{Fault, Trouble, secs_until};
use super::wire::{self, Dialogue, Ending, Wire, count, text};
use crate::approvals::Request;
use crate::error::Halt;

pub async fn converse(transcript: &Transcript<'_>) -> Result<Ending, Halt> {
    wire::run(transcript, &settings::args(), &[], Codex::default()).await
}

#[derive(Default)]
struct Codex {
    thread_id: String,
    /// A request to change files names only its item, which came before.
    changes: VecDeque<(String, Request)>,
    /// A resumed thread's usage is told again, under the turn that it belongs to.
    turn_id: String,
    counted_total: u64,
    resets_at: Option<u64>,
}

impl Dialogue for Codex {
    const FAREWELL: Duration = Duration::from_secs(5);

    async fn speak(mut self, wire: &mut Wire<'_>) -> Result<(), Trouble> {
        let transcript = wire.transcript;
        // Each method is called once, so its name serves as its id.
        let outbox = wire.outbox.clone();
        let call = |method: &str, params: Value| {
            outbox.send(json!({"id": method, "method": method, "params": params}));
        };
        call("initialize", settings::greeting());
        loop {
            let message = wire.next().await?;
            match (message["method"].as_str(), text(&message["id"])) {
                (Some(method), _) if !message["id"].is_null() => self.answer(wire, method, &message).await?,
                // A subagent's answer is not the run's.
                (Some(_), _)
                    if message["params"]["threadId"].as_str().is_some_and(|id| id != self.thread_id) => {}
                (Some("turn/completed"), _) => {
                    let turn = &message["params"]["turn"];
                    return if turn["status"] == "completed" {
                        Ok(())
                    } else {
                        Err(self.trouble(&turn["error"]))
                    };
                }
                (Some(method), _) => self.hear(transcript, method, &message["params"]).await?,
                (_, id) if id != "account/read" && message["error"].is_object() => {
                    return Err(self.trouble(&message["error"]));
                }
                (_, "initialize") => {
                    outbox.send(json!({"method": "initialized"}));
                    call("account/read", json!({}));
                }
                (_, "account/read") => {
                    let proxy = transcript.turn.launcher.model_route().map(|route| route.url);
                    let url = proxy
                        .or(settings::keyed_url().filter(|_| settings::is_logged_out(&message["result"])));
                    let mut settings = settings::of_thread(transcript.turn, url);
                    if let Some(thread) = &transcript.resume {
                        (settings["threadId"], settings["excludeTurns"]) = (json!(thread), json!(true));
                    }
                    call(
                        if transcript.resume.is_some() { "thread/resume" } else { "thread/start" },
                        settings,
                    );
                }
                (_, "thread/start" | "thread/resume") => {
                    let thread = text(&message["result"]["thread"]["id"]);
                    self.thread_id = thread.to_owned();
                    transcript.begins(thread).await?;
                    let input = json!([{"type": "text", "text": transcript.prompt}]);
                    call("turn/start", json!({"threadId": thread, "input": input}));
                }
                _ => {}
            }
        }
    }
}

impl Codex {
    async fn hear(
        &mut self,
        transcript: &Transcript<'_>,
        method: &str,
        params: &Value,
    ) -> Result<(), Trouble> {
        let (item, id) = (&params["item"], text(&params["item"]["id"]));
        if method.starts_with("item/") {
            transcript.advances();
        }
        match (method, text(&item["type"])) {
            ("turn/started", _) => self.turn_id = text(&params["turn"]["id"]).to_owned(),
            ("item/completed", "agentMessage") => {
                transcript.goes_on();
                transcript.says(text(&item["text"]));
            }
            ("item/completed", "reasoning") => {
                transcript.thinks(&list(&item["summary"]).map(text).collect::<Vec<_>>().join("\n\n"));
            }
            ("item/started", kind @ ("commandExecution" | "fileChange" | "mcpToolCall")) => {
                transcript.uses_tool().await?;
                transcript.shows_call(id, &describe(item));
                if kind == "fileChange" {
                    remember(&mut self.changes, (id.to_owned(), edit(item)));
                }
            }
            ("item/completed", _) if matches!(text(&item["status"]), "failed" | "declined") => {
                transcript.call_failed(id);
            }
            ("thread/tokenUsage/updated", _) => {
                // A failed request repeats the figures of the one before.
                let (last, total) = (&params["tokenUsage"]["last"], &params["tokenUsage"]["total"]);
                let before = std::mem::replace(&mut self.counted_total, count(&total["totalTokens"]));
                if before != self.counted_total && params["turnId"] == self.turn_id {
                    transcript.spends(TokenUsage {
                        input_tokens: count(&last["inputTokens"]),
                        cached_input_tokens: count(&last["cachedInputTokens"]),
                        output_tokens: count(&last["outputTokens"]),
                    });
                }
            }
            ("account/rateLimits/updated", _) => {
                let windows = ["primary", "secondary"].map(|name| &params["rateLimits"][name]);
                let spent = windows.iter().filter(|window| window["usedPercent"].as_f64() >= Some(100.0));
                self.resets_at = spent.filter_map(|window| window["resetsAt"].as_u64()).max();
            }
            ("error", _) if params["willRetry"] == true => {
                transcript.retries(self.trouble(&params["error"]))?
            }
            _ => {}
        }
        Ok(())
    }

    async fn answer(&mut self, wire: &mut Wire<'_>, method: &str, message: &Value) -> Result<(), Trouble> {
        let (outbox, id, params) = (wire.outbox.clone(), message["id"].clone(), &message["params"]);
        let request = match method {
            "item/commandExecution/requestApproval" => Some(command(params)),
            "item/fileChange/requestApproval" => {
                let index = self.changes.iter().position(|(item, _)| params["itemId"] == *item);
                index.and_then(|index| self.changes.remove(index)).map(|(_, request)| request)
            }
            // A tool of one of the owner's own servers.
            "mcpServer/elicitation/request" if params["_meta"]["codex_approval_kind"] == "mcp_tool_call" => {
                let (question, arguments) = (text(&params["message"]), &params["_meta"]["tool_params"]);
                Some(Request::Other(format!("{question}\n{arguments:#}")))
            }
            _ => None,
        };
        let Some(request) = request else {
            outbox
                .send(json!({"id": id, "error": {"code": -32601, "message": "nobody can answer this here"}}));
            return Ok(());
        };
        wire.transcript.uses_tool().await?;
        let is_elicitation = method.starts_with("mcpServer/");
        wire.decide(request, move |verdict| {
            let word = if verdict.is_ok() { "accept" } else { "decline" };
            let result = if is_elicitation {
                json!({"action": word, "content": {}})
            } else {
                json!({"decision": word})
            };
            outbox.send(json!({"id": id, "result": result}));
        });
        Ok(())
    }

    fn trouble(&self, error: &Value) -> Trouble {
        let details = format!("{} {}", text(&error["message"]), text(&error["additionalDetails"]));
        let info = &error["codexErrorInfo"];
        let status = info.as_object().and_then(|info| info.values().next()?["httpStatusCode"].as_u64());
        let cause = match text(info) {
            "contextWindowExceeded" => Fault::ContextFull,
            "unauthorized" => Fault::LoggedOut,
            // Its word for an API account without credit, too.
            "usageLimitExceeded" if details.contains("billing") => Fault::Billing,
            "usageLimitExceeded" | "rateLimitExceeded" | "serverOverloaded" => Fault::RateLimited,
            word if word.ends_with("SpendLimitExceeded") => Fault::Billing,
            _ => Fault::of(status, &details),
        };
        Trouble { cause, details, wait_secs: self.resets_at.and_then(secs_until) }
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn command(params: &Value) -> Request {
    let is_plain = params["kind"].as_str().is_none_or(|kind| kind == "command")
        && params["networkApprovalContext"].is_null();
    match params["command"].as_str() {
        Some(line) if is_plain => {
            Request::Command { line: script(line), dir: params["cwd"].as_str().map(PathBuf::from) }
        }
        _ => Request::Other(format!("{params:#}")),
    }
}

/// Codex quotes a program's arguments into a line, such as `/bin/bash -lc 'cargo test'`. The model may
/// choose the shell, so only the system's own are left out.
fn script(line: &str) -> String {
    let is_shell = |program: &str| {
        matches!(program.strip_prefix("/usr").unwrap_or(program), "/bin/sh" | "/bin/bash" | "/bin/zsh")
    };
    match shlex::split(line).as_deref() {
        Some([shell, flag, script]) if is_shell(shell) && matches!(&**flag, "-c" | "-lc") => script.clone(),
        _ => line.to_owned(),
    }
}

fn paths(item: &Value) -> impl Iterator<Item = &str> {
    list(&item["changes"]).flat_map(|it| [&it["path"], &it["kind"]["move_path"]]).filter_map(Value::as_str)
}

fn edit(item: &Value) -> Request {
    let show =
        |it: &Value| format!("{} {}\n{}\n", text(&it["kind"]["type"]), text(&it["path"]), text(&it["diff"]));
    // One character past the limit is enough to have it refused as too long to show.
    let change = list(&item["changes"]).map(show).collect::<String>();
    let change = change.chars().take(limits::QUESTION_TEXT + 1).collect();
    Request::Edit {
        paths: paths(item).map(PathBuf::from).collect(),
        change,
        quotes_them: true,
        always_asks: false,
    }
}

fn describe(item: &Value) -> String {
    match text(&item["type"]) {
        "commandExecution" => script(text(&item["command"])),
        "fileChange" => format!("Edit {}", paths(item).collect::<Vec<_>>().join(", ")),
        _ => format!("{} {}", text(&item["server"]), text(&item["tool"])),
    }
}
