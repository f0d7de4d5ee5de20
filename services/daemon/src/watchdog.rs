//! Ends an attempt that works too long or says nothing for too long.
//!
//! It counts seconds as they pass, so neither a sleeping laptop nor waiting for a person counts.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use crate::error::Halt;
use crate::{AgentConfig, Driver};

/// Longer than the pause between two looks at a question.
const EXCUSE_SECS: u32 = 3;
/// An agent that asks one question after another must not keep its slot for ever.
const MOST_EXCUSED_SECS: u32 = 24 * 3600;

pub struct Watchdog {
    timeout_secs: u32,
    silence_secs: Option<u32>,
    worked: AtomicU32,
    silent: AtomicU32,
    excuse: AtomicU32,
    excused: AtomicU32,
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
            excused: 0.into(),
        }
    }

    /// The agent gave a sign of life.
    pub fn heard(&self) {
        self.silent.store(0, Relaxed);
    }

    /// The run is waiting for a person. It holds for a few seconds.
    pub fn excuse(&self) {
        self.excuse.store(EXCUSE_SECS, Relaxed);
    }

    /// Counts time for as long as it is awaited.
    pub async fn expired(&self) -> Halt {
        let count = |seconds: &AtomicU32| seconds.fetch_add(1, Relaxed) + 1;
        loop {
            sleep(Duration::from_secs(1)).await;
            let is_waiting = self.excuse.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
            if is_waiting && count(&self.excused) < MOST_EXCUSED_SECS {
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
        let config =
            AgentConfig { timeout_secs: 30, silence_secs: 10, ..AgentConfig::new(Driver::Claude, "/") };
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
        let (after, code) = ending(Watchdog::excuse).await;
        assert!((60..65).contains(&after) && code == "silent", "{after} {code}");
    }
}
