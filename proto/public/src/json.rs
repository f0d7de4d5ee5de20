//! Reads request bodies so that a refusal names its field.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::problem::{Code, Problem};

/// Parses a body that came from outside.
///
/// It goes through a [`Value`] so that the nesting limit and the ban on NUL also cover fields that
/// `T` ignores.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    typed(parse_object(body)?)
}

/// For a body that may be left out, since each of its fields has a default.
pub fn or_defaults(body: &[u8]) -> &[u8] {
    if body.is_empty() { b"{}" } else { body }
}

/// The first half of [`parse`], for a body that says itself which type it is.
pub fn parse_object(body: &[u8]) -> Result<Value, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let value: Value = serde_json::from_slice(body).map_err(|error| {
        Problem::new(
            Code::MalformedRequest,
            format_args!("the body is not JSON nested under 128 deep: {error}"),
        )
    })?;
    if !value.is_object() {
        return Err(Problem::new(Code::MalformedRequest, "the body must be a JSON object"));
    }
    if let Some(path) = find_nul(&value) {
        return Err(Problem::invalid(path.trim_start_matches('.'), "contains a NUL character"));
    }
    Ok(value)
}

pub fn typed<T: DeserializeOwned>(value: Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(value).map_err(blame)
}

/// The refusal of a body that has the wrong shape.
pub fn blame(error: serde_path_to_error::Error<impl std::fmt::Display>) -> Problem {
    let why = error.inner().to_string();
    Problem::invalid(field_of(&error.path().to_string(), &why), why)
}

/// Serialises one of our own types, none of which can fail to serialise.
pub fn encode(value: &impl Serialize) -> String {
    // Room for most rows and frames, which would otherwise be moved several times as they grow.
    let mut json = Vec::with_capacity(1024);
    serde_json::to_writer(&mut json, value)
        .expect("protocol and stored types have string keys and no fallible fields");
    String::from_utf8(json).expect("JSON is UTF-8")
}

/// serde blames a missing field on its parent, and names the field only in the message.
fn field_of(path: &str, why: &str) -> String {
    match why.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`')) {
        Some(missing) if path == "." => missing.to_owned(),
        Some(missing) => format!("{path}.{missing}"),
        None if path == "." => "body".to_owned(),
        None => path.to_owned(),
    }
}

/// The path to the first NUL in a key or a string, such as `.context[0].text`.
pub fn find_nul(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => text.contains('\0').then(String::new),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| Some(format!("[{index}]{}", find_nul(item)?)))
        }
        Value::Object(fields) => fields.iter().find_map(|(name, item)| {
            let below = if name.contains('\0') { String::new() } else { find_nul(item)? };
            Some(format!(".{}{below}", name.escape_debug()))
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::Event;

    fn refusal(change: Value) -> Option<String> {
        let mut event = json!({"type": "comment", "thread": 1, "author": {"id": 7}, "text": "hi"});
        event.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        parse::<Event>(event.to_string().as_bytes())
            .and_then(|event| event.validate())
            .err()
            .map(|problem| problem.field.unwrap())
    }

    #[test]
    fn a_refusal_names_the_field() {
        for (change, field) in [
            (json!({"author": {}}), "author.id"),
            (json!({"text": null}), "text"),
            (json!({"type": "reply"}), "type"),
            (json!({"thread": "t".repeat(513)}), "thread"),
            (json!({"context": [{"author": {"id": 1}, "text": "a\0b"}]}), "context[0].text"),
            (json!({"unknown": {"deep": "\0"}}), "unknown.deep"),
        ] {
            assert_eq!(refusal(change).as_deref(), Some(field));
        }
    }

    #[test]
    fn a_refusal_does_not_grow_with_the_request() {
        let body = json!({"author": "\u{7f}".repeat(100_000)}).to_string();
        assert!(encode(&parse::<Event>(body.as_bytes()).unwrap_err()).len() < 2000);
    }

    #[test]
    fn null_means_absent_and_unknown_fields_are_ignored() {
        let change =
            json!({"id": null, "context": null, "mentions": null, "author": {"id": 1, "bot": null}, "x": 1});
        assert_eq!(refusal(change), None);
    }

    #[test]
    fn deep_nesting_is_refused_even_in_an_unknown_field() {
        let body = format!("{{\"x\":{}{}}}", "[".repeat(200), "]".repeat(200));
        assert_eq!(parse::<Event>(body.as_bytes()).unwrap_err().code, Code::MalformedRequest);
    }
}
