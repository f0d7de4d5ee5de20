use std::collections::BTreeSet;

use agenthub_protocol::Access;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{AgentSpec, Scope};
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;

use super::{Member, policy};
use crate::Routes;
use crate::input::{Cursor, Form, Id, Query, list};
use crate::page::{Page, check_new, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/agents", get(index).post(add))
        .route("/agents/{id}", get(show).post(save))
        .route("/agents/{id}/delete", post(delete))
}

async fn index(member: Member, Query(cursor): Query<Cursor>) -> Page {
    let page = member.api.agents(&cursor.by_name()).await?;
    let served = Vec::from_iter(
        page.items.iter().map(|it| &it.name).filter(|it| !member.state.catalog.daemons_for(it).is_empty()),
    );
    view("instance/agents.html", json!({"served": served, "page": page}))
}

#[derive(Deserialize)]
struct New {
    name: Name,
}

async fn add(member: Member, Form(New { name }): Form<New>) -> Page {
    check_new(member.state.catalog.agents().contains_key(&name))?;
    member.api.put_agent(&name, &AgentSpec::default()).await?;
    member.back_to(&["agents", name.as_str()], "saved")
}

async fn show(member: Member, Id(name): Id<Name>, Query(cursor): Query<Cursor>) -> Page {
    let agent = member.api.agent(&name).await?;
    view("instance/agent.html", json!({"policy": policy::of_agent(&agent.spec, &cursor), "agent": agent}))
}

#[derive(Deserialize)]
struct Changes {
    scope: Scope,
    max_access: Option<Access>,
    #[serde(default, deserialize_with = "list")]
    handoff_from: BTreeSet<Name>,
    #[serde(default)]
    handoff_approval: bool,
}

async fn save(member: Member, Id(name): Id<Name>, Form(changes): Form<Changes>) -> Page {
    let Changes { scope, max_access, handoff_from, handoff_approval } = changes;
    let spec = AgentSpec {
        scope,
        max_access,
        handoff_from,
        handoff_approval,
        ..member.api.agent(&name).await?.spec
    };
    member.api.put_agent(&name, &spec).await?;
    member.back_to(&["agents", name.as_str()], "saved")
}

async fn delete(member: Member, Id(name): Id<Name>) -> Page {
    member.api.delete_agent(&name).await?;
    member.back_to(&["agents"], "deleted")
}
