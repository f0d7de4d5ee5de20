//! Sessions are rows, so signing out, a removal and a rotated token hold on every replica at once.

use std::ops::Deref;
use std::time::Duration;

use agenthub_control::now;
use agenthub_domain::credential::{TokenHash, new_token};
use agenthub_protocol::credential::{Token, TokenKind};
use agenthub_store::console::{Issuer, Person, Principal, Session};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;

use crate::Console;
use crate::input::Form;
use crate::page::{Failure, Page, go_to};
use crate::visit::{FOR_GOOD, Visit};

const COOKIE: &str = "session";
const OF_THE_PROVIDER: Duration = Duration::from_hours(12);
/// After this, the identity provider is asked again.
const BY_OIDC: Duration = Duration::from_hours(7 * 24);
/// Since its last use. Whoever came by a link would need another to come back.
const BY_LINK: Duration = Duration::from_hours(30 * 24);

pub(crate) struct SignedIn {
    pub visit: Visit,
    pub principal: Principal,
    /// Absent for the holder of an owner token.
    pub person: Option<Person>,
    pub is_operator: bool,
}

impl Deref for SignedIn {
    type Target = Visit;

    fn deref(&self) -> &Visit {
        &self.visit
    }
}

fn token_of(visit: &Visit) -> Option<TokenHash> {
    visit.cookie(COOKIE).map(|it| TokenHash::of(&Token::new(&it)))
}

fn lasts(person: Option<&Person>) -> Duration {
    match person.map(|it| &it.issuer) {
        Some(Issuer::ProviderToken) => OF_THE_PROVIDER,
        Some(Issuer::OpenId(_)) => BY_OIDC,
        Some(Issuer::Link) | None => BY_LINK,
    }
}

async fn person_of(console: &Console, principal: &Principal) -> Result<Option<Person>, Failure> {
    let Some(id) = principal.person() else { return Ok(None) };
    Ok(console.store.person(id).await?)
}

impl SignedIn {
    pub(super) async fn find(visit: &Visit) -> Result<Option<Self>, Failure> {
        let (console, Some(token)) = (&visit.console, token_of(visit)) else { return Ok(None) };
        let Some(Session { principal, ends_at }) = console.store.session(&token, now()).await? else {
            return Ok(None);
        };
        let (person, provider_token) = (
            person_of(console, &principal).await?,
            console.provider.as_ref().and_then(|it| it.token.as_ref()),
        );
        let is_operator = match &principal {
            Principal::ProviderToken { token, .. }
                if provider_token.is_some_and(|it| TokenHash::of(it) == *token) =>
            {
                true
            }
            Principal::ProviderToken { .. } => return Ok(None),
            _ => {
                provider_token.is_some()
                    && console.config.is_operator(person.as_ref().and_then(|it| it.email.as_deref()))
            }
        };
        if lasts(person.as_ref()) == BY_LINK && ends_at + Duration::from_hours(24) < now() + BY_LINK {
            console.store.extend_session(&token, now() + BY_LINK).await?;
        }
        visit.frame.add(json!({"is_signed_in": true, "person": person, "is_operator": is_operator}));
        Ok(Some(Self { visit: visit.clone(), principal, person, is_operator }))
    }
}

impl FromRequestParts<Console> for SignedIn {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Failure> {
        let visit = Visit::from_request_parts(parts, console).await?;
        Self::find(&visit)
            .await?
            .ok_or_else(|| Failure::SignedOut(parts.method.is_safe().then_some(visit.target)))
    }
}

/// In place of the one that the browser has.
pub(super) async fn begin(visit: &Visit, principal: Principal, then: &str) -> Page {
    let (store, token) = (&visit.console.store, new_token(TokenKind::Console, rand::random()));
    let ends_at = now() + lasts(person_of(&visit.console, &principal).await?.as_ref());
    store.add_session(&TokenHash::of(&token), &Session { principal, ends_at }, now()).await?;
    if let Some(last) = token_of(visit) {
        store.end_session(&last).await?;
    }
    Ok((visit.set_cookie(COOKIE, token.expose(), FOR_GOOD), go_to(then)).into_response())
}

#[derive(Deserialize)]
pub(super) struct SignOut {
    #[serde(default)]
    everywhere: bool,
}

pub(super) async fn sign_out(me: SignedIn, Form(SignOut { everywhere }): Form<SignOut>) -> Page {
    match token_of(&me) {
        Some(token) if !everywhere => me.console.store.end_session(&token).await?,
        _ => me.console.store.end_sessions_of(&me.principal).await?,
    }
    Ok((me.set_cookie(COOKIE, "", Duration::ZERO), go_to("/console/sign-in")).into_response())
}
