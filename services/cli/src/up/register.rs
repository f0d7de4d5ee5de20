//! Introduces the page and the daemon to the hub, through the owner API.
//!
//! It is done at every start, and mends whatever the owner has rotated or removed since the last.

use std::path::Path;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::credential::Token;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{DaemonSpec, DeliveryQuery, NamePattern, PlatformSpec, Rotation, Visibility};
use agenthub_protocol::problem::Code;
use agenthub_protocol::signature::Secret;
use agenthub_sdk::{DaemonSocket, Error, Hub, Owner};
use anyhow::{Context, Result, bail};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::agents::Agents;
use crate::files;
use crate::serve::{self, Server};

const PLATFORM: &str = "page";
const DAEMON: &str = "local";
const AT_ONCE: Rotation = Rotation { overlap_secs: 0 };

pub fn platform_spec(callback: Url, agents: &Agents) -> PlatformSpec {
    let agents = agents.configs.keys().cloned().map(NamePattern::One);
    PlatformSpec {
        actions: [ActionType::Reply, ActionType::Status, ActionType::Activity].into(),
        ..PlatformSpec::new(Some(callback), Visibility::Private, agents)
    }
}

/// Changes the callback URL on a hub that may dial nothing. A hub sends its pending callbacks as it
/// starts, and would hand them to whatever has taken the page's old port.
pub async fn move_callback(mut config: serve::Config, platform: &PlatformSpec) -> Result<()> {
    config.courier.allow = Some(Vec::new());
    let stop = CancellationToken::new();
    let hub = serve::start(config, stop.clone()).await?;
    owner_of(&hub).await?.put_platform(&PLATFORM.parse()?, platform).await?;
    stop.cancel();
    hub.wait().await
}

/// Returns the page's secret. Each start gets a new one, so that it need not be saved.
pub async fn page(owner: &Owner, spec: &PlatformSpec) -> Result<Secret> {
    let name = PLATFORM.parse()?;
    let mut secret = owner.put_platform(&name, spec).await?.secret;
    if secret.is_none() {
        secret = owner.rotate_platform(&name, &AT_ONCE).await?.secret;
    }
    resend_all(owner, &name).await?;
    secret.context("the hub did not show the page's new secret")
}

/// Returns the daemon's token. It is saved, since a daemon files its unsent results under its token.
pub async fn daemon(owner: &Owner, agents: &Agents, token_file: &Path) -> Result<Token> {
    let name = DAEMON.parse()?;
    let spec = DaemonSpec { agents: agents.configs.keys().cloned().collect() };
    let mut token = owner.put_daemon(&name, &spec).await?.token;
    if token.is_none() {
        if let Some(saved) = files::read_if_present(token_file)?.as_deref().map(Token::new)
            && DaemonSocket::connect(owner.hub(), &saved).await.is_ok()
        {
            return Ok(saved);
        }
        token = owner.rotate_daemon(&name, &AT_ONCE).await?.token;
    }
    let token = token.context("the hub did not show the daemon's new token")?;
    files::write_private(token_file, token.expose())?;
    Ok(token)
}

/// What failed while the page was away need not wait for its next retry.
async fn resend_all(owner: &Owner, platform: &Name) -> Result<()> {
    let mut query = DeliveryQuery::default();
    loop {
        let page = owner.deliveries(&query).await?;
        for delivery in page.items.iter().filter(|delivery| delivery.platform == *platform) {
            if let Err(error) = owner.resend_delivery(&delivery.id).await {
                // It is being sent at this moment, or has expired since it was listed.
                tracing::debug!(delivery = %delivery.id, %error, "not resent");
            }
        }
        let Some(next) = page.next else { return Ok(()) };
        query.cursor = Some(next.parse()?);
    }
}

pub async fn owner_of(hub: &Server) -> Result<Owner> {
    let file = hub.data.join(serve::OWNER_TOKEN_FILE);
    let owner = Owner::new(Hub::new(&hub.url)?, Token::new(&files::read(&file)?));
    match owner.settings().await {
        Ok(_) => Ok(owner),
        Err(Error::Refused(problem)) if problem.code == Code::Unauthorized => {
            bail!("the owner token was rotated elsewhere. Put the current one in {}", file.display())
        }
        Err(error) => Err(error.into()),
    }
}
