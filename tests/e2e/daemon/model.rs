//! A model server on loopback that speaks Anthropic's Messages API and answers from a script.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::harness::unique;

pub enum Step {
    Say(&'static str),
    /// Says a few words, then calls a tool.
    Call(&'static str, Value),
    /// Refuses this request and every later one, with a status and an error message.
    Fail(u16, &'static str),
}

pub fn bash(command: &str) -> Step {
    Step::Call("Bash", json!({"command": command}))
}

#[derive(Default)]
struct Script {
    steps: VecDeque<Step>,
    requests: Vec<Value>,
}

pub struct Model {
    pub url: String,
    script: Arc<Mutex<Script>>,
    server: JoinHandle<()>,
}

impl Model {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let script = Arc::default();
        let app = axum::Router::new().route("/v1/messages", post(answer));
        let app = app.layer(DefaultBodyLimit::disable()).with_state(Arc::clone(&script));
        Self { url, script, server: tokio::spawn(async { axum::serve(listener, app).await.unwrap() }) }
    }

    /// Replaces the script, and forgets the requests so far.
    pub fn will(&self, steps: impl IntoIterator<Item = Step>) {
        *self.script.lock().unwrap() = Script { steps: steps.into_iter().collect(), requests: Vec::new() };
    }

    pub fn requests(&self) -> Vec<Value> {
        self.script.lock().unwrap().requests.clone()
    }

    /// The content blocks of the conversation, as of the last request.
    fn blocks(&self) -> Vec<Value> {
        let last = self.requests().pop().expect("a request");
        let blocks =
            last["messages"].as_array().unwrap().iter().flat_map(|message| match &message["content"] {
                Value::Array(blocks) => blocks.clone(),
                plain => vec![json!({"type": "text", "text": plain})],
            });
        blocks.collect()
    }

    /// The conversation's text, without tool calls and their results.
    pub fn heard(&self) -> String {
        self.blocks().iter().filter_map(|block| block["text"].as_str()).collect()
    }

    pub fn tool_results(&self) -> Vec<Value> {
        self.blocks().into_iter().filter(|block| block["type"] == "tool_result").collect()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(State(script): State<Arc<Mutex<Script>>>, Json(request): Json<Value>) -> Response {
    // Requests without tools are Claude Code's own side questions, and take no step.
    if request["tools"].as_array().is_none_or(Vec::is_empty) {
        return stream("none", None);
    }
    let mut script = script.lock().unwrap();
    script.requests.push(request);
    match script.steps.pop_front().unwrap_or(Step::Fail(400, "the script has no more steps")) {
        Step::Say(text) => stream(text, None),
        Step::Call(tool, input) => stream("Let me see.", Some((tool, input))),
        Step::Fail(status, message) => {
            script.steps.push_front(Step::Fail(status, message));
            let error = json!({"type": "error", "error": {"type": "api_error", "message": message}});
            (StatusCode::from_u16(status).unwrap(), Json(error)).into_response()
        }
    }
}

fn stream(text: &str, call: Option<(&str, Value)>) -> Response {
    let usage = json!({"input_tokens": 10, "output_tokens": 5});
    let stop_reason = if call.is_some() { "tool_use" } else { "end_turn" };
    let mut blocks = vec![(json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}))];
    blocks.extend(call.map(|(name, input)| {
        let start = json!({"type": "tool_use", "id": unique("toolu_"), "name": name, "input": {}});
        (start, json!({"type": "input_json_delta", "partial_json": input.to_string()}))
    }));

    let message = json!({
        "id": unique("msg_"), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage,
    });
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, (start, delta)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    let frame = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    ([("content-type", "text/event-stream")], events.iter().map(frame).collect::<String>()).into_response()
}
