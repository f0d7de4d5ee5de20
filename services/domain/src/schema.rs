//! The schemas of a platform's own actions.
//!
//! They come from a tenant and are checked inside a commit that others share. So they may use nothing
//! that fetches, recurses or backtracks, which keeps a check within the schema's size times the input's.

use agenthub_protocol::problem::Problem;
use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

const UNBOUNDED: [&str; 5] =
    ["$ref", "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];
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
    let own = usize::from(schema["pattern"].is_string())
        + schema["patternProperties"].as_object().map_or(0, |fields| fields.len());
    own + match schema {
        Value::Object(fields) => fields.values().map(patterns).sum(),
        Value::Array(items) => items.iter().map(patterns).sum(),
        _ => 0,
    }
}

fn uses(schema: &Value, keyword: &str) -> bool {
    match schema {
        Value::Object(fields) => fields.iter().any(|(name, value)| name == keyword || uses(value, keyword)),
        Value::Array(items) => items.iter().any(|item| uses(item, keyword)),
        _ => false,
    }
}
