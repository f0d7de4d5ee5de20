//! Comparing JSON with a pattern.

use serde_json::Value;

use crate::stop::{Checked, ensure, failed};

/// Whether `value` has everything in `pattern`. Objects may have more fields, as the protocol
/// allows; arrays must have the same length; `null` asks for a field to be absent.
pub fn has(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, expected)| has(&value[name], expected))
        }
        (Value::Array(items), Value::Array(expected)) => {
            items.len() == expected.len() && items.iter().zip(expected).all(|(item, one)| has(item, one))
        }
        _ => value == pattern,
    }
}

/// The object `base`, with the top-level fields of `changes` over it.
pub fn with(mut base: Value, changes: Value) -> Value {
    if let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), changes) {
        fields.extend(changes);
    }
    base
}

/// What a check demands of JSON that came from the hub.
pub(crate) trait Demand {
    fn must_have(&self, pattern: Value) -> Checked;
    fn text(&self, field: &str) -> Checked<&str>;
    fn list(&self, field: &str) -> Checked<&[Value]>;
    fn must_mention(&self, field: &str, words: &str) -> Checked;
}

impl Demand for Value {
    fn must_have(&self, pattern: Value) -> Checked {
        ensure(has(self, &pattern), &pattern, self)
    }

    fn text(&self, field: &str) -> Checked<&str> {
        self[field].as_str().ok_or_else(|| failed(format_args!("a string in `{field}`"), self))
    }

    fn list(&self, field: &str) -> Checked<&[Value]> {
        let items = self[field].as_array().map(Vec::as_slice);
        items.ok_or_else(|| failed(format_args!("an array in `{field}`"), self))
    }

    fn must_mention(&self, field: &str, words: &str) -> Checked {
        ensure(self.text(field)?.contains(words), format_args!("{words:?} in `{field}`"), self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pattern_can_fail_in_each_way() {
        let value = json!({"a": 1, "list": [{"b": 2, "c": 3}]});
        assert!(has(&value, &json!({"list": [{"b": 2}], "absent": null})));
        for pattern in [json!({"a": 2}), json!({"a": null}), json!({"x": {}}), json!({"list": []})] {
            assert!(!has(&value, &pattern), "{pattern}");
        }
    }
}
