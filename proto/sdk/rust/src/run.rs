use std::time::Duration;

use agenthub_protocol::action::{Action, ActionAccepted, IDEMPOTENCY_HEADER};
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::Assignment;
use agenthub_protocol::question::{Question, QuestionState, QuestionStatus};
use http::Method;
use tokio::time::{Instant, sleep};

use crate::call::Call;
use crate::hub::{send, send_retrying};
use crate::{Error, Hub};

const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

/// An agent's side of the protocol, for one attempt of one run.
#[derive(Debug, Clone)]
pub struct RunClient {
    hub: Hub,
    token: Token,
}

impl RunClient {
    pub fn new(hub: Hub, token: Token) -> Self {
        Self { hub, token }
    }

    fn request(&self, method: Method, segments: &[&str]) -> Call {
        self.hub.request(method, segments).bearer_auth(self.token.expose())
    }

    /// The whole run, with the text that did not fit in its frame.
    pub async fn fetch(&self) -> Result<Assignment, Error> {
        send_retrying(|| Ok(self.request(Method::GET, &["run"]))).await
    }

    /// Takes an action once, retrying passing failures under one idempotency key.
    pub async fn act(&self, action: &Action) -> Result<ActionAccepted, Error> {
        let key = uuid::Uuid::new_v4().to_string();
        send_retrying(|| Ok(self.action(action, &key))).await
    }

    /// Takes an action under the caller's idempotency key, with one try.
    pub async fn try_act(&self, action: &Action, key: &str) -> Result<ActionAccepted, Error> {
        send(self.action(action, key)).await
    }

    fn action(&self, action: &Action, key: &str) -> Call {
        self.request(Method::POST, &["run", "actions"]).header(IDEMPOTENCY_HEADER, key).json(action)
    }

    /// Asks in the thread, and waits until somebody answers or the question expires.
    pub async fn ask(&self, question: &Question) -> Result<QuestionStatus, Error> {
        await_answer(question, |key| async move { self.poll(question, &key).await }).await
    }

    /// Asks under a new `key`, or says what became of the question with that key.
    pub async fn poll(&self, question: &Question, key: &str) -> Result<QuestionStatus, Error> {
        send(self.request(Method::PUT, &["run", "questions", key]).json(question)).await
    }
}

/// Polls under one new key until the question is no longer open. A hub that is away is waited for
/// until the question's time is up.
pub async fn await_answer<Poll: Future<Output = Result<QuestionStatus, Error>>>(
    question: &Question,
    poll: impl Fn(String) -> Poll,
) -> Result<QuestionStatus, Error> {
    let (key, mut pause) = (uuid::Uuid::new_v4().to_string(), FIRST_POLL);
    let closes_at = Instant::now() + Duration::from_secs(question.timeout_secs.into());
    loop {
        match poll(key.clone()).await {
            Ok(status) if status.state == QuestionState::Open => {}
            Err(error) if error.is_transient() && Instant::now() < closes_at => {}
            settled => return settled,
        }
        sleep(pause).await;
        pause = pause.mul_f32(1.25).min(SLOWEST_POLL);
    }
}
