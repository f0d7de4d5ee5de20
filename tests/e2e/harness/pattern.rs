//! Comparing JSON with a pattern.

use serde_json::Value;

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

#[track_caller]
pub fn assert_has(value: &Value, pattern: Value) {
    assert!(has(value, &pattern), "expected {pattern}\n  but got {value}");
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a string, got {value}"))
}

/// `base`, with the top-level fields of `changes` over it.
pub fn with(mut base: Value, changes: Value) -> Value {
    let Value::Object(changes) = changes else { panic!("changes are an object") };
    base.as_object_mut().unwrap().extend(changes);
    base
}

#[test]
fn a_pattern_can_fail_in_each_way() {
    use serde_json::json;
    let value = json!({"a": 1, "list": [{"b": 2, "c": 3}]});
    assert!(has(&value, &json!({"list": [{"b": 2}], "absent": null})));
    for pattern in [json!({"a": 2}), json!({"a": null}), json!({"x": {}}), json!({"list": []})] {
        assert!(!has(&value, &pattern), "{pattern}");
    }
}
