//! Who may wake an agent, as a table. Its cells come from the hub's own rule, so they cannot disagree with it.

use std::collections::{BTreeMap, BTreeSet};

use agenthub_domain::catalog::Catalog;
use agenthub_domain::policy;
use agenthub_protocol::Access;
use agenthub_protocol::event::Author;
use agenthub_protocol::name::{Key, Name, fold};
use agenthub_protocol::owner::{AgentSpec, Approvers, PlatformSpec};
use axum::routing::post;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Member;
use crate::Routes;
use crate::input::{Cursor, Form, Id};
use crate::page::Page;

/// Agents that narrow the platform's policy get a column each, up to this many.
const COLUMNS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Role,
    User,
    /// Everybody who is not listed.
    #[serde(skip_deserializing)]
    Others,
}

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/platforms/{id}/policy", post(change_platform))
        .route("/agents/{id}/policy", post(change_agent))
}

pub(super) fn of_platform(spec: &PlatformSpec, catalog: &Catalog, cursor: &Cursor) -> Value {
    let narrows = |it: &AgentSpec| it.max_access.is_some() || !it.roles.is_empty() || !it.users.is_empty();
    let agents = catalog.agents().values().filter(|it| policy::reaches(spec, &it.name) && narrows(&it.spec));
    let (agents, usual) = (Vec::from_iter(agents.take(COLUMNS)), ["owner", "admin", "member"]);
    let roles = BTreeSet::from_iter(spec.roles.keys().chain(&spec.approvers.roles).map(String::as_str));
    let users = BTreeSet::from_iter(
        spec.users.keys().map(String::as_str).chain(spec.approvers.users.iter().map(Key::as_str)),
    );
    let roles = usual
        .into_iter()
        .chain(roles.into_iter().filter(|it| !usual.contains(it)))
        .map(|it| (Kind::Role, it));
    let row = |(kind, who): (Kind, &str)| {
        let id = if kind == Kind::User { who } else { "\u{1}nobody" }.parse().ok()?;
        let author =
            Author { id, name: None, role: (kind == Kind::Role).then(|| who.to_owned()), bot: false };
        let is_listed = if kind == Kind::User { &spec.users } else { &spec.roles }.contains_key(who);
        // An approver with no entry of their own has whatever their role gives.
        let access = |agent: &AgentSpec| {
            (is_listed || kind != Kind::User).then(|| policy::access(spec, agent, &author))
        };
        let approves = policy::may_approve(spec, &author);
        Some(json!({
            "kind": kind, "who": who, "can_reset": is_listed || approves != approves_by_default(kind, who),
            "access": access(&AgentSpec::default()),
            "by_agent": Vec::from_iter(agents.iter().map(|it| access(&it.spec))), "approves": approves,
        }))
    };
    let all = roles.chain(users.into_iter().map(|it| (Kind::User, it))).chain([(Kind::Others, "")]);
    json!({"agents": Vec::from_iter(agents.iter().map(|it| &it.name)), "page": cursor.page_of(all.filter_map(row))})
}

pub(super) fn of_agent(spec: &AgentSpec, cursor: &Cursor) -> Value {
    let rules = [(Kind::Role, &spec.roles), (Kind::User, &spec.users)].into_iter();
    let rows = rules.flat_map(|(kind, rules)| {
        rules.iter().map(move |(who, access)| json!({"kind": kind, "who": who, "access": access}))
    });
    json!({"page": cursor.page_of(rows)})
}

#[derive(Deserialize)]
struct Rule {
    kind: Kind,
    who: Key,
    /// Without these, each stays as it is.
    access: Option<Access>,
    approves: Option<bool>,
    /// Back to the defaults.
    #[serde(default)]
    reset: bool,
}

fn approves_by_default(kind: Kind, who: &str) -> bool {
    kind == Kind::Role && Approvers::default().roles.contains(&fold(who))
}

impl Rule {
    fn apply(&self, roles: &mut BTreeMap<String, Access>, users: &mut BTreeMap<String, Access>) {
        let (rules, who) = if self.kind == Kind::Role {
            (roles, fold(self.who.as_str()))
        } else {
            (users, self.who.to_string())
        };
        match self.access {
            Some(access) => rules.insert(who, access),
            None if self.reset => rules.remove(&who),
            None => None,
        };
    }
}

async fn change_platform(member: Member, Id(name): Id<Name>, Form(rule): Form<Rule>) -> Page {
    let mut spec = member.api.platform(&name).await?.spec;
    rule.apply(&mut spec.roles, &mut spec.users);
    let (approvers, role) = (&mut spec.approvers, fold(rule.who.as_str()));
    let by_default = rule.reset.then(|| approves_by_default(rule.kind, rule.who.as_str()));
    match (rule.kind, rule.approves.or(by_default)) {
        (_, None) => false,
        (Kind::Role, Some(true)) => approvers.roles.insert(role),
        (Kind::Role, Some(false)) => approvers.roles.remove(&role),
        (_, Some(true)) => approvers.users.insert(rule.who),
        (_, Some(false)) => approvers.users.remove(&rule.who),
    };
    member.api.put_platform(&name, &spec).await?;
    member.back_to(&["platforms", name.as_str()], "saved")
}

async fn change_agent(member: Member, Id(name): Id<Name>, Form(rule): Form<Rule>) -> Page {
    let mut spec = member.api.agent(&name).await?.spec;
    rule.apply(&mut spec.roles, &mut spec.users);
    member.api.put_agent(&name, &spec).await?;
    member.back_to(&["agents", name.as_str()], "saved")
}
