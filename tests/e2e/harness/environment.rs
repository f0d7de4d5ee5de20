//! The variables that a test gives to the product's processes.

use std::collections::BTreeMap;
use std::time::Duration;

/// Loads libfaketime, for the wall clock only. The loader expands `$LIB`. The `faketime` program would
/// stand between us and the process, and it fails if a killed process with its id left a semaphore behind.
pub const FAKETIME: [(&str, &str); 2] =
    [("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];

#[derive(Clone, Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    /// Sets a config key, such as `courier.timeout_secs`.
    pub fn configure(&mut self, key: &str, value: &str) {
        self.set(&format!("AGENTHUB__{}", key.replace('.', "__").to_uppercase()), value);
    }

    /// Sets the clock this far ahead of the real one.
    pub fn set_clock(&mut self, ahead: Duration) {
        FAKETIME.into_iter().for_each(|(name, value)| self.set(name, value));
        self.set("FAKETIME", &format!("+{}", ahead.as_secs()));
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.0
    }
}
