//! Whether a server is usable. Only changes are logged, so an outage is one line however many calls fail.

use std::fmt::Display;
use std::time::Duration;

use agenthub_telemetry::metrics;
use tokio::sync::watch;
use tokio::time::timeout;

/// The longest that a caller waits for a server.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_millis(250);
/// The longest that a background task waits for one.
pub(crate) const SETUP_TIMEOUT: Duration = Duration::from_secs(2);
/// The time between two looks at a server.
pub(crate) const PROBE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Unknown,
    Up,
    Down,
}

#[derive(Clone)]
pub(crate) struct Health {
    backend: &'static str,
    state: watch::Sender<State>,
}

impl Health {
    pub fn new(backend: &'static str) -> Self {
        metrics::backend_up(backend, false);
        Self { backend, state: watch::Sender::new(State::Unknown) }
    }

    pub fn is_up(&self) -> bool {
        *self.state.borrow() == State::Up
    }

    pub fn up(&self) {
        if self.enter(State::Up) {
            tracing::info!(backend = self.backend, "backend is available");
        }
    }

    pub fn down(&self, reason: impl Display) {
        if self.enter(State::Down) {
            tracing::warn!(backend = self.backend, %reason, "backend is unavailable; working without it");
        }
    }

    pub fn watch(&self) -> watch::Receiver<State> {
        self.state.subscribe()
    }

    pub async fn until_down(&self) {
        self.watch().wait_for(|state| *state == State::Down).await.ok();
    }

    /// Gives the first attempt a moment, so that a process with a healthy server uses it from the start.
    pub async fn settle(&self) {
        timeout(PROBE_INTERVAL, self.watch().wait_for(|state| *state != State::Unknown)).await.ok();
    }

    fn enter(&self, next: State) -> bool {
        self.state.send_if_modified(|state| {
            metrics::backend_up(self.backend, next == State::Up);
            std::mem::replace(state, next) != next
        })
    }
}
