//! Ends an attempt that works too long or says nothing for too long.
//!
//! It counts seconds as they pass, so neither a sleeping laptop nor waiting for a person counts.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use agenthub_protocol::question::QuestionKind;
use tokio::time::sleep;

use crate::error::Halt;
use crate::{AgentConfig, Driver};

/// Longer than the pause between two looks at a question.
const EXCUSE_SECS: u32 = 3;
/// An agent can keep a question open and work on, so only this many full waits for its own are excused.
const EXCUSED_QUESTIONS: u32 = 4;
const MOST_EXCUSED_SECS: u32 = 24 * 3600;

pub struct Watchdog {
    timeout_secs: u32,
    silence_secs: Option<u32>,
    worked: AtomicU32,
    silent: AtomicU32,
    excuse: AtomicU32,
    /// What is left of the time that is excused, for approvals and for questions.
    for_approvals: AtomicU32,
    for_questions: AtomicU32,
    is_for_approval: AtomicBool,
}

impl Watchdog {
    pub fn new(config: &AgentConfig) -> Self {
        Self {
            timeout_secs: config.timeout_secs,
            // A plain program prints nothing until it is done.
            silence_secs: (config.driver != Driver::Command).then_some(config.silence_secs),
            worked: 0.into(),
            silent: 0.into(),
            excuse: 0.into(),
            for_approvals: MOST_EXCUSED_SECS.into(),
            for_questions: (EXCUSED_QUESTIONS * config.approval_secs).min(MOST_EXCUSED_SECS).into(),
            is_for_approval: false.into(),
        }
    }

    /// The agent gave a sign of life.
    pub fn heard(&self) {
        self.silent.store(0, Relaxed);
    }

    /// The run is waiting for a person. It holds for a few seconds.
    pub fn excuse(&self, kind: QuestionKind) {
        self.is_for_approval.store(kind == QuestionKind::Approval, Relaxed);
        self.excuse.store(EXCUSE_SECS, Relaxed);
    }

    /// Counts time for as long as it is awaited.
    pub async fn expired(&self) -> Halt {
        let count = |seconds: &AtomicU32| seconds.fetch_add(1, Relaxed) + 1;
        loop {
            sleep(Duration::from_secs(1)).await;
            let take =
                |left: &AtomicU32| left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
            let allowance =
                if self.is_for_approval.load(Relaxed) { &self.for_approvals } else { &self.for_questions };
            if take(&self.excuse) && take(allowance) {
                self.heard();
                continue;
            }
            if count(&self.worked) >= self.timeout_secs {
                let secs = self.timeout_secs;
                let message = format!("The agent was stopped after {secs} seconds, its `timeout_secs`.");
                return Halt::failed("timeout", message);
            }
            let silent = count(&self.silent);
            if let Some(secs) = self.silence_secs.filter(|secs| silent > *secs) {
                let message = format!(
                    "The agent showed no sign of life for {secs} seconds, and was stopped. Ask again, or have \
                     its owner raise `silence_secs`."
                );
                return Halt::failed("silent", message);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::process::beside;

    /// When and why the watchdog ends a run that does `each_second` for its first 50 seconds.
    async fn ending(each_second: fn(&Watchdog)) -> (u64, String) {
        let config = AgentConfig {
            timeout_secs: 30,
            approval_secs: 2,
            silence_secs: 10,
            ..AgentConfig::new(Driver::Claude, "/")
        };
        let (watchdog, start) = (Watchdog::new(&config), Instant::now());
        let run = async {
            for _ in 0..50 {
                each_second(&watchdog);
                sleep(Duration::from_secs(1)).await;
            }
        };
        let Halt::Failed(error) = beside(watchdog.expired(), run).await else { panic!() };
        (start.elapsed().as_secs(), error.code)
    }

    #[tokio::test(start_paused = true)]
    async fn only_work_counts_towards_the_limits() {
        assert_eq!(ending(|_| {}).await, (11, "silent".into()));
        assert_eq!(ending(Watchdog::heard).await, (30, "timeout".into()));
        let (after, code) = ending(|it| it.excuse(QuestionKind::Approval)).await;
        assert!((60..65).contains(&after) && code == "silent", "{after} {code}");
        let (after, _) = ending(|it| it.excuse(QuestionKind::Question)).await;
        assert!((18..22).contains(&after), "{after}");
    }
}
