//! One-time links to the console.

use std::time::Duration;

use agenthub_domain::credential::{TokenHash, new_token};
use agenthub_protocol::credential::TokenKind;
use agenthub_protocol::owner::ConsoleLink;
use agenthub_protocol::problem::Problem;
use agenthub_store::console::{Link, Principal};
use agenthub_store::{Store, unavailable};
use axum::extract::State;
use axum::http::HeaderMap;
use utoipa_axum::routes;

use crate::owner::{AnyOwner, show};
use crate::{Control, Reply, Routes, now};

pub const PATH: &str = "/console/link/";
const SIGN_IN_LASTS: Duration = Duration::from_mins(15);
const INVITE_LASTS: Duration = Duration::from_hours(7 * 24);

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(console_link))
}

/// Make a link that signs in to the console as the owner: once, within 15 minutes, in place of any earlier one
#[utoipa::path(
    post, path = "/v1/console/link", tag = "owner", security(("owner" = [])),
    responses((status = 200, description = "OK", body = ConsoleLink)),
)]
async fn console_link(
    State(control): State<Control>,
    AnyOwner(owner): AnyOwner,
    headers: HeaderMap,
) -> Reply {
    control.pace(owner.id(), &owner.state).await?;
    let principal =
        Principal::OwnerToken { instance: owner.id(), name: owner.name.clone(), token: owner.token_hash() };
    show(&issue(&control.store, &control.urls.root(&headers), &Link::SignIn(principal)).await?)
}

pub async fn issue(store: &Store, root: &str, link: &Link) -> Result<ConsoleLink, Problem> {
    let token = new_token(TokenKind::Console, rand::random());
    let ends_at = now() + if matches!(link, Link::SignIn(_)) { SIGN_IN_LASTS } else { INVITE_LASTS };
    store.add_link(&TokenHash::of(&token), link, now(), ends_at).await.map_err(unavailable)?;
    Ok(ConsoleLink { url: format!("{root}{PATH}{}", token.expose()), expires_at: ends_at.into() })
}
