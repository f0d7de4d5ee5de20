//! OpenID Connect: the code flow with PKCE.
//!
//! What the second half must know of the first is in a cookie, so any replica can finish a sign-in, and only
//! the browser that began it.

use std::sync::LazyLock;
use std::time::Duration;

use agenthub_control::links;
use agenthub_protocol::problem::Code;
use agenthub_store::console::{Identity, Issuer, Link, Principal};
use axum::response::IntoResponse;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata, CoreUserInfoClaims};
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse,
};
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::links::{NAME_CHARS, look_at};
use super::{Next, session};
use crate::config::{Config, SignUp};
use crate::input::Query;
use crate::page::{Failure, Page, go_to, not_found, refusal};
use crate::visit::{Visit, within_console};

const COOKIE: &str = "sign-in";
const FINISHED_WITHIN: Duration = Duration::from_mins(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 1 << 20;

/// The provider chose the address, so it needs no guard.
static HTTP: LazyLock<Option<reqwest::Client>> =
    LazyLock::new(|| agenthub_outbound::client().timeout(ANSWER_TIMEOUT).build().ok());

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type Fault = Box<dyn std::error::Error + Send + Sync>;

#[derive(Deserialize)]
struct Begun {
    state: String,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    next: String,
}

#[derive(Deserialize)]
pub(super) struct Callback {
    state: Option<String>,
    code: Option<AuthorizationCode>,
}

/// What the button calls the identity provider, if there is one.
pub(super) fn name(config: &Config) -> Option<String> {
    let issuer: Url = config.oidc_issuer.as_ref()?.parse().ok()?;
    config.oidc_name.clone().or_else(|| issuer.host_str().map(str::to_owned))
}

pub(super) async fn begin(visit: Visit, Query(Next { next }): Query<Next>) -> Page {
    let client = client(&visit).await?;
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let (url, state, nonce) = client
        .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
        .add_scopes(["email", "profile"].map(|scope| Scope::new(scope.to_owned())))
        .set_pkce_challenge(challenge)
        .url();
    let begun = form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("state", state.secret()), ("nonce", nonce.secret()), ("verifier", verifier.secret())])
        .append_pair("next", within_console(next.as_deref()))
        .finish();
    Ok((visit.set_cookie(COOKIE, &begun, FINISHED_WITHIN), go_to(url.as_str())).into_response())
}

pub(super) async fn come_back(visit: Visit, Query(Callback { state, code }): Query<Callback>) -> Page {
    let begun = visit.cookie(COOKIE).and_then(|it| serde_html_form::from_str::<Begun>(&it).ok());
    let begun = begun.filter(|it| Some(&it.state) == state.as_ref());
    let begun = begun.ok_or_else(|| {
        refusal(Code::Forbidden, "This sign-in began in another window, or too long ago. Start again.")
    })?;
    let code = code.ok_or_else(|| refusal(Code::Forbidden, "The identity provider did not let you in."))?;
    let next = within_console(Some(&begun.next)).to_owned();
    let identity = identify(&client(&visit).await?, code, begun).await.map_err(failed)?;

    let (config, store) = (&visit.console.config, &visit.console.store);
    let is_welcome = config.welcomes(identity.email.as_deref());
    if !is_welcome && !store.knows(&identity).await? {
        let invite = match next.strip_prefix(links::PATH) {
            Some(token) => look_at(&visit, token).await?,
            None => None,
        };
        match (invite, config.sign_up) {
            // Only the provider can let somebody in from outside its domains.
            (Some(Link::SignUp), _) | (Some(Link::Join { .. }), SignUp::Invite) => {}
            (_, SignUp::Domain) => {
                return Err(refusal(
                    Code::Forbidden,
                    "Signing up here takes a verified email address at one of the provider's domains.",
                ));
            }
            _ => {
                return Err(refusal(
                    Code::Forbidden,
                    "Signing up here takes an invitation. Open its link, and sign in from there.",
                ));
            }
        }
    }
    let person = store.save_person(&identity, is_welcome).await?;
    Ok((
        visit.set_cookie(COOKIE, "", Duration::ZERO),
        session::begin(&visit, Principal::Person { person }, &next).await,
    )
        .into_response())
}

/// Reads the provider's keys each time, so that they can change. The limit on sign-ins bounds that.
async fn client(visit: &Visit) -> Result<Client, Failure> {
    let config = &visit.console.config;
    let (issuer, id) = config.oidc_issuer.clone().zip(config.oidc_client_id.clone()).ok_or_else(not_found)?;
    visit.pace_sign_in()?;
    let discover = async {
        let metadata = CoreProviderMetadata::discover_async(IssuerUrl::new(issuer)?, &call).await?;
        let secret = config.oidc_client_secret.as_ref().map(|it| ClientSecret::new(it.expose().to_owned()));
        let back = RedirectUrl::new(format!("{}/console/sign-in/callback", visit.root))?;
        Ok(CoreClient::from_provider_metadata(metadata, ClientId::new(id), secret).set_redirect_uri(back))
    };
    discover.await.map_err(failed)
}

async fn identify(client: &Client, code: AuthorizationCode, begun: Begun) -> Result<Identity, Fault> {
    let tokens = client.exchange_code(code)?.set_pkce_verifier(begun.verifier).request_async(&call).await?;
    let claims =
        tokens.id_token().ok_or("it sent no ID token")?.claims(&client.id_token_verifier(), &begun.nonce)?;
    // Some put nothing but the subject in the token.
    let more: Option<CoreUserInfoClaims> =
        match client.user_info(tokens.access_token().clone(), Some(claims.subject().clone())) {
            Ok(request) if claims.email_verified().is_none() => request.request_async(&call).await.ok(),
            _ => None,
        };
    let (email, is_verified, name, login) = match &more {
        Some(it) => (it.email(), it.email_verified(), it.name(), it.preferred_username()),
        None => (claims.email(), claims.email_verified(), claims.name(), claims.preferred_username()),
    };
    let names = [
        name.and_then(|it| it.get(None)).map(|it| it.as_str()),
        login.map(|it| it.as_str()),
        email.map(|it| it.as_str()),
    ];
    let name = names.into_iter().flatten().find(|it| !it.trim().is_empty()).unwrap_or(claims.subject());
    Ok(Identity {
        issuer: Issuer::OpenId(claims.issuer().to_string()),
        subject: claims.subject().to_string(),
        name: name.chars().filter(|c| !c.is_control()).take(NAME_CHARS).collect(),
        email: email.filter(|_| is_verified == Some(true)).map(|it| it.to_string()),
    })
}

async fn call(request: HttpRequest) -> std::io::Result<HttpResponse> {
    let exchange = async {
        let mut answer = HTTP.as_ref().ok_or("no HTTP client")?.execute(request.try_into()?).await?;
        let body = agenthub_outbound::read_up_to(ANSWER_BYTES, &mut answer)
            .await?
            .ok_or("the answer is too long")?;
        Ok::<_, Fault>(axum::http::Response::from(answer).map(|_| body))
    };
    exchange.await.map_err(std::io::Error::other)
}

fn failed(fault: Fault) -> Failure {
    let causes = std::iter::successors(Some(&*fault as &dyn std::error::Error), |it| it.source());
    tracing::warn!(
        error = Vec::from_iter(causes.map(ToString::to_string)).join(": "),
        "a sign-in failed at the identity provider"
    );
    refusal(
        Code::Unavailable,
        "Signing in at the identity provider failed. Try again; the hub's log has the cause.",
    )
}
