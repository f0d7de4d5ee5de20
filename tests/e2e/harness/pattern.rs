//! Asserting that JSON matches a pattern.

pub use agenthub_conformance::pattern::{has, with};
use serde_json::Value;

#[track_caller]
pub fn assert_has(value: &Value, pattern: Value) {
    assert!(has(value, &pattern), "expected {pattern}\n  but got {value}");
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a string, got {value}"))
}
