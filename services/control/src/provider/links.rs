//! `/provider/v1/console`

use agenthub_domain::credential::TokenHash;
use agenthub_protocol::owner::ConsoleLink;
use agenthub_store::console::{Identity, Issuer, Link, Principal};
use utoipa_axum::routes;

use super::Routes;
use super::caller::{Api, Provider, refused};
use crate::Reply;
use crate::links::issue;
use crate::owner::show;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(provider_console_link)).routes(routes!(invite))
}

/// Make a link that signs in to the console as the provider: once, within 15 minutes, in place of any earlier one
#[utoipa::path(
    post, path = "/provider/v1/console/link", tag = "provider", security(("provider" = [])),
    responses((status = 200, description = "OK", body = ConsoleLink)),
)]
async fn provider_console_link(Provider(api): Provider) -> Reply {
    let identity = Identity {
        issuer: Issuer::ProviderToken,
        subject: String::new(),
        name: "Provider".to_owned(),
        email: None,
    };
    let person = api.store.save_person(&identity, true).await.map_err(refused)?;
    answer(&api, Link::SignIn(Principal::ProviderToken { person, token: TokenHash::of(&api.token) })).await
}

/// Make a link with which one person can sign up and create instances, within 7 days
#[utoipa::path(
    post, path = "/provider/v1/console/invite", tag = "provider", security(("provider" = [])),
    responses((status = 200, description = "OK", body = ConsoleLink)),
)]
async fn invite(Provider(api): Provider) -> Reply {
    answer(&api, Link::SignUp).await
}

async fn answer(api: &Api, link: Link) -> Reply {
    show(&issue(&api.store, &api.urls.root(&Default::default()), &link).await?)
}
