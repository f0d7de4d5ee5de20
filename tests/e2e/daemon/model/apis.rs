//! A step of the script as each provider would send it.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Step;
use crate::harness::unique;

const THOUGHT: &str = "Hmm.";
const WORDS: &str = "Let me see.";

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Anthropic,
    OpenAi,
    Google,
}

type Call = (String, Value);

impl Api {
    pub fn at(path: &str) -> Self {
        match path {
            "/v1/messages" => Self::Anthropic,
            "/v1/responses" => Self::OpenAi,
            _ => Self::Google,
        }
    }

    pub fn answer(self, request: &Value, step: Step) -> Response {
        let (text, call) = match step {
            Step::Say(text) => (text, None),
            Step::Fail(status, message) => return refusal(status, message, json!([])),
            Step::Limit(secs) => {
                let wait = json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": format!("{secs}s")});
                let refusal = refusal(429, "canary: rate limit exceeded", json!([wait]));
                return ([("retry-after", secs.to_string())], refusal).into_response();
            }
            Step::Overflow => return self.overflow(),
            step => (WORDS, Some(self.call(request, step))),
        };
        stream(match self {
            Self::Anthropic => anthropic(text, call),
            Self::OpenAi => openai(text, call),
            Self::Google => google(text, call),
        })
    }

    fn call(self, request: &Value, step: Step) -> Call {
        let offers =
            |name: &str| request["tools"].as_array().is_some_and(|it| it.iter().any(|it| it["name"] == name));
        let (name, input) = match (step, self) {
            (Step::Call(name, input), _) => (name, input),
            (Step::Shell(line), Self::OpenAi) => {
                ("exec_command", json!({"cmd": line, "yield_time_ms": 30_000}))
            }
            (Step::Shell(line), Self::Google) => ("run_shell_command", json!({"command": line})),
            (Step::Shell(line), _) => {
                (if offers("bash") { "bash" } else { "Bash" }, json!({"command": line}))
            }
            (Step::Write(path, content), Self::OpenAi) => (
                "apply_patch",
                format!("*** Begin Patch\n*** Add File: {path}\n+{content}\n*** End Patch\n").into(),
            ),
            (Step::Write(path, content), _) if offers("write") => {
                ("write", json!({"filePath": path, "content": content}))
            }
            (Step::Write(path, content), api) => (
                if api == Self::Google { "write_file" } else { "Write" },
                json!({"file_path": path, "content": content}),
            ),
            (Step::Read(path), Self::OpenAi) => ("exec_command", json!({"cmd": format!("cat {path}")})),
            (Step::Read(path), Self::Google) => ("read_file", json!({"file_path": path})),
            (Step::Read(path), _) if offers("read") => ("read", json!({"filePath": path})),
            (Step::Read(path), _) => ("Read", json!({"file_path": path})),
            (Step::Hub(name, input), api) => {
                let prefix = match api {
                    Self::Google => "mcp_agenthub_",
                    _ if offers("bash") => "agenthub_",
                    _ => "mcp__agenthub__",
                };
                return (format!("{prefix}{name}"), input);
            }
            _ => unreachable!("it is no tool call"),
        };
        (name.to_owned(), input)
    }

    fn overflow(self) -> Response {
        let message = match self {
            Self::Anthropic => "prompt is too long: 300000 tokens > 200000 maximum canary",
            Self::Google => {
                "The input token count (3000000) exceeds the maximum number of tokens allowed. canary"
            }
            Self::OpenAi => {
                let error = json!({"code": "context_length_exceeded", "message": "canary"});
                return stream(vec![
                    json!({"type": "response.failed", "response": {"id": "r", "error": error}}),
                ]);
            }
        };
        refusal(400, message, json!([]))
    }
}

/// With the fields of all three.
fn refusal(status: u16, message: &str, details: Value) -> Response {
    let mut error = json!({"type": "api_error", "message": message});
    if details != json!([]) {
        (error["code"], error["details"]) = (status.into(), details);
    }
    (StatusCode::from_u16(status).unwrap(), Json(json!({"type": "error", "error": error}))).into_response()
}

fn stream(events: Vec<Value>) -> Response {
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    ([("content-type", "text/event-stream")], events.iter().map(frame).collect::<String>()).into_response()
}

/// Text comes in two pieces, which a driver must join.
fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

fn anthropic(text: &str, call: Option<Call>) -> Vec<Value> {
    let usage = json!({"input_tokens": 10, "output_tokens": 5});
    let stop_reason = if call.is_some() { "tool_use" } else { "end_turn" };
    let pieces = halves(text).map(|text| json!({"type": "text_delta", "text": text}));
    let mut blocks = vec![(json!({"type": "text", "text": ""}), Vec::from(pieces))];
    if let Some((name, input)) = call {
        let thought = json!({"type": "thinking_delta", "thinking": THOUGHT});
        let signature = json!({"type": "signature_delta", "signature": "c2lnbmVk"});
        blocks.insert(
            0,
            (json!({"type": "thinking", "thinking": "", "signature": ""}), vec![thought, signature]),
        );
        let start = json!({"type": "tool_use", "id": unique("toolu_"), "name": name, "input": {}});
        blocks.push((start, vec![json!({"type": "input_json_delta", "partial_json": input.to_string()})]));
    }
    let message = json!({
        "id": unique("msg_"), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage,
    });
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (start, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.extend(
            deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn openai(text: &str, call: Option<Call>) -> Vec<Value> {
    let content = json!([{"type": "output_text", "text": text}]);
    let mut items =
        vec![json!({"type": "message", "id": unique("msg_"), "role": "assistant", "content": content})];
    if let Some((name, input)) = call {
        let summary = json!([{"type": "summary_text", "text": THOUGHT}]);
        items.insert(0, json!({"type": "reasoning", "id": unique("rs_"), "summary": summary}));
        let mut item = match input {
            Value::String(_) => json!({"type": "custom_tool_call", "name": name, "input": input}),
            _ => json!({"type": "function_call", "name": name, "arguments": input.to_string()}),
        };
        if let Some((namespace, name)) = name.rsplit_once("__") {
            (item["namespace"], item["name"]) = (namespace.into(), name.into());
        }
        item["call_id"] = unique("call_").into();
        items.push(item);
    }
    let response =
        json!({"id": unique("resp_"), "usage": {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}});
    let mut events = vec![json!({"type": "response.created", "response": {"id": response["id"]}})];
    events.extend(items.iter().map(|item| json!({"type": "response.output_item.done", "item": item})));
    events.push(json!({"type": "response.completed", "response": response}));
    events
}

fn google(text: &str, call: Option<Call>) -> Vec<Value> {
    let mut parts = Vec::from(halves(text).map(|text| json!({"text": text})));
    if let Some((name, args)) = call {
        parts.insert(0, json!({"text": THOUGHT, "thought": true}));
        parts.push(json!({"functionCall": {"name": name, "args": args}}));
    }
    let event = |part: &Value| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]});
    let mut events: Vec<_> = parts.iter().map(event).collect();
    let last = events.last_mut().unwrap();
    last["candidates"][0]["finishReason"] = "STOP".into();
    last["usageMetadata"] = json!({"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15});
    events
}

/// The texts, tool calls and tool results of a request's conversation.
pub fn parts(request: &Value) -> Vec<Value> {
    let messages = ["messages", "input", "contents"].iter().find_map(|name| request[name].as_array());
    let parts = |message: &Value| match message.get("content").or(message.get("parts")) {
        Some(Value::Array(parts)) => parts.clone(),
        Some(Value::String(text)) => vec![json!({"type": "text", "text": text})],
        _ => vec![message.clone()],
    };
    messages.unwrap().iter().flat_map(parts).collect()
}

pub fn is_tool_result(part: &Value) -> bool {
    part["type"] == "tool_result" || part.get("output").is_some() || part.get("functionResponse").is_some()
}
