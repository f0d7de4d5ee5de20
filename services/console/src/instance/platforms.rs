//! What all platforms share, and adding one of the owner's own.

use std::collections::BTreeSet;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::connector::ConnectorKind;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{NamePattern, PlatformSpec, Progress, Rotation, Visibility};
use agenthub_protocol::problem::Code;
use agenthub_store::console::Role;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;
use strum::VariantNames;
use url::Url;

use super::{Member, connectors, policy};
use crate::Routes;
use crate::input::{Cursor, Form, Id, Query, list};
use crate::page::{Page, check_new, refusal, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/platforms", get(index).post(add))
        .route("/new-platform", get(new))
        .route("/platforms/{id}", get(show).post(save))
        .route("/platforms/{id}/rotate", post(rotate))
        .route("/platforms/{id}/delete", post(delete))
}

async fn index(member: Member, Query(cursor): Query<Cursor>) -> Page {
    view("instance/platforms.html", json!({"page": member.api.platforms(&cursor.by_name()).await?}))
}

#[derive(Deserialize)]
struct Kind {
    kind: Option<ConnectorKind>,
}

async fn new(member: Member, Query(Kind { kind }): Query<Kind>) -> Page {
    member.require(Role::Admin)?;
    let Some(kind) = kind else {
        return view("instance/new-platform.html", json!({"agents": member.agents()}));
    };
    let agent = member.agents().first().map_or("claude", |it| it.as_str());
    let hook_url = format!("{}/v1/hooks/{kind}", member.console.urls.instance(&member.name, &member.headers));
    let manifest = |hook_url| {
        (kind == ConnectorKind::Slack)
            .then(|| format!("{:#}", agenthub_connectors::slack_manifest(agent, hook_url)))
    };
    view(
        "instance/new-connector.html",
        json!({
            "kind": kind, "agent": agent, "default_url": kind.default_url(), "hook_url": hook_url,
            "shares_a_secret": kind.shares_a_webhook_secret(), "is_forge": kind.is_forge(),
            "manifests": [manifest(Some(&hook_url)), manifest(None)],
        }),
    )
}

#[derive(Deserialize)]
struct New {
    name: Name,
    /// Without one, it only sends triggers.
    callback: Option<Url>,
    visibility: Visibility,
    #[serde(default, deserialize_with = "list")]
    agents: BTreeSet<NamePattern>,
    #[serde(default)]
    pull: bool,
}

async fn add(member: Member, Form(New { name, callback, visibility, agents, pull }): Form<New>) -> Page {
    check_new(member.state.catalog.platforms().contains_key(&name))?;
    let mut spec = PlatformSpec { pull, ..PlatformSpec::new(callback, visibility, agents) };
    if spec.agents.is_empty() && spec.callback.is_none() && !pull {
        spec.actions.clear();
    }
    view(
        "instance/platform-secret.html",
        json!({"platform": member.api.put_platform(&name, &spec).await?, "is_new": true}),
    )
}

async fn show(member: Member, Id(name): Id<Name>, Query(cursor): Query<Cursor>) -> Page {
    let platform = member.api.platform(&name).await?;
    let kind = platform.spec.connector.as_ref().map(|it| it.kind);
    view(
        "instance/platform.html",
        json!({
            "policy": policy::of_platform(&platform.spec, &member.state.catalog, &cursor), "platform": platform,
            "shares_a_secret": kind.is_some_and(ConnectorKind::shares_a_webhook_secret),
            "action_types": Vec::from_iter(ActionType::VARIANTS.iter().filter(|it| **it != "custom")),
        }),
    )
}

#[derive(Deserialize)]
struct Changes {
    visibility: Visibility,
    #[serde(default, deserialize_with = "list")]
    agents: BTreeSet<NamePattern>,
    progress: Progress,
    callback: Option<Url>,
    #[serde(default)]
    pull: bool,
    #[serde(default)]
    actions: Vec<ActionType>,
    #[serde(default, deserialize_with = "list")]
    channels: BTreeSet<String>,
    #[serde(default, deserialize_with = "list")]
    users: BTreeSet<String>,
}

async fn save(member: Member, Id(name): Id<Name>, Form(changes): Form<Changes>) -> Page {
    let Changes { visibility, agents, progress, callback, pull, actions, channels, users } = changes;
    let mut spec = PlatformSpec { agents, progress, ..member.api.platform(&name).await?.spec };
    // Saving the form as it stands is no choice, and must not open a public repository.
    if visibility != spec.visibility {
        spec.choose_visibility(visibility);
    }
    match &mut spec.connector {
        Some(it) if it.accounts.keys().any(|agent| !NamePattern::any_matches(&spec.agents, agent)) => {
            return Err(refusal(
                Code::InvalidField,
                "An agent that has an account must stay in this list. Remove its account first.",
            )
            .at("agents"));
        }
        Some(it) => {
            let has_new_channels = !channels.is_subset(&it.channels);
            (it.channels, it.users) = (channels, users);
            if has_new_channels {
                return connectors::set_up(&member, &name, spec, false).await;
            }
        }
        None => (spec.callback, spec.pull, spec.actions) = (callback, pull, actions.into_iter().collect()),
    }
    member.api.put_platform(&name, &spec).await?;
    member.back_to(&["platforms", name.as_str()], "saved")
}

async fn rotate(member: Member, Id(name): Id<Name>, Form(rotation): Form<Rotation>) -> Page {
    view(
        "instance/platform-secret.html",
        json!({"platform": member.api.rotate_platform(&name, &rotation).await?}),
    )
}

async fn delete(member: Member, Id(name): Id<Name>) -> Page {
    member.api.delete_platform(&name).await?;
    member.back_to(&["platforms"], "deleted")
}
