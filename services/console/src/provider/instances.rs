use agenthub_control::links::issue;
use agenthub_control::{Paging, now};
use agenthub_protocol::name::{Key, Name, fold};
use agenthub_protocol::owner::{NameQuery, Order};
use agenthub_protocol::provider::{AuditQuery, InstanceQuery};
use agenthub_protocol::tenancy::{InstanceName, InstanceState};
use agenthub_store::console::{Issuer, Link, PersonId, Principal};
use agenthub_store::provider::AccountChange;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;
use strum::VariantNames;

use super::Operator;
use crate::Routes;
use crate::input::{Cursor, Form, Id, Query, ROWS};
use crate::page::{Page, go_to, not_found, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/", get(index))
        .route("/invites", post(invite))
        .route("/invites/{id}/delete", post(revoke))
        .route("/instances/{id}", get(show).post(change))
        .route("/instances/{id}/link", post(sign_in_link))
}

#[derive(Deserialize)]
struct Filter {
    state: Option<InstanceState>,
    /// How their names begin.
    find: Option<String>,
    cursor: Option<Key>,
}

async fn index(Operator { me, api }: Operator, Query(Filter { state, find, cursor }): Query<Filter>) -> Page {
    let find = fold(&find.unwrap_or_default());
    // A list begins after its cursor, so this one stands just before the name.
    let before = find
        .bytes()
        .last()
        .map(|last| format!("{}{}~", find.get(..find.len() - 1).unwrap_or_default(), char::from(last - 1)));
    let cursor = cursor.or_else(|| before?.parse().ok());
    let mut page = api.instances(&InstanceQuery { state, cursor, limit: Some(ROWS) }).await?;
    if page.items.extract_if(.., |it| !it.name.as_str().starts_with(&find)).count() > 0 {
        page.next = None;
    }
    let invites = me.console.store.sign_ups().invites(now()).await?;
    view(
        "provider/instances.html",
        json!({"page": page, "states": InstanceState::VARIANTS, "invites": invites}),
    )
}

async fn revoke(Operator { me, .. }: Operator, Id(id): Id<String>) -> Page {
    me.console.store.sign_ups().revoke_invite(&id).await?;
    go_to("/console/provider?done=deleted")
}

async fn invite(Operator { api, .. }: Operator) -> Page {
    view("new-link.html", json!({"link": api.invite().await?}))
}

async fn show(
    Operator { me, api }: Operator,
    Id(name): Id<InstanceName>,
    Query(cursor): Query<Cursor>,
) -> Page {
    let (shown, store, paging) =
        (api.instance(&name).await?, &me.console.store, Paging { limit: ROWS as usize });
    let tenant = store.tenant(store.account(&name).await?.ok_or_else(not_found)?.id);
    let members = tenant.members(cursor.parsed().map(PersonId), paging.to_fetch()).await?;
    let audit = AuditQuery { instance: Some(name), order: Some(Order::Desc), cursor: None, limit: Some(10) };
    let mut plans = api.plans(&NameQuery::default()).await?.items;
    if plans.iter().all(|it| it.name != shown.plan) {
        plans.extend(api.plan(&shown.plan).await.ok());
    }
    view(
        "provider/instance.html",
        json!({
            "limits": plans.iter().find(|it| it.name == shown.plan), "shown": shown, "audit": api.audit(&audit).await?,
            "members": paging.page(members, |it| it.person.id.0.to_string()),
            "plans": plans,
        }),
    )
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    Suspend,
    Resume,
    Delete,
}

#[derive(Deserialize)]
struct Change {
    verb: Option<Verb>,
    plan: Option<Name>,
}

async fn change(
    Operator { api, .. }: Operator,
    Id(name): Id<InstanceName>,
    Form(Change { verb, plan }): Form<Change>,
) -> Page {
    match verb {
        Some(Verb::Suspend) => api.suspend(&name).await?,
        Some(Verb::Resume) => api.resume(&name).await?,
        Some(Verb::Delete) => api.delete_instance(&name).await?,
        None => api.change_plan(&name, plan.ok_or_else(not_found)?).await?,
    };
    go_to(&format!("/console/provider/instances/{name}?done=saved"))
}

#[derive(Deserialize)]
struct LockedOut {
    person: i64,
}

/// For somebody who has no identity provider to go back to. It opens all of their instances, so each one's
/// audit trail says so.
async fn sign_in_link(Operator { me, .. }: Operator, Form(LockedOut { person }): Form<LockedOut>) -> Page {
    let (store, person) = (&me.console.store, PersonId(person));
    store.person(person).await?.filter(|it| it.issuer == Issuer::Link).ok_or_else(not_found)?;
    let theirs = store.memberships(person, "", i32::MAX as usize).await?;
    theirs.first().ok_or_else(not_found)?;
    for membership in theirs {
        store.change_account(&membership.name, AccountChange::SignInLinkMade, now()).await?;
    }
    view(
        "new-link.html",
        json!({"link": issue(store, &me.root, &Link::SignIn(Principal::Person { person })).await?}),
    )
}
