//! Reads a condition, refuses what cannot work or cannot be bounded, and works out its cost.

use std::sync::Arc;

use agenthub_protocol::trigger::Trigger;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{IdedExpr, ParseError};
use regex::RegexBuilder;
use regex_syntax::ast::parse::ParserBuilder;

use super::{Condition, ENV, MATCHES_PATTERN, Meter, NOT_A_BOOLEAN, Shared, Trial, WRONG_TYPE};
use crate::routing::cost::{Cost, costly_classes, places_in};
use crate::routing::facts::{Facts, Field};
use crate::routing::template::Flaw;

const MAX_BYTES: usize = 2 << 10;
const MAX_DEPTH: u16 = 24;
const MAX_PATTERNS: usize = 128;
const MAX_COSTLY_CLASSES: usize = 64;
/// Of one compiled pattern, and again of the cache that a search builds.
const PATTERN_BYTES: usize = 256 << 10;
/// None gives a result much larger than its arguments, or takes longer than reading them.
const METHODS: [&str; 8] =
    ["size", "contains", "startsWith", "endsWith", "matches", "lowerAscii", "upperAscii", "trim"];
const FUNCTIONS: [&str; 4] = ["size", "int", "double", "string"];

impl Condition {
    pub(in crate::routing) fn compile(source: &str, shared: &mut Shared) -> Result<Self, Flaw> {
        if source.len() > MAX_BYTES {
            return Err(Flaw::at(source, 0, format_args!("a condition may have {MAX_BYTES} bytes")));
        }
        let parser = ENV.parser().max_recursion_depth(MAX_DEPTH).error_recovery_limit(4);
        let (mut expression, positions) =
            parser.parse_with_source_info(source).map_err(|it| first_flaw(&it.errors))?;
        let mut walk = Walk {
            shared,
            loops: Vec::new(),
            depth: 0,
            once: Cost::default(),
            each_iteration: Cost::default(),
        };
        walk.visit(&mut expression).map_err(|(node, why)| {
            Flaw::at(source, positions.offset_for(node).map_or(0, |(start, _)| start as usize), why)
        })?;
        let Walk { once, each_iteration, .. } = walk;
        let kinds = only_kinds(&expression);
        let condition = Self { source: source.to_owned(), expression, kinds, once, each_iteration };
        condition.check_types(shared).map(|()| condition).map_err(|why| Flaw::at(source, 0, why))
    }

    /// The library has no type checker, but only `data` can change its type from trigger to trigger.
    fn check_types(&self, shared: &Shared) -> Result<(), &'static str> {
        let kind = self.kinds.iter().flatten().chain([&"kind".to_owned()]).find_map(|kind| kind.parse().ok());
        let (Some(kind), Ok(source)) = (kind, "source".parse()) else { return Ok(()) };
        let (trigger, meter) = (Trigger::new(kind), Meter::default());
        let trial = Trial::new(shared, Facts { source: &source, trigger: &trigger }, true, &meter);
        match trial.run(self, 1 << 20).0.as_ref().map_err(String::as_str) {
            Err(NOT_A_BOOLEAN) => Err("a condition must be true or false"),
            Err(WRONG_TYPE) if !self.source.contains("data") => {
                Err("its operands have types that do not go together")
            }
            _ => Ok(()),
        }
    }
}

/// After a syntax error the parser adds others about its own state, which have no position.
fn first_flaw(errors: &[ParseError]) -> Flaw {
    let error = errors.iter().find(|it| it.msg.starts_with("Syntax error")).or(errors.first());
    let ((line, column), message) = error.map_or(((1, 1), ""), |it| (it.pos, &it.msg));
    let why = if errors.iter().any(|it| it.msg.contains("Recursion limit")) {
        too_deep()
    } else {
        // A list of every token that could have come helps nobody.
        message.split(" expecting {").next().unwrap_or_default().replace("'<EOF>'", "at the end")
    };
    Flaw { line: line.max(1).unsigned_abs(), column: column.max(1).unsigned_abs(), why }
}

fn too_deep() -> String {
    format!("a condition may be nested {MAX_DEPTH} deep")
}

/// The node that is at fault, and why.
type Refusal = (u64, String);

struct Walk<'a> {
    shared: &'a mut Shared,
    /// The loops around the node, outermost first.
    loops: Vec<Loop>,
    depth: u16,
    once: Cost,
    each_iteration: Cost,
}

struct Loop {
    variable: String,
    accumulator: String,
    /// Of all its items together.
    size: Cost,
}

impl Walk<'_> {
    /// Charges for a node and all below it. Gives a bound on the size of its value.
    fn visit(&mut self, node: &mut IdedExpr) -> Result<Cost, Refusal> {
        let id = node.id;
        let refuse = |why: String| (id, why);
        if self.depth == MAX_DEPTH {
            return Err(refuse(too_deep()));
        }
        self.depth += 1;
        let mut size = Cost::step(match &node.expr {
            Expr::Literal(LiteralValue::String(text)) => text.len(),
            Expr::Literal(LiteralValue::Bytes(bytes)) => bytes.len(),
            _ => 0,
        });
        self.charge(self.loops.len(), size);
        size += match &mut node.expr {
            Expr::Literal(_) => Cost::default(),
            Expr::Ident(name) => self.read(name).map_err(refuse)?,
            Expr::Select(select) => {
                if let Expr::Ident(name) = &select.operand.expr
                    && self.loop_of(name).is_none()
                {
                    Field::named(name).and_then(|it| it.check_member(&select.field)).map_err(refuse)?;
                }
                if select.test {
                    self.glance_at(&mut select.operand)?
                } else {
                    self.visit(&mut select.operand)?
                }
            }
            Expr::List(list) => self.visit_all(&mut list.elements)?,
            Expr::Map(map) => {
                self.visit_all(map.entries.iter_mut().flat_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                    EntryExpr::StructField(field) => vec![&mut field.value],
                }))?
            }
            Expr::Call(call) => self.visit_call(id, call)?,
            Expr::Comprehension(it) => self.visit_loop(id, it)?,
            Expr::Struct(_) | Expr::Unspecified => {
                return Err(refuse("a condition cannot make a message".into()));
            }
        };
        self.depth -= 1;
        Ok(size)
    }

    fn visit_all<'e>(&mut self, nodes: impl IntoIterator<Item = &'e mut IdedExpr>) -> Result<Cost, Refusal> {
        let mut size = Cost::default();
        for node in nodes {
            size += self.visit(node)?;
        }
        Ok(size)
    }

    /// For a value that is only compared with a literal. A field is then neither copied nor read through.
    fn glance_at(&mut self, node: &mut IdedExpr) -> Result<Cost, Refusal> {
        let before = (self.once, self.each_iteration);
        self.visit(node)?;
        if is_path(node) {
            (self.once, self.each_iteration) = before;
            self.charge(self.loops.len(), Cost::step(0).times(4));
        }
        Ok(Cost::default())
    }

    fn read(&mut self, name: &str) -> Result<Cost, String> {
        let (level, size) = match self.loop_of(name) {
            Some((_, it)) if it.variable != name => return Ok(Cost::default()),
            // Each item comes once, so the loop's own body reads all of them for the price of the whole.
            Some((level, it)) if level + 1 == self.loops.len() => (level, it.size),
            Some((_, it)) => (self.loops.len(), it.size),
            None => {
                let field = Field::named(name)?;
                self.shared.is_read[field as usize] = true;
                (self.loops.len(), Cost::read(field))
            }
        };
        self.charge(level, size);
        Ok(size)
    }

    fn loop_of(&self, name: &str) -> Option<(usize, &Loop)> {
        self.loops.iter().enumerate().rfind(|(_, it)| it.variable == name || it.accumulator == name)
    }

    fn charge(&mut self, within_loops: usize, cost: Cost) {
        *(if within_loops == 0 { &mut self.once } else { &mut self.each_iteration }) += cost;
    }

    fn visit_call(&mut self, id: u64, call: &mut CallExpr) -> Result<Cost, Refusal> {
        let name = call.func_name.as_str();
        let is_operator = name.contains(|c: char| !c.is_alphanumeric() && !"_.".contains(c));
        let is_known =
            if call.target.is_some() { METHODS.contains(&name) } else { FUNCTIONS.contains(&name) };
        if !is_known && !is_operator {
            let (methods, functions) = (METHODS.join(", "), FUNCTIONS.join(", "));
            return Err((
                id,
                format!(
                    "there is no `{name}` here: the methods are {methods}, and the functions {functions}, has"
                ),
            ));
        }
        match (name, &mut call.args[..]) {
            ("matches", _) => self.visit_match(id, call),
            (operators::EQUALS | operators::NOT_EQUALS, [left, right])
                if matches!(right.expr, Expr::Literal(_)) =>
            {
                self.glance_at(left).and_then(|_| self.visit(right))
            }
            (_, arguments) => self.visit_all(call.target.as_deref_mut().into_iter().chain(arguments)),
        }
    }

    fn visit_match(&mut self, id: u64, call: &mut CallExpr) -> Result<Cost, Refusal> {
        let (Some(mut text), [argument]) = (call.target.take(), &mut call.args[..]) else {
            return Err((id, "`matches` takes one pattern".into()));
        };
        let refuse = |why: String| (argument.id, why);
        let pattern = string_in(argument).ok_or_else(|| refuse("a pattern must be written out".into()))?;
        if self.shared.patterns.len() == MAX_PATTERNS {
            return Err(refuse(format!("the rules may have {MAX_PATTERNS} patterns in all")));
        }
        let last_line = |error: String| refuse(error.lines().last().unwrap_or_default().to_owned());
        let syntax = ParserBuilder::new().nest_limit(MAX_DEPTH.into()).build().parse(pattern);
        self.shared.costly_classes += costly_classes(&syntax.map_err(|error| last_line(error.to_string()))?);
        if self.shared.costly_classes > MAX_COSTLY_CLASSES {
            return Err(refuse(format!(
                "patterns that ignore case may have {MAX_COSTLY_CLASSES} classes beyond ASCII in all"
            )));
        }
        let mut builder = RegexBuilder::new(pattern);
        let regex = builder.size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES).build();
        let regex = regex.map_err(|error| last_line(error.to_string()))?;
        let places = places_in(&regex_syntax::parse(pattern).map_err(|error| last_line(error.to_string()))?);

        argument.expr = Expr::Literal(LiteralValue::Int((self.shared.patterns.len() as i64).into()));
        Arc::make_mut(&mut self.shared.patterns).push(regex);
        // The text's own cost is taken once for each place in the pattern.
        let (mut once, mut each_iteration) =
            (std::mem::take(&mut self.once), std::mem::take(&mut self.each_iteration));
        self.visit(&mut text)?;
        once += self.once.times(places + 1);
        each_iteration += self.each_iteration.times(places + 1);
        (self.once, self.each_iteration) = (once, each_iteration);
        call.args.insert(0, *text);
        MATCHES_PATTERN.clone_into(&mut call.func_name);
        Ok(Cost::default())
    }

    fn visit_loop(&mut self, id: u64, it: &mut ComprehensionExpr) -> Result<Cost, Refusal> {
        // These build lists, which loops over them could multiply without bound.
        if matches!(it.accu_init.expr, Expr::List(_)) {
            return Err((
                id,
                "there is no `map` or `filter` here: use `exists`, `exists_one` or `all`".into(),
            ));
        }
        let size = self.visit(&mut it.iter_range)?;
        self.loops.push(Loop { variable: it.iter_var.clone(), accumulator: it.accu_var.clone(), size });
        self.visit_all([&mut it.loop_cond, &mut it.loop_step])?;
        self.loops.pop();
        Ok(Cost::default())
    }
}

fn is_path(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Select(select) => is_path(&select.operand),
        other => matches!(other, Expr::Ident(_)),
    }
}

fn string_in(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr { Some(text.inner()) } else { None }
}

/// In CEL one false operand makes `&&` false, even beside an error, so this changes no outcome.
fn only_kinds(node: &IdedExpr) -> Option<Vec<String>> {
    let Expr::Call(CallExpr { func_name, args, .. }) = &node.expr else { return None };
    let [left, right] = &args[..] else { return None };
    let is_kind = matches!(&left.expr, Expr::Ident(name) if name.parse() == Ok(Field::Kind));
    let kind_in = |node| string_in(node).map(str::to_owned);
    match (func_name.as_str(), &right.expr) {
        (operators::LOGICAL_AND, _) => only_kinds(left).or_else(|| only_kinds(right)),
        (operators::LOGICAL_OR, _) => Some([only_kinds(left)?, only_kinds(right)?].concat()),
        (operators::EQUALS, _) if is_kind => Some(vec![kind_in(right)?]),
        (operators::IN, Expr::List(list)) if is_kind => list.elements.iter().map(kind_in).collect(),
        _ => None,
    }
}
