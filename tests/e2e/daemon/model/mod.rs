//! A model server on loopback that answers from a script, in Anthropic's, OpenAI's and Google's APIs.

mod apis;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::Uri;
use axum::response::Response;
use axum::routing::post;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use self::apis::Api;

/// Each answer counts as 10 input and 5 output tokens. A tool call follows a thought and a few words.
#[derive(Clone)]
pub enum Step {
    Say(&'static str),
    /// Calls a tool by the name that one CLI has for it.
    Call(&'static str, Value),
    /// Calls whichever shell tool the CLI offers.
    Shell(String),
    /// Creates a file, with whichever tool the CLI offers for that.
    Write(String, String),
    /// Reads a file, likewise.
    Read(&'static str),
    /// Calls a tool of `agenthub mcp`.
    Hub(&'static str, Value),
    /// Answers with the next step once the test has called [`Model::go_on`].
    Hold,
    /// This and the next two refuse every later request too. It has a status and an error message.
    Fail(u16, &'static str),
    /// A rate limit that ends in this many seconds.
    Limit(u32),
    Overflow,
}

pub fn bash(command: &str) -> Step {
    Step::Shell(command.to_owned())
}

pub fn write(path: &str, content: &str) -> Step {
    Step::Write(path.to_owned(), content.to_owned())
}

#[derive(Default)]
struct Script {
    steps: VecDeque<Step>,
    requests: Vec<Value>,
    /// Counts the scripts, so that a request that was held never takes a step of a later one.
    number: u32,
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
        let routes = ["/v1/messages", "/v1/responses", "/v1beta/models/{call}"];
        let app = routes.iter().fold(axum::Router::new(), |app, route| app.route(route, post(answer)));
        let app = app.layer(DefaultBodyLimit::disable()).with_state(Arc::clone(&script));
        Self { url, script, server: tokio::spawn(async { axum::serve(listener, app).await.unwrap() }) }
    }

    /// Replaces the script, and forgets the requests so far.
    pub fn will(&self, steps: impl IntoIterator<Item = Step>) {
        let mut script = self.script.lock().unwrap();
        *script =
            Script { steps: steps.into_iter().collect(), requests: Vec::new(), number: script.number + 1 };
    }

    /// Ends the next [`Step::Hold`].
    pub fn go_on(&self) {
        let steps = &mut self.script.lock().unwrap().steps;
        steps.remove(steps.iter().position(|step| matches!(step, Step::Hold)).unwrap());
    }

    pub fn requests(&self) -> Vec<Value> {
        self.script.lock().unwrap().requests.clone()
    }

    /// The parts of the conversation, as of the last request.
    fn parts(&self) -> Vec<Value> {
        apis::parts(&self.requests().pop().expect("a request"))
    }

    /// The conversation's text, without tool calls and their results.
    pub fn heard(&self) -> String {
        self.parts().iter().filter_map(|part| part["text"].as_str()).collect()
    }

    pub fn tool_results(&self) -> Vec<Value> {
        self.parts().into_iter().filter(apis::is_tool_result).collect()
    }

    /// Whether any request held this text, anywhere.
    pub fn saw(&self, text: &str) -> bool {
        Value::from(self.requests()).to_string().contains(text)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(
    State(script): State<Arc<Mutex<Script>>>,
    uri: Uri,
    Json(mut request): Json<Value>,
) -> Response {
    let api = Api::at(uri.path());
    // Requests without tools are a CLI's own side questions, and take no step.
    if api != Api::OpenAi && request["tools"].as_array().is_none_or(Vec::is_empty) {
        return api.answer(&request, Step::Say("none"));
    }
    if let Some((model, _)) = uri.path().strip_prefix("/v1beta/models/").and_then(|call| call.split_once(':'))
    {
        request["model"] = model.into();
    }
    let number = {
        let mut script = script.lock().unwrap();
        script.requests.push(request.clone());
        script.number
    };
    loop {
        {
            let mut script = script.lock().unwrap();
            match script.steps.front().filter(|_| script.number == number).cloned() {
                Some(Step::Hold) => {}
                Some(step @ (Step::Fail(..) | Step::Limit(_) | Step::Overflow)) => {
                    return api.answer(&request, step);
                }
                Some(_) => return api.answer(&request, script.steps.pop_front().unwrap()),
                None => return api.answer(&request, Step::Fail(400, "the script has no more steps")),
            }
        }
        tokio::time::sleep(std::time::Duration::from_millis(15)).await;
    }
}
