//! The schemas of a platform's own actions.
//!
//! They come from a tenant and are checked inside a commit that others share. So they may use nothing
//! that fetches, recurses or backtracks, which keeps a check within the schema's size times the input's.

use agenthub_protocol::json;
use agenthub_protocol::problem::Problem;
use jsonschema::{PatternOptions, Validator};
use regex_syntax::ast;
use serde_json::{Map, Value};

use crate::routing::cost::{costly_classes, places_in};

const UNBOUNDED: [&str; 5] =
    ["$ref", "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];
/// Each can make the hub read the whole input once more.
const MAX_OBJECTS: usize = 64;
const PATTERN_BYTES: usize = 256 << 10;
/// In all the schemas of one platform. Each can take milliseconds to compile.
const MAX_PATTERNS: usize = 32;
const MAX_COSTLY_CLASSES: usize = 4;
/// Of places in a schema's patterns times bytes of input.
const MAX_SEARCH: u64 = 8 << 20;

#[derive(Debug)]
pub struct Checker {
    validator: Validator,
    places: u64,
}

/// Whether one platform's schemas are quick to compile. Call it before `compile`.
pub fn check_patterns<'a>(schemas: impl Iterator<Item = &'a Value>) -> Result<(), String> {
    let all: Vec<_> = schemas.flat_map(patterns).collect();
    if all.len() > MAX_PATTERNS {
        return Err(format!("may have {MAX_PATTERNS} patterns in all"));
    }
    // One that does not parse is refused by `compile`.
    let parsed = all.iter().filter_map(|pattern| ast::parse::Parser::new().parse(pattern).ok());
    if parsed.map(|pattern| costly_classes(&pattern)).sum::<usize>() > MAX_COSTLY_CLASSES {
        return Err(format!(
            "may have {MAX_COSTLY_CLASSES} classes beyond ASCII in patterns that ignore case"
        ));
    }
    Ok(())
}

pub fn compile(schema: &Value) -> Result<Checker, String> {
    if schema["type"] != "object" {
        return Err("must have `\"type\": \"object\"`".to_owned());
    }
    if let Some(keyword) = UNBOUNDED.iter().find(|keyword| parts(schema).any(|it| it.get(keyword).is_some()))
    {
        return Err(format!("may not use `{keyword}`"));
    }
    if parts(schema).filter(|it| it.is_object()).count() > MAX_OBJECTS {
        return Err(format!("may hold {MAX_OBJECTS} JSON objects"));
    }
    let mut places = 0_u64;
    for pattern in patterns(schema) {
        let parsed = regex_syntax::parse(pattern)
            .map_err(|_| format!("has a pattern that is not supported: {pattern:.80}"))?;
        places = places.saturating_add(places_in(&parsed));
    }
    let options =
        jsonschema::options().with_pattern_options(PatternOptions::regex().size_limit(PATTERN_BYTES));
    options
        .should_validate_formats(true)
        .build(schema)
        .map(|validator| Checker { validator, places })
        .map_err(|why| format!("at `{}`: {why}", why.instance_path()))
}

pub fn check(Checker { validator, places }: &Checker, input: &Value) -> Result<(), Problem> {
    if let Some(most) =
        MAX_SEARCH.checked_div(*places).filter(|most| json::encode(input).len() as u64 > *most)
    {
        return Err(Problem::invalid(
            "input",
            format_args!("may have {most} bytes, given its schema's patterns"),
        ));
    }
    validator.validate(input).map_err(|why| {
        Problem::invalid(
            format_args!("input{}", why.instance_path().as_str().replace('/', ".")),
            why.masked(),
        )
    })
}

fn patterns(schema: &Value) -> Vec<&str> {
    let of_each = parts(schema).flat_map(|it| {
        let names = it["patternProperties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        names.chain(it["pattern"].as_str())
    });
    of_each.collect()
}

/// A value and all that it holds.
fn parts(value: &Value) -> impl Iterator<Item = &Value> {
    let mut waiting = vec![value];
    std::iter::from_fn(move || {
        let it = waiting.pop()?;
        waiting.extend(
            it.as_object().into_iter().flat_map(Map::values).chain(it.as_array().into_iter().flatten()),
        );
        Some(it)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn matching(pattern: &str) -> Value {
        json!({"type": "object", "properties": {"a": {"pattern": pattern}}})
    }

    #[test]
    fn a_costly_pattern_limits_the_input() {
        let (usual, costly) =
            (compile(&matching(r"^[\w/-]+$")).unwrap(), compile(&matching("^a{0,900}")).unwrap());
        let (short, long) = (json!({"a": "aa"}), json!({"a": "a".repeat(32_000)}));
        assert!(check(&usual, &long).is_ok() && check(&costly, &short).is_ok());
        assert!(check(&costly, &long).unwrap_err().detail.contains("given its schema's patterns"));
    }

    #[test]
    fn patterns_that_are_slow_to_compile_are_refused() {
        assert!(check_patterns([&matching(r"(?i)\p{L}+")].into_iter()).is_ok());
        assert!(
            check_patterns([&matching(&format!("(?i){}", r"[\p{Any}]".repeat(90)))].into_iter()).is_err()
        );
    }
}
