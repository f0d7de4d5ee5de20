//! Following a one-time link. Opening it uses nothing up, since chat programs and mail scanners open links too.

use agenthub_control::links::issue;
use agenthub_control::now;
use agenthub_domain::credential::TokenHash;
use agenthub_domain::record::InstanceId;
use agenthub_protocol::credential::Token;
use agenthub_protocol::problem::Code;
use agenthub_store::console::{Identity, Issuer, Link, PersonId, Principal, Role};
use serde::Deserialize;
use serde_json::json;

use super::{SignedIn, oidc, session};
use crate::input::{Form, Id};
use crate::page::{Failure, Page, go_to, refusal, view};
use crate::visit::Visit;

pub(super) const NAME_CHARS: usize = 80;

fn spent() -> Failure {
    refusal(Code::NotFound, "This link has been used, or is too old. Ask for a new one.")
}

fn hash_of(token: &str) -> TokenHash {
    TokenHash::of(&Token::new(token))
}

/// What an owner token made ends with that token, or replacing a leaked one would leave a way in.
pub(super) async fn look_at(visit: &Visit, token: &str) -> Result<Option<Link>, Failure> {
    let link = visit.console.store.link(&hash_of(token), now()).await?;
    let (Some(Link::SignIn(maker)) | Some(Link::Join { by: maker, .. })) = &link else { return Ok(link) };
    let Principal::OwnerToken { name, token, .. } = maker else { return Ok(link) };
    let is_live = visit
        .console
        .control
        .directory()
        .identify(name.as_str(), |it| Ok(it.catalog.owner(token, now()).is_some()));
    Ok(if is_live.await?.1 { link } else { None })
}

async fn role_in(
    visit: &Visit,
    instance: InstanceId,
    person: Option<PersonId>,
) -> Result<Option<Role>, Failure> {
    let Some(person) = person else { return Ok(None) };
    Ok(visit.console.store.tenant(instance).role_of(person).await?)
}

pub(super) async fn show(visit: Visit, Id(token): Id<String>) -> Page {
    visit.pace_sign_in()?;
    let known = SignedIn::find(&visit).await?.and_then(|it| it.principal.person());
    let shown = match look_at(&visit, &token).await?.ok_or_else(spent)? {
        // It would take the place of a session that is as good here, and may be their only one.
        Link::SignIn(Principal::OwnerToken { instance, name, .. })
            if role_in(&visit, instance, known).await? == Some(Role::Owner) =>
        {
            return go_to(&format!("/console/i/{name}"));
        }
        Link::SignIn(Principal::OwnerToken { name, .. }) => json!({"to": "own", "name": name}),
        Link::SignIn(Principal::ProviderToken { .. }) => json!({"to": "provide"}),
        Link::SignIn(Principal::Person { person }) => {
            json!({"to": "sign_in", "name": visit.console.store.person(person).await?.ok_or_else(spent)?.name})
        }
        Link::SignUp => json!({"to": "sign_up"}),
        Link::Join { name, role, .. } => json!({"to": "join", "name": name, "role": role}),
    };
    view("link.html", json!({"link": shown, "oidc": oidc::name(&visit.console.config)}))
}

#[derive(Deserialize)]
pub(super) struct Newcomer {
    name: Option<String>,
}

pub(super) async fn follow(
    visit: Visit,
    Id(token): Id<String>,
    Form(Newcomer { name }): Form<Newcomer>,
) -> Page {
    visit.pace_sign_in()?;
    let store = &visit.console.store;
    let take = async || store.take_link(&hash_of(&token), now()).await?.ok_or_else(spent);
    let invite = match look_at(&visit, &token).await?.ok_or_else(spent)? {
        Link::SignIn(principal) => {
            take().await?;
            return session::begin(&visit, principal, "/console").await;
        }
        invite => invite,
    };
    let known = SignedIn::find(&visit).await?.and_then(|it| it.person).map(|it| it.id);
    if let Link::Join { instance, .. } = invite
        && role_in(&visit, instance, known).await?.is_some()
    {
        return Err(refusal(
            Code::Conflict,
            "You are a member already, so the invitation was not used. An owner can change your role.",
        ));
    }
    let person = match known {
        Some(person) => take().await.map(|_| person)?,
        None if visit.console.config.oidc_issuer.is_some() => {
            return Err(Failure::SignedOut(Some(visit.target)));
        }
        None => {
            let name = name.filter(|it| it.chars().count() <= NAME_CHARS);
            let name = name.ok_or_else(|| {
                refusal(Code::InvalidField, "Give a name of up to 80 characters.").at("name")
            })?;
            take().await?;
            let subject = hex::encode(rand::random::<[u8; 16]>());
            store.save_person(&Identity { issuer: Issuer::Link, subject, name, email: None }, false).await?
        }
    };
    let then = if let Link::Join { instance, name, role, .. } = invite {
        store.tenant(instance).admit(person, role).await?;
        format!("/console/i/{name}")
    } else {
        store.let_create(person).await?;
        "/console".to_owned()
    };
    if known.is_some() {
        go_to(&then)
    } else {
        session::begin(&visit, Principal::Person { person }, &then).await
    }
}

/// Not for those of an identity provider, who could otherwise outstay their account there.
pub(super) async fn for_another_device(me: SignedIn) -> Page {
    me.pace_sign_in()?;
    me.person.as_ref().filter(|it| it.issuer == Issuer::Link).ok_or_else(crate::page::not_found)?;
    view(
        "new-link.html",
        json!({"link": issue(&me.console.store, &me.root, &Link::SignIn(me.principal.clone())).await?}),
    )
}
