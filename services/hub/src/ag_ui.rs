//! A run's news as events of the AG-UI protocol.

use agenthub_domain::effect::{Live, RunStanding};
use agenthub_domain::record::Run;
use agenthub_protocol::action::ActivityKind;
use agenthub_protocol::callback::CallbackBody;
use agenthub_protocol::id::RunId;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::RunState;
use serde_json::{Value, json};

pub(crate) struct Narrator {
    run: RunId,
    thread: Key,
    standing: Option<RunStanding>,
    /// Two streams of one run must not give two messages the same id.
    stream: u32,
    activities: u64,
}

impl Narrator {
    pub(crate) fn begin(run: &Run) -> (Self, Value) {
        let (run, thread) = (run.id.clone(), run.place.thread.clone());
        let started = json!({"type": "RUN_STARTED", "threadId": thread, "runId": run});
        (Self { run, thread, standing: None, stream: rand::random(), activities: 0 }, started)
    }

    pub(crate) fn is_over(&self) -> bool {
        self.standing
            .as_ref()
            .is_some_and(|it| !matches!(it.state, RunState::Queued | RunState::Running | RunState::Waiting))
    }

    pub(crate) fn tell(&mut self, live: Live) -> Vec<Value> {
        match live {
            Live::Activity(kind, text) => self.activity(kind, &text),
            Live::Callback(callback) => match &callback.body {
                CallbackBody::Reply(reply) => {
                    let (id, role) =
                        (&callback.id, if reply.notice.is_some() { "system" } else { "assistant" });
                    vec![
                        json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": role}),
                        json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": reply.text}),
                        json!({"type": "TEXT_MESSAGE_END", "messageId": id}),
                    ]
                }
                CallbackBody::Status { value } => {
                    vec![json!({"type": "CUSTOM", "name": "status", "value": value})]
                }
                _ => Vec::new(),
            },
            Live::Standing(standing) if self.standing.as_ref() == Some(&standing) => Vec::new(),
            Live::Standing(standing) => {
                let RunStanding { state, session_state, reason } = self.standing.insert(standing);
                let snapshot = json!({"state": state, "session_state": session_state});
                let ending = match state {
                    RunState::Queued | RunState::Running | RunState::Waiting => None,
                    RunState::Completed => {
                        Some(json!({"type": "RUN_FINISHED", "threadId": self.thread, "runId": self.run}))
                    }
                    _ => Some(
                        json!({"type": "RUN_ERROR", "message": state, "code": reason.as_deref().unwrap_or("error")}),
                    ),
                };
                [json!({"type": "STATE_SNAPSHOT", "snapshot": snapshot})].into_iter().chain(ending).collect()
            }
        }
    }

    fn activity(&mut self, kind: ActivityKind, text: &str) -> Vec<Value> {
        self.activities += 1;
        let id = format!("act_{:x}_{}", self.stream, self.activities);
        match kind {
            _ if text.is_empty() => Vec::new(),
            ActivityKind::Thought => vec![
                json!({"type": "REASONING_START", "messageId": id}),
                json!({"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}),
                json!({"type": "REASONING_MESSAGE_CONTENT", "messageId": id, "delta": text}),
                json!({"type": "REASONING_MESSAGE_END", "messageId": id}),
                json!({"type": "REASONING_END", "messageId": id}),
            ],
            ActivityKind::Action => vec![
                json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": "action"}),
                json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": json!({"text": text}).to_string()}),
                json!({"type": "TOOL_CALL_END", "toolCallId": id}),
            ],
            _ => vec![
                json!({"type": "ACTIVITY_SNAPSHOT", "messageId": id, "activityType": kind, "content": {"text": text}}),
            ],
        }
    }
}
