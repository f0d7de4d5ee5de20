//! Lenient reading of the JSON that a platform sends.

use jiff::Timestamp;
use serde_json::Value;

/// A string or a number. Anything else is empty.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

pub(crate) fn some_text(value: &Value) -> Option<String> {
    Some(text(value)).filter(|text| !text.is_empty())
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// JSON in a string.
pub(crate) fn nested(value: &Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Unix milliseconds, from a number of them or from RFC 3339.
pub(crate) fn millis(value: &Value) -> i64 {
    value.as_i64().or_else(|| Some(value.as_str()?.parse::<Timestamp>().ok()?.as_millisecond())).unwrap_or(0)
}
