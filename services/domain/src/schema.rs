//! The schemas of a platform's own actions.
//!
//! They come from a tenant and are checked inside a commit that others share. So they may use nothing
//! that fetches, recurses or backtracks, which keeps a check within the schema's size times the input's.

use agenthub_protocol::problem::Problem;
use jsonschema::{PatternOptions, Validator};
use serde_json::{Map, Value};

const UNBOUNDED: [&str; 5] =
    ["$ref", "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];
/// Each can make the hub read the whole input once more.
const MAX_OBJECTS: usize = 64;
const PATTERN_BYTES: usize = 256 << 10;
/// In all the schemas of one platform. Each can take milliseconds to compile.
pub const MAX_PATTERNS: usize = 32;

pub fn compile(schema: &Value) -> Result<Validator, String> {
    if schema["type"] != "object" {
        return Err("must have `\"type\": \"object\"`".to_owned());
    }
    if let Some(keyword) = UNBOUNDED.iter().find(|keyword| uses(schema, keyword)) {
        return Err(format!("may not use `{keyword}`"));
    }
    if objects(schema) > MAX_OBJECTS {
        return Err(format!("may hold {MAX_OBJECTS} JSON objects"));
    }
    let options =
        jsonschema::options().with_pattern_options(PatternOptions::regex().size_limit(PATTERN_BYTES));
    options
        .should_validate_formats(true)
        .build(schema)
        .map_err(|why| format!("at `{}`: {why}", why.instance_path()))
}

pub fn check(validator: &Validator, input: &Value) -> Result<(), Problem> {
    validator.validate(input).map_err(|why| {
        Problem::invalid(
            format_args!("input{}", why.instance_path().as_str().replace('/', ".")),
            why.masked(),
        )
    })
}

pub fn patterns(schema: &Value) -> usize {
    count(schema, &|it| {
        usize::from(it["pattern"].is_string()) + it["patternProperties"].as_object().map_or(0, Map::len)
    })
}

fn objects(schema: &Value) -> usize {
    count(schema, &|it| it.is_object().into())
}

fn uses(schema: &Value, keyword: &str) -> bool {
    count(schema, &|it| it.get(keyword).is_some().into()) > 0
}

/// Sums `each` over a value and all that it holds.
fn count(value: &Value, each: &dyn Fn(&Value) -> usize) -> usize {
    let inner =
        value.as_object().into_iter().flat_map(Map::values).chain(value.as_array().into_iter().flatten());
    each(value) + inner.map(|it| count(it, each)).sum::<usize>()
}
