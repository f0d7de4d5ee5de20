//! What is refused when rules are saved. Each refusal names the rule and the place in it.

use std::collections::HashSet;
use std::fmt::Display;

use agenthub_protocol::Access;
use agenthub_protocol::action::ActionType;
use agenthub_protocol::event::EventType;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::NamePattern;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::rule::{Rule, RuleAction};
use agenthub_protocol::trigger::TriggerType;
use serde::Deserialize;
use serde_json::Value;

use super::RuleBook;
use super::facts::Field;
use super::render::{NO_ROUTE, approval_of, key_of};
use super::template::{Flaw, Template};
use crate::catalog::Catalog;
use crate::policy;

const MAX_RULES: usize = 500;
/// Of a rule, and of each route.
const MAX_ACTIONS: usize = 8;
const MAX_ROUTES: usize = 32;
/// Of one template, or of all in a webhook's body.
const MAX_SLOTS: usize = 32;
const LONGEST_APPROVAL_SECS: u32 = 7 * 86_400;

/// The path within its rule, and what is wrong there.
type Checked = Result<(), (String, String)>;

fn require(holds: bool, path: impl Display, why: impl Display) -> Checked {
    if holds { Ok(()) } else { Err((path.to_string(), why.to_string())) }
}

pub(super) fn refusal(rules: &[Rule], index: usize, path: &str, why: impl Display) -> Problem {
    Problem::invalid(
        format_args!("rules[{index}].{path}"),
        format_args!("in the rule `{}`, {why}", rules[index].name),
    )
}

fn each_rule<'a>(rules: &'a [Rule], mut check: impl FnMut(&'a Rule) -> Checked) -> Result<(), Problem> {
    let mut rules_at = rules.iter().enumerate();
    rules_at
        .try_for_each(|(index, rule)| check(rule).map_err(|(path, why)| refusal(rules, index, &path, why)))
}

/// A rule's own actions and those of its routes, each with its path and its route.
pub(super) fn actions_of(rule: &Rule) -> impl Iterator<Item = (String, Option<&Name>, &RuleAction)> {
    let routes = rule.router.iter().flat_map(|router| router.routes.iter().enumerate());
    let routes =
        routes.map(|(index, route)| (format!("router.routes[{index}]."), Some(&route.name), &route.actions));
    [(String::new(), None, &rule.actions)].into_iter().chain(routes).flat_map(|(path, route, actions)| {
        actions
            .iter()
            .enumerate()
            .map(move |(index, action)| (format!("{path}actions[{index}]"), route, action))
    })
}

pub(super) fn shapes(rules: &[Rule]) -> Result<(), Problem> {
    if rules.len() > MAX_RULES {
        return Err(Problem::invalid("rules", format_args!("may be {MAX_RULES}")));
    }
    let mut names = HashSet::new();
    each_rule(rules, |rule| {
        require(names.insert(&rule.name), "name", "the name is that of an earlier rule")?;
        require(!rule.from.is_empty(), "from", "name at least one platform, or `*`")?;
        require(rule.max_per_hour != Some(0), "max_per_hour", "the least is 1")?;
        let counts = |least| format!("there must be {least} to {MAX_ACTIONS} actions");
        let least = usize::from(rule.router.is_none());
        require((least..=MAX_ACTIONS).contains(&rule.actions.len()), "actions", counts(least))?;
        if let Some(router) = &rule.router {
            let routes = &router.routes;
            require(
                (1..=MAX_ROUTES).contains(&routes.len()),
                "router.routes",
                format_args!("there must be 1 to {MAX_ROUTES} routes"),
            )?;
            router.prompt.iter().try_for_each(|it| template("router.prompt", it, |_| true))?;
            let mut names = HashSet::from([NO_ROUTE]);
            for (index, route) in routes.iter().enumerate() {
                let path = |field| format!("router.routes[{index}].{field}");
                let taken = format_args!("a route needs a name of its own, and not `{NO_ROUTE}`");
                require(names.insert(route.name.as_str()), path("name"), taken)?;
                require((1..=MAX_ACTIONS).contains(&route.actions.len()), path("actions"), counts(1))?;
            }
        }
        actions_of(rule)
            .try_for_each(|(path, _, it)| shape(it).map_err(|(field, why)| (format!("{path}.{field}"), why)))
    })
}

fn shape(action: &RuleAction) -> Checked {
    // A thread's key stands in the ledger, which keeps no text.
    let thread = |path, it: &Option<String>| {
        it.iter().try_for_each(|it| template(path, it, |field| field == Field::Data || !field.is_content()))
    };
    match action {
        RuleAction::Run { thread: key, prompt, access, .. } => {
            require(*access != Some(Access::None), "access", "a run needs `read` or `write`")?;
            thread("thread", key).and(template("prompt", prompt, |_| true))?;
        }
        RuleAction::Post { thread: key, text, .. } => {
            thread("thread", key).and(template("text", text, |_| true))?
        }
        RuleAction::Webhook { body: Some(body), .. } => webhook_body(body)?,
        RuleAction::Webhook { body: None, .. } | RuleAction::Archive {} => {}
    }
    key_of(action).map_or(Ok(()), |key| template("key", key, |_| true))?;
    let Some(approval) = approval_of(action) else { return Ok(()) };
    let is_timely = approval.timeout_secs.is_none_or(|secs| (1..=LONGEST_APPROVAL_SECS).contains(&secs));
    require(is_timely, "approval.timeout_secs", format_args!("it must be 1 to {LONGEST_APPROVAL_SECS}"))?;
    approval.ask.iter().try_for_each(|ask| thread("approval.ask.thread", &ask.thread))
}

fn template(path: &str, source: &str, may_use: impl Fn(Field) -> bool) -> Checked {
    require(!source.trim().is_empty(), path, "the text is empty")?;
    let flawed = |flaw: Flaw| (path.to_owned(), flaw.to_string());
    let slots = Template::parse(source).map_err(flawed)?.slots;
    require(slots.len() <= MAX_SLOTS, path, format_args!("a template may name {MAX_SLOTS} fields"))?;
    match slots.iter().find(|(_, slot)| !may_use(slot.field)) {
        Some((_, slot)) => {
            let why = format!("`{}` cannot be part of a thread's key, which is stored in clear", slot.path);
            Err(flawed(Flaw::at(source, slot.offset, why)))
        }
        None => Ok(()),
    }
}

fn webhook_body(body: &Value) -> Checked {
    require(body.is_object(), "body", "the body must be an object")?;
    // It carries the platform's signature, so whoever receives it could send it back to us.
    let kind = &body["type"];
    let is_an_events = EventType::deserialize(kind).is_ok() || TriggerType::deserialize(kind).is_ok();
    let may_be_one = is_an_events || kind.as_str().is_some_and(|kind| kind.contains("{{"));
    require(!may_be_one, "body.type", "this must be neither a template nor the type of an event")?;
    let (mut values, mut slots) = (vec![body], 0);
    while let Some(value) = values.pop() {
        match value {
            Value::String(text) => {
                slots +=
                    Template::parse(text).map_err(|flaw| ("body".to_owned(), flaw.to_string()))?.slots.len();
            }
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => values.extend(fields.values()),
            _ => {}
        }
    }
    require(slots <= MAX_SLOTS, "body", format_args!("a body may name {MAX_SLOTS} fields"))
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reference<'a> {
    Platform(&'a Name),
    Agent(&'a Name),
}

/// Every platform and agent that a rule names, with its path.
fn references(rule: &Rule) -> Vec<(String, Reference<'_>)> {
    use Reference::{Agent, Platform};
    let sources =
        rule.from.iter().filter_map(|it| if let NamePattern::One(name) = it { Some(name) } else { None });
    let mut all: Vec<_> = sources.map(|name| ("from".to_owned(), Platform(name))).collect();
    all.extend(rule.router.iter().map(|router| ("router.agent".to_owned(), Agent(&router.agent))));
    for (path, _, action) in actions_of(rule) {
        let (platform, agent) = match action {
            RuleAction::Run { platform, agent, .. } => (platform, Some(agent)),
            RuleAction::Post { platform, agent, .. } => (platform, agent.as_ref()),
            RuleAction::Webhook { platform, .. } => (platform, None),
            RuleAction::Archive {} => continue,
        };
        let ask = approval_of(action).and_then(|it| it.ask.as_ref());
        let named = [
            ("platform", Some(Platform(platform))),
            ("agent", agent.map(Agent)),
            ("approval.ask.platform", ask.map(|ask| Platform(&ask.platform))),
            ("approval.ask.agent", ask.map(|ask| Agent(&ask.agent))),
        ];
        all.extend(named.into_iter().filter_map(|(field, it)| Some((format!("{path}.{field}"), it?))));
    }
    all
}

impl RuleBook {
    /// That all it names exists, and takes what the rules would ask of it.
    pub(crate) fn check_against(&self, catalog: &Catalog) -> Result<(), Problem> {
        each_rule(self.rules(), |rule| {
            for (path, reference) in references(rule) {
                let (noun, name, exists) = match reference {
                    Reference::Platform(name) => ("platform", name, catalog.platforms().contains_key(name)),
                    Reference::Agent(name) => ("agent", name, catalog.agents().contains_key(name)),
                };
                require(exists, path, format_args!("there is no {noun} `{name}`"))?;
            }
            actions_of(rule).try_for_each(|(path, _, action)| {
                possible(action, catalog).map_err(|(field, why)| (format!("{path}.{field}"), why))
            })
        })
    }

    /// A deleted name could be given to another, which must inherit no rule.
    pub(crate) fn check_unused(&self, by: Reference) -> Result<(), Problem> {
        match self.rules().iter().find(|rule| references(rule).iter().any(|(_, it)| *it == by)) {
            Some(rule) => Err(Problem::new(
                Code::Conflict,
                format_args!("the rule `{}` names it; change the rules first", rule.name),
            )),
            None => Ok(()),
        }
    }
}

fn possible(action: &RuleAction, catalog: &Catalog) -> Checked {
    let takes = |path, platform: &Name, kind| {
        let why = format!("`{platform}` did not declare `{kind}` in its `actions`");
        require(catalog.platforms()[platform].takes(kind), path, why)
    };
    match action {
        RuleAction::Run { agent, platform, access, .. } => {
            let allowed = catalog.access(catalog.platforms()[platform].id, agent, &policy::the_owner());
            require(
                allowed != Access::None,
                "agent",
                format_args!("the role `owner` may not wake `{agent}` on `{platform}`"),
            )?;
            let why = format!("the role `owner` has only `{allowed}` for `{agent}` on `{platform}`");
            require(*access <= Some(allowed), "access", why)?;
        }
        RuleAction::Post { platform, .. } => takes("platform", platform, ActionType::Reply)?,
        RuleAction::Webhook { platform, .. } => takes("platform", platform, ActionType::Webhook)?,
        RuleAction::Archive {} => {}
    }
    let Some(ask) = approval_of(action).and_then(|it| it.ask.as_ref()) else { return Ok(()) };
    takes("approval.ask.platform", &ask.platform, ActionType::Reply)?;
    let reaches = policy::reaches(&catalog.platforms()[&ask.platform].spec, &ask.agent);
    require(reaches, "approval.ask.agent", format_args!("`{}` does not reach `{}`", ask.platform, ask.agent))
}
