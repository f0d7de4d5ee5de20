//! A rule's `when`, in CEL, tried on a trigger within a budget.

mod compile;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, IdedExpr, Interrupt};
use regex::Regex;
use serde_json::{Map, Value};
use strum::{EnumCount, VariantArray};

use super::cost::{Cost, Sizes};
use super::facts::{Fact, Facts, Field};

pub(crate) const NEEDS_TEXT: &str = "needs_text";
pub(super) const TOO_COSTLY: &str = "too_costly";
const WRONG_TYPE: &str = "wrong_type";
const NOT_A_BOOLEAN: &str = "not_a_boolean";
/// What `matches` is compiled to. It takes the number of a pattern, which the interpreter would
/// otherwise compile anew for each trigger.
const MATCHES_PATTERN: &str = "matchesPattern";
/// Copying one value of `data` takes an allocation.
const COST_OF_A_VALUE: u64 = 32;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(false);
    env.add_extension(cel::extensions::strings).expect("the extension fits the standard library");
    Arc::new(env)
});

#[derive(Debug)]
pub(super) struct Condition {
    source: String,
    expression: IdedExpr,
    /// The only kinds for which it can hold, where it says so plainly. Most do, and are then not tried.
    kinds: Option<Vec<String>>,
    once: Cost,
    each_iteration: Cost,
}

/// What an instance's conditions have between them.
#[derive(Debug, Default)]
pub(super) struct Shared {
    patterns: Arc<Vec<Regex>>,
    costly_classes: usize,
    is_read: [bool; Field::COUNT],
}

/// The budget of the condition that is being tried.
#[derive(Default)]
pub(super) struct Meter {
    left: AtomicU64,
    each_iteration: AtomicU64,
}

impl Meter {
    fn spend(&self, cost: u64) -> bool {
        self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(cost)).is_ok()
    }
}

impl Interrupt for Meter {
    /// The interpreter asks at each iteration of a loop.
    fn is_interrupted(&self) -> bool {
        !self.spend(self.each_iteration.load(Relaxed))
    }
}

/// One trigger, ready for conditions to be tried on it.
pub(super) struct Trial<'a> {
    context: Context<'a, 'a>,
    sizes: Sizes,
    meter: &'a Meter,
}

impl<'a> Trial<'a> {
    pub(super) fn new(shared: &Shared, facts: Facts, has_content: bool, meter: &'a Meter) -> Self {
        let (mut context, mut sizes) = (Context::with_env(ENV.clone()), Sizes::default());
        let is_needed =
            |field: &&Field| shared.is_read[**field as usize] && (has_content || !field.is_content());
        for &field in Field::VARIANTS.iter().filter(is_needed) {
            let size = &mut sizes[field as usize];
            let value = match facts.get(field) {
                Fact::Text(text) => text_for_cel(text, size),
                Fact::Object(object) => object_for_cel(&object, size),
            };
            context.add_variable_from_value(field.to_string(), value);
        }
        if !shared.patterns.is_empty() {
            let patterns = shared.patterns.clone();
            let matches = move |text: Arc<String>, number: i64| patterns[number as usize].is_match(&text);
            context.add_function(MATCHES_PATTERN, matches).expect("the standard library has no such name");
        }
        context.set_interrupt(meter);
        Self { context, sizes, meter }
    }

    /// Whether it holds, or else why it failed, in words that the ledger may keep. Also what it cost.
    pub(super) fn run(&self, condition: &Condition, budget: u64) -> (Result<bool, String>, u64) {
        self.meter.left.store(budget, Relaxed);
        self.meter.each_iteration.store(condition.each_iteration.given(&self.sizes), Relaxed);
        if !self.meter.spend(condition.once.given(&self.sizes)) {
            return (Err(TOO_COSTLY.to_owned()), 0);
        }
        let holds = match self.context.resolve(&condition.expression) {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err(NOT_A_BOOLEAN.to_owned()),
            Err(error) => Err(condition.reason_for(&error)),
        };
        (holds, budget - self.meter.left.load(Relaxed))
    }
}

impl Condition {
    pub(super) fn may_hold_for(&self, kind: &str) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| kinds.iter().any(|it| it == kind))
    }

    /// The interpreter's own messages quote the trigger.
    fn reason_for(&self, error: &ExecutionError) -> String {
        use ExecutionError as Error;
        match error {
            Error::NoSuchKey(key) if self.source.contains(key.as_str()) => {
                return format!("{}: {key}", super::NO_SUCH_FIELD);
            }
            Error::NoSuchKey(_) | Error::IndexOutOfBounds(_) => super::NO_SUCH_FIELD,
            Error::Interrupted => TOO_COSTLY,
            // Every name was checked, so this is a field that a replay does not have.
            Error::UndeclaredReference(_) => NEEDS_TEXT,
            Error::FunctionError { .. }
            | Error::DivisionByZero(_)
            | Error::RemainderByZero(_)
            | Error::Overflow(..) => "bad_value",
            _ => WRONG_TYPE,
        }
        .to_owned()
    }
}

fn text_for_cel(text: &str, size: &mut u64) -> cel::Value {
    *size += text.len() as u64;
    text.into()
}

fn object_for_cel(object: &Map<String, Value>, size: &mut u64) -> cel::Value {
    let entries = object.iter().map(|(name, value)| {
        *size += COST_OF_A_VALUE + name.len() as u64;
        (name.clone(), for_cel(value, size))
    });
    entries.collect::<std::collections::HashMap<_, _>>().into()
}

/// The library's own conversion makes `3` unsigned, and then `data.count + 1` has no meaning.
fn for_cel(value: &Value, size: &mut u64) -> cel::Value {
    *size += COST_OF_A_VALUE;
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(it) => it.as_i64().map_or_else(|| it.as_f64().unwrap_or(f64::NAN).into(), Into::into),
        Value::String(text) => text_for_cel(text, size),
        Value::Array(items) => items.iter().map(|item| for_cel(item, size)).collect::<Vec<_>>().into(),
        Value::Object(object) => object_for_cel(object, size),
    }
}
