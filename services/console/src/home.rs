//! A person's instances, and making another.

use agenthub_control::{Paging, now};
use agenthub_domain::credential::{TokenHash, new_token};
use agenthub_protocol::credential::TokenKind;
use agenthub_protocol::problem::Code;
use agenthub_protocol::tenancy::InstanceName;
use agenthub_store::console::{Founder, Principal};
use agenthub_store::provider::NewAccount;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;

use crate::Routes;
use crate::access::SignedIn;
use crate::input::{Cursor, Form, Id, Query, ROWS};
use crate::page::{Page, check_new, go_to, not_found, refusal, view};

pub(crate) fn routes() -> Routes {
    Routes::new().route("/console", get(list).post(create)).route("/console/leave/{id}", post(leave))
}

async fn list(me: SignedIn, Query(Cursor { cursor }): Query<Cursor>) -> Page {
    let person = match &me.principal {
        Principal::OwnerToken { name, .. } => return go_to(&format!("/console/i/{name}")),
        Principal::Person { person } | Principal::ProviderToken { person, .. } => *person,
    };
    let (console, paging) = (&me.console, Paging { limit: ROWS as usize });
    let theirs = console
        .store
        .memberships(person, cursor.as_ref().map_or("", |it| it.as_str()), paging.to_fetch())
        .await?;
    if let ([only], None) = (&theirs[..], &console.provider) {
        return go_to(&format!("/console/i/{}", only.name));
    }
    let example = "name".parse().map(|name| console.urls.instance(&name, &me.headers)).unwrap_or_default();
    view("home.html", json!({"page": paging.page(theirs, |it| it.name.to_string()), "example": example}))
}

#[derive(Deserialize)]
struct New {
    name: String,
}

async fn create(me: SignedIn, Form(New { name }): Form<New>) -> Page {
    let (console, person) = (&me.console, me.person.as_ref().filter(|it| it.may_create));
    let (provider, person) = console.provider.as_ref().zip(person).ok_or_else(|| {
        refusal(Code::Forbidden, "Creating an instance takes an invitation from the provider.")
    })?;
    let name: InstanceName = agenthub_protocol::name::fold(&name).parse().map_err(|_| {
        refusal(
            Code::InvalidField,
            "A name is 1 to 63 letters from a to z, digits, and hyphens between them.",
        )
        .at("name")
    })?;
    let found = console.store.account(&name).await?;
    // A second click is no mistake.
    if let Some(found) = found.as_ref().filter(|it| it.erase_at.is_none())
        && console.store.tenant(found.id).role_of(person.id).await?.is_some()
    {
        return go_to(&format!("/console/i/{name}"));
    }
    check_new(found.is_some() || (console.config.reserves(&name) && !me.is_operator))?;
    let most_instances = (!me.is_operator).then_some(console.config.instances_per_account);
    let new = NewAccount {
        name: &name,
        plan: None,
        default_plan: &provider.default_plan,
        // Nobody learns it. An owner who wants a token makes one.
        owner: TokenHash::of(&new_token(TokenKind::Owner, rand::random())),
        founder: Some(Founder { person: person.id, most_instances }),
    };
    let (_, is_new) = console.store.open_account(new, now()).await?;
    check_new(!is_new)?;
    go_to(&format!("/console/i/{name}/start"))
}

async fn leave(me: SignedIn, Id(name): Id<InstanceName>) -> Page {
    let (store, person) = (&me.console.store, me.principal.person().ok_or_else(not_found)?);
    let tenant = store.tenant(store.account(&name).await?.ok_or_else(not_found)?.id);
    tenant.role_of(person).await?.ok_or_else(not_found)?;
    tenant.change_role(person, None, true).await?;
    go_to("/console")
}
