//! A run's only way to its thread. The agent's `AGENTHUB_URL` leads here and not to the hub, so that
//! everything it says is redacted, and so that a sandbox needs no network.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use agenthub_protocol::action::{
    Action, ActionType, ActivityKind, Custom, File, IDEMPOTENCY_HEADER, Suggestion,
};
use agenthub_protocol::content::Content;
use agenthub_protocol::credential::Token;
use agenthub_protocol::event::Comment;
use agenthub_protocol::frame::{Activity, Assignment};
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::question::{Question, QuestionKind, QuestionStatus};
use agenthub_protocol::{json, limits};
use agenthub_sdk::{Error, await_answer};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use crate::control::Control;
use crate::redact::Redactor;
use crate::watchdog::Watchdog;
use crate::{AgentConfig, text};

pub struct Relay {
    /// Its token is the one that the agent has. The hub may since have given us a newer one.
    assignment: Arc<Assignment>,
    control: Control,
    pub redactor: Redactor,
    pub watchdog: Watchdog,
    wait_secs: u32,
    /// Comments that answered the agent's questions.
    answers: Mutex<Vec<Comment>>,
    has_replied: AtomicBool,
}

impl Relay {
    pub fn new(
        assignment: Arc<Assignment>,
        control: Control,
        config: &AgentConfig,
        redactor: Redactor,
    ) -> Arc<Self> {
        let (watchdog, wait_secs) = (Watchdog::new(config), config.approval_secs);
        Arc::new(Self {
            assignment,
            control,
            redactor,
            watchdog,
            wait_secs,
            answers: Mutex::default(),
            has_replied: false.into(),
        })
    }

    /// What the agent shows to be let in.
    pub fn token(&self) -> &Token {
        &self.assignment.token
    }

    /// Whether the thread has heard from the agent itself in this attempt.
    pub fn has_replied(&self) -> bool {
        self.has_replied.load(Ordering::Relaxed)
    }

    /// Shows progress, if the platform wants it and the link has room for it. A secret is found only
    /// where it is whole, so `text` must not be a piece of a stream.
    pub fn report(&self, kind: ActivityKind, text: &str) {
        if self.assignment.declares(ActionType::Activity)
            && let Ok(place) = self.control.activities.try_reserve()
            && let Some(text) = self.outgoing(text, limits::ACTIVITY_TEXT)
        {
            let (run, attempt) = (self.assignment.run.clone(), self.assignment.attempt);
            place.send(Activity { run, attempt, kind, text });
        }
    }

    /// The agent's words as they may leave: redacted, and then cut to `limit` bytes.
    pub fn outgoing(&self, text: &str, limit: usize) -> Option<String> {
        let text = &text[..text.floor_char_boundary(limit + text::CUT_MARGIN)];
        text::fit(&self.redactor.text(text), limit)
    }

    /// Asks the thread's approvers, and waits for their verdict.
    pub async fn ask_approval(&self, text: String) -> Result<QuestionStatus, Error> {
        let question = &Question { kind: QuestionKind::Approval, text, timeout_secs: self.wait_secs };
        await_answer(question, |key| async move { self.poll(question, &key).await }).await
    }

    async fn poll(&self, question: &Question, key: &str) -> Result<QuestionStatus, Error> {
        self.watchdog.excuse(question.kind);
        self.control.client().poll(question, key).await
    }

    /// The agent's side of the public protocol.
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/v1/run", get(fetch))
            .route("/v1/run/actions", post(act))
            .route("/v1/run/questions/{key}", put(ask))
            .layer(DefaultBodyLimit::max(limits::BODY))
            .layer(from_fn_with_state(self.clone(), authenticate))
            .with_state(self.clone())
    }

    fn redact(&self, action: Action) -> Action {
        let text = |text: String| self.redactor.text(&text);
        match action {
            Action::Reply { text: words } => Action::Reply { text: text(words) },
            Action::Status { value } => Action::Status { value: text(value) },
            Action::Activity { kind, text: words } => Action::Activity { kind, text: text(words) },
            Action::Suggestion(Suggestion { text: words, data }) => Action::Suggestion(Suggestion {
                text: text(words),
                data: data.map(|data| self.redactor.json(data)),
            }),
            Action::Custom(Custom { name, input }) => {
                Action::Custom(Custom { name, input: self.redactor.json(input) })
            }
            Action::Handoff { to, summary } => Action::Handoff { to, summary: text(summary) },
            Action::Reminder { in_secs, text: words } => Action::Reminder { in_secs, text: text(words) },
            Action::Link { url } => Action::Link { url: text(url) },
            Action::Attachment(File { name, media_type, data }) => Action::Attachment(File {
                name: text(name),
                media_type: text(media_type),
                data: Content(self.redactor.bytes(&data.0).into_owned()),
            }),
        }
    }
}

/// Other users of this machine can reach a loopback port.
async fn authenticate(State(relay): State<Arc<Relay>>, request: Request, next: Next) -> Response {
    let given =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let expected = relay.token().expose().as_bytes();
    if !given.is_some_and(|(_, token)| token.as_bytes().ct_eq(expected).into()) {
        return Refusal(Problem::unauthorized("run token")).into_response();
    }
    relay.watchdog.heard();
    next.run(request).await
}

/// Answered from here, so that an agent's tools start while the hub is away.
async fn fetch(State(relay): State<Arc<Relay>>) -> Json<Assignment> {
    let mut assignment = Assignment::clone(&relay.assignment);
    let answers = relay.answers.lock();
    assignment.messages.get_or_insert_default().extend(answers.iter().cloned());
    Json(assignment)
}

async fn act(State(relay): State<Arc<Relay>>, headers: HeaderMap, body: Bytes) -> Result<Response, Refusal> {
    let action = relay.redact(json::parse(&body)?);
    let key = match headers.get(IDEMPOTENCY_HEADER) {
        Some(key) => agents_key(&String::from_utf8_lossy(key.as_bytes())),
        None => uuid::Uuid::new_v4().to_string(),
    };
    let accepted = relay.control.client().try_act(&action, &key).await?;
    relay.has_replied.fetch_or(
        !matches!(action, Action::Status { .. } | Action::Activity { .. } | Action::Link { .. }),
        Ordering::Relaxed,
    );
    Ok((StatusCode::ACCEPTED, Json(accepted)).into_response())
}

async fn ask(
    State(relay): State<Arc<Relay>>,
    Path(key): Path<String>,
    body: Bytes,
) -> Result<Json<QuestionStatus>, Refusal> {
    let Question { kind, text, timeout_secs } = json::parse(&body)?;
    if kind == QuestionKind::Approval {
        // Approvers must be able to trust that what they are shown is what would run.
        return Err(Problem::new(Code::Forbidden, "only the daemon asks for approvals").into());
    }
    let question =
        Question { kind, text: relay.redactor.text(&text), timeout_secs: timeout_secs.min(relay.wait_secs) };
    let status = relay.poll(&question, &agents_key(&key)).await?;
    let mut answers = relay.answers.lock();
    if !answers.ends_with(&status.messages) {
        answers.extend(status.messages.iter().cloned());
    }
    Ok(Json(status))
}

/// A key that the agent chose leaves as a hash, so it carries no secret and meets none of the daemon's keys.
fn agents_key(key: &str) -> String {
    text::short_hash(key, 32)
}

struct Refusal(Problem);

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(if let Error::Refused(problem) = error { problem } else { Problem::unavailable() })
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        (self.0.code.status(), content_type, json::encode(&self.0)).into_response()
    }
}
