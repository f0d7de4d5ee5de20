//! An instance's rules, and which of them a trigger matches.

use std::cell::LazyCell;
use std::panic::resume_unwind;
use std::sync::{Arc, OnceLock};
use std::thread;

use agenthub_protocol::name::{Name, fold};
use agenthub_protocol::owner::NamePattern;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::rule::{Route, Router, Rule, RuleAction};
use agenthub_protocol::trigger::Trigger;
use agenthub_protocol::{Access, json};
use serde::{Deserialize, Serialize};

use super::check;
use super::condition::{Condition, Meter, Shared, TOO_COSTLY, Trial};
use super::facts::Facts;
use super::render::NO_ROUTE;
use super::template::Flaw;
use crate::keys::{Keys, TextHash};
use crate::record::{Run, Task};

pub(crate) const NO_ROUTE_FITS: &str = "no_route";
/// On a long chain of operators or deep nesting, the library's parser overflows an ordinary stack before
/// it notices its limit. A condition's length bounds how much it can take.
const PARSER_STACK: usize = 256 << 20;
const COST_OF_A_RULE: u64 = 8 << 20;
const COST_OF_A_TRIGGER: u64 = 32 << 20;
/// A few hundred microseconds at worst.
const QUICK_COST: u64 = 128 << 10;
/// All their actions are done in one commit.
const MAX_MATCHES: usize = 8;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RuleBook {
    /// Differs with each save.
    version: i64,
    rules: Vec<Rule>,
    /// Compiled on first use.
    #[serde(skip)]
    conditions: OnceLock<Arc<Conditions>>,
}

#[derive(Debug, Default)]
struct Conditions {
    of_rule: Vec<Result<Option<Condition>, Flaw>>,
    shared: Shared,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Gives up rather than hold up a runtime thread.
    Quick,
    Full,
    /// For a trigger that is known only from the ledger.
    WithoutContent,
}

/// The rules that matched a trigger or failed on it, by position, as of one version of the book.
#[derive(Debug)]
pub struct Matches {
    version: i64,
    outcomes: Vec<(usize, Result<(), String>)>,
    actions: usize,
}

/// A verified trigger, with the work that grows with its text and with the rules already done.
#[derive(Debug, Clone)]
pub struct Routed {
    pub trigger: Arc<Trigger>,
    pub bytes: usize,
    pub text_hash: TextHash,
    /// Absent where its platform was not known yet.
    pub matches: Option<Arc<Matches>>,
    pub trace: Option<Arc<str>>,
}

impl Routed {
    pub fn new(trigger: Arc<Trigger>, keys: &Keys) -> Self {
        let text_hash = keys.hash_text(trigger.text.as_deref().unwrap_or_default());
        Self { bytes: json::encode(&trigger).len(), text_hash, trigger, matches: None, trace: None }
    }

    pub(crate) fn weight(&self) -> usize {
        self.matches.as_ref().map_or(0, |it| self.bytes * (1 + it.actions) + 512 * it.outcomes.len())
    }
}

impl RuleBook {
    /// Checks all that does not depend on the instance. It can take a second.
    pub fn new(rules: Vec<Rule>) -> Result<Self, Problem> {
        check::shapes(&rules)?;
        let conditions = Conditions::compile(&rules, true);
        if let Some(Err(flaw)) = conditions.of_rule.last() {
            return Err(check::refusal(&rules, conditions.of_rule.len() - 1, "when", flaw));
        }
        Ok(Self { version: 0, rules, conditions: Arc::new(conditions).into() })
    }

    pub(crate) fn as_version(&self, version: i64) -> Self {
        Self { version, ..self.clone() }
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(crate) fn named(&self, name: &Name) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.name == *name)
    }

    /// Whether the owner still wants this action as it was.
    pub(crate) fn has(&self, task: &Task) -> bool {
        let is_it = |(route, action): (Option<&Name>, &RuleAction)| {
            route == task.route.as_ref() && *action == task.action
        };
        self.named(&task.rule)
            .is_some_and(|rule| check::actions_of(rule).map(|(_, route, it)| (route, it)).any(is_it))
    }

    /// Whether the rule would still start a run like this one. Its prompt may have changed, but not its terms.
    pub(crate) fn allows(&self, rule: &Name, run: &Run) -> bool {
        let allows = |action: &RuleAction| match action {
            RuleAction::Run { agent, platform, access, approval, .. } => {
                (agent, platform) == (&run.place.agent, &run.place.platform_name)
                    && access.unwrap_or(Access::Read) >= run.access
                    && (approval.is_none() || run.was_approved)
            }
            _ => false,
        };
        self.named(rule).is_some_and(|rule| check::actions_of(rule).any(|(.., action)| allows(action)))
    }

    /// `None` only where a quick effort was not enough.
    pub fn try_on(&self, source: &Name, trigger: &Trigger, effort: Effort) -> Option<Matches> {
        let is_quick = effort == Effort::Quick;
        if is_quick && !self.rules.is_empty() {
            self.conditions.get()?;
        }
        let (conditions, meter) = (self.conditions(), Meter::default());
        let has_content = effort != Effort::WithoutContent;
        let trial =
            LazyCell::new(|| Trial::new(&conditions.shared, Facts { source, trigger }, has_content, &meter));
        let mut budget = if is_quick { QUICK_COST } else { COST_OF_A_TRIGGER };
        let (mut outcomes, mut matched, mut actions) = (Vec::new(), 0, 0);
        for (index, (rule, condition)) in self.rules.iter().zip(&conditions.of_rule).enumerate() {
            let holds = match condition {
                Ok(Some(it)) if !it.may_hold_for(trigger.kind.as_str()) => continue,
                _ if !NamePattern::any_matches(&rule.from, source) => continue,
                Ok(Some(condition)) => {
                    let (holds, cost) = trial.run(condition, budget.min(COST_OF_A_RULE));
                    budget -= cost;
                    holds
                }
                Ok(None) => Ok(true),
                // It did when it was saved, by another version of the hub.
                Err(_) => Err("does_not_compile".to_owned()),
            };
            match holds {
                Ok(false) => {}
                Ok(true) if matched == MAX_MATCHES => {
                    outcomes.push((index, Err("too_many_matches".to_owned())))
                }
                Ok(true) => {
                    outcomes.push((index, Ok(())));
                    (matched, actions) =
                        (matched + 1, actions + rule.actions.len() + rule.router.iter().len());
                    if !rule.continues {
                        break;
                    }
                }
                Err(why) if is_quick && why == TOO_COSTLY => return None,
                Err(why) => outcomes.push((index, Err(why))),
            }
        }
        Some(Matches { version: self.version, outcomes, actions })
    }

    /// Each rule with why it failed, or `None` if the trigger was tried on other rules than these.
    pub(crate) fn outcomes<'a>(&'a self, routed: &'a Routed) -> Option<Vec<(&'a Rule, Option<&'a str>)>> {
        let matches = routed.matches.as_ref().filter(|it| it.version == self.version)?;
        let outcomes = matches.outcomes.iter();
        outcomes
            .map(|(index, it)| Some((self.rules.get(*index)?, it.as_ref().err().map(String::as_str))))
            .collect()
    }

    fn conditions(&self) -> &Conditions {
        self.conditions.get_or_init(|| Arc::new(Conditions::compile(&self.rules, false)))
    }
}

impl Conditions {
    fn compile(rules: &[Rule], stop_at_a_flaw: bool) -> Self {
        let compile = || {
            let mut all = Self::default();
            for rule in rules {
                all.of_rule
                    .push(rule.when.as_ref().map(|it| Condition::compile(it, &mut all.shared)).transpose());
                if stop_at_a_flaw && all.of_rule.last().is_some_and(Result::is_err) {
                    break;
                }
            }
            all
        };
        if rules.is_empty() {
            return Self::default();
        }
        thread::scope(|scope| {
            let parser = thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, compile);
            parser.expect("a thread can be started").join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

/// The route that a router's answer names, or why there is none. Models like to think aloud first, so the
/// name may be the last line, provided that no other line names another.
pub(crate) fn chosen_route<'a>(router: &'a Router, answer: &str) -> Result<&'a Route, &'static str> {
    let word = |line: &str| fold(line.trim_matches(|c: char| c.is_whitespace() || "`*\"'.。".contains(c)));
    let mut words = answer.lines().rev().map(word).filter(|word| !word.is_empty());
    let named = |word: &str| router.routes.iter().find(|route| route.name.as_str() == word);
    match words.next() {
        Some(last) if words.any(|other| other != last && named(&other).is_some()) => Err("outside_routes"),
        Some(last) if last == NO_ROUTE => Err(NO_ROUTE_FITS),
        last => last.and_then(|last| named(&last)).ok_or("outside_routes"),
    }
}
