//! Sets the wall clock of AgentHub's processes ahead, with libfaketime. Their timers keep the real pace.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;

use crate::clock::Clock;

/// Reading the file at every look at the clock would be most of the hub's work.
const CACHE_SECS: u64 = 1;
/// libfaketime counts whole seconds, and reads again once more than the cache's time has passed.
const NOTICED_AFTER: Duration = Duration::from_millis((CACHE_SECS + 1) * 1000 + 50);

pub struct Calendar(TempDir);

impl Calendar {
    pub fn new() -> Result<Self> {
        let calendar = Self(TempDir::new()?);
        calendar.write(0)?;
        Ok(calendar)
    }

    pub fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            // The loader expands `$LIB`.
            ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1".to_owned()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
            ("FAKETIME_CACHE_DURATION", CACHE_SECS.to_string()),
            ("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset").display().to_string()),
        ]
    }

    /// Moves the platforms' `clock` too. Nothing that is signed may be on its way meanwhile.
    pub async fn turn_to(&self, day: u32, clock: &Clock) -> Result<()> {
        let secs = i64::from(day) * 86_400;
        self.write(secs)?;
        clock.set_ahead(secs);
        tokio::time::sleep(NOTICED_AFTER).await;
        Ok(())
    }

    /// In one step, so that no process reads an empty file.
    fn write(&self, secs: i64) -> Result<()> {
        let draft = self.0.path().join("draft");
        fs::write(&draft, format!("+{secs}\n"))?;
        Ok(fs::rename(draft, self.0.path().join("offset"))?)
    }
}
