//! Adding a connector, and changing and trying its credentials.

use std::collections::BTreeSet;

use agenthub_protocol::connector::{Account, CheckRequest, ConnectorKind};
use agenthub_protocol::credential::Token;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{NamePattern, PlatformSpec, Visibility};
use agenthub_protocol::problem::{Code, Problem};
use agenthub_sdk::ConnectorSetUp;
use axum::routing::post;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::Member;
use crate::Routes;
use crate::input::{Form, Id, list};
use crate::page::{Page, check_new, not_found, refusal, view};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/connectors", post(add))
        .route("/platforms/{id}/account", post(save_account))
        .route("/platforms/{id}/account/delete", post(remove_account))
        .route("/platforms/{id}/webhook-secret", post(new_webhook_secret))
        .route("/platforms/{id}/check", post(check))
}

#[derive(Deserialize)]
struct Credentials {
    agent: Option<Name>,
    #[serde(rename = "account_id")]
    id: Option<String>,
    token: Option<String>,
    webhook_secret: Option<String>,
    socket_token: Option<String>,
}

impl Credentials {
    fn give_to(self, spec: &mut PlatformSpec) {
        let Some((agent, connector)) = self.agent.zip(spec.connector.as_mut()) else { return };
        let secret = |text: Option<String>| text.as_deref().map(Token::new);
        let account = Account {
            id: self.id.or_else(|| connector.accounts.get(&agent)?.id.clone()),
            token: secret(self.token),
            webhook_secret: secret(self.webhook_secret),
            socket_token: secret(self.socket_token),
        };
        connector.accounts.insert(agent.clone(), account);
        spec.agents.insert(NamePattern::One(agent));
    }
}

#[derive(Deserialize)]
struct New {
    kind: ConnectorKind,
    name: Name,
    api_url: Option<Url>,
    visibility: Option<Visibility>,
    #[serde(default, deserialize_with = "list")]
    channels: BTreeSet<String>,
    #[serde(default)]
    webhook: bool,
    #[serde(flatten)]
    credentials: Credentials,
}

async fn add(member: Member, Form(new): Form<New>) -> Page {
    check_new(member.state.catalog.platforms().contains_key(&new.name))?;
    let mut spec = PlatformSpec::of_connector(new.kind, new.visibility).ok_or_else(|| {
        refusal(Code::InvalidField, "Say whether strangers can comment there.").at("visibility")
    })?;
    if let Some(it) = &mut spec.connector {
        (it.api_url, it.channels) = (new.api_url, new.channels);
        it.webhook_secret = (new.webhook && new.kind.shares_a_webhook_secret()).then(random_secret);
    }
    new.credentials.give_to(&mut spec);
    set_up(&member, &new.name, spec, true).await
}

async fn save_account(member: Member, Id(name): Id<Name>, Form(credentials): Form<Credentials>) -> Page {
    let mut spec = member.api.platform(&name).await?.spec;
    credentials.give_to(&mut spec);
    set_up(&member, &name, spec, false).await
}

#[derive(Deserialize)]
struct Whose {
    agent: Name,
}

async fn remove_account(member: Member, Id(name): Id<Name>, Form(Whose { agent }): Form<Whose>) -> Page {
    let mut spec = member.api.platform(&name).await?.spec;
    spec.connector.as_mut().and_then(|it| it.accounts.remove(&agent)).ok_or_else(not_found)?;
    spec.agents.remove(&NamePattern::One(agent));
    member.api.put_platform(&name, &spec).await?;
    member.back_to(&["platforms", name.as_str()], "deleted")
}

async fn new_webhook_secret(member: Member, Id(name): Id<Name>) -> Page {
    let mut spec = member.api.platform(&name).await?.spec;
    let connector = spec.connector.as_mut().filter(|it| it.kind.shares_a_webhook_secret());
    connector.ok_or_else(not_found)?.webhook_secret = Some(random_secret());
    set_up(&member, &name, spec, false).await
}

fn random_secret() -> Token {
    Token::new(&hex::encode(rand::random::<[u8; 32]>()))
}

pub(super) async fn set_up(member: &Member, name: &Name, spec: PlatformSpec, is_new: bool) -> Page {
    let secret = spec.connector.as_ref().and_then(|it| it.webhook_secret.clone());
    let ConnectorSetUp { checkup, is_saved, webhook_secret, became_public } =
        member.api.set_up_connector(name, spec, is_new).await?;
    if !is_saved {
        return Err(Problem::new(Code::InvalidField, checkup.faults.join("; ")).into());
    }
    // It is saved although the platform could not be told, so the owner has to.
    let webhook_secret = if checkup.faults.is_empty() { webhook_secret } else { secret };
    view(
        "instance/checkup.html",
        json!({
            "platform": member.api.platform(name).await?, "checkup": checkup, "webhook_secret": webhook_secret,
            "became_public": became_public, "is_saved": true,
        }),
    )
}

async fn check(member: Member, Id(name): Id<Name>) -> Page {
    let checkup = member.api.check_platform(&name, &CheckRequest::default()).await?;
    view("instance/checkup.html", json!({"platform": member.api.platform(&name).await?, "checkup": checkup}))
}
