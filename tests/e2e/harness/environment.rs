//! The variables that a test gives to the product's processes.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use super::process::run;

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
    pub async fn set_clock(&mut self, ahead: Duration) {
        // Only its library: the program would stand between us and the process.
        let library = run(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])).await;
        self.set("LD_PRELOAD", library.success().trim());
        self.set("FAKETIME", &format!("+{}", ahead.as_secs()));
        self.set("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.0
    }
}
