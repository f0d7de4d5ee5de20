//! Calls as a token's user, or as a GitHub App.

use std::time::Duration;

use agenthub_protocol::connector::ConnectorKind;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use reqwest::{Method, RequestBuilder, StatusCode};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::http::{self, MOST_BYTES};
use crate::platform::Identity;
use crate::site::{Bot, Site};
use crate::value::{list, some_text, text};
use crate::{Error, Result};

/// Half of an installation token's life.
const TOKEN_LASTS: Duration = Duration::from_mins(30);
const MOST_PAGES: usize = 40;
const MOST_ITEMS: usize = 4000;

pub(super) fn is_github(site: &Site) -> bool {
    site.spec.kind == ConnectorKind::Github
}

pub(super) fn is_app(site: &Site, bot: &Bot) -> bool {
    is_github(site) && bot.account.id.is_some()
}

fn call(site: &Site, token: &str, method: Method, path: &[&str]) -> Result<RequestBuilder> {
    let request = site.request(method, path)?.bearer_auth(token);
    Ok(if is_github(site) {
        request.header("accept", "application/vnd.github+json").header("x-github-api-version", "2022-11-28")
    } else {
        request
    })
}

/// What an App proves itself with. Its `token` is its private key.
fn app_jwt(bot: &Bot) -> Result<String> {
    let key = match PrivateKeyDer::from_pem_slice(bot.token().as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    };
    let key = key.ok_or_else(|| {
        Error::Unauthorized("an App's token must be its RSA private key, as PEM".to_owned())
    })?;
    let now = jiff::Timestamp::now().as_second();
    let parts =
        [json!({"alg": "RS256", "typ": "JWT"}), json!({"iss": bot.id(), "iat": now - 60, "exp": now + 480})];
    let (signed, mut signature) =
        (parts.map(|it| BASE64.encode(it.to_string())).join("."), vec![0; key.public().modulus_len()]);
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .map_err(Error::failed)?;
    Ok(format!("{signed}.{}", BASE64.encode(signature)))
}

pub(super) async fn identify(site: &Site, bot: &Bot) -> Result<Identity> {
    let (user, name) = if is_app(site, bot) {
        let slug = text(&http::json(call(site, &app_jwt(bot)?, Method::GET, &["app"])?).await?["slug"]);
        let token = Repository { site, bot, name: site.spec.channels.first().map_or("", String::as_str) }
            .token()
            .await?;
        (http::json(call(site, &token, Method::GET, &["users", &format!("{slug}[bot]")])?).await?, slug)
    } else {
        let user = http::json(call(site, bot.token(), Method::GET, &["user"])?).await?;
        let login = text(&user["login"]);
        (user, login)
    };
    let id = some_text(&user["id"]).ok_or_else(|| Error::refused("this is not the server's API"))?;
    Ok(Identity { id, name, team: String::new() })
}

#[derive(Clone, Copy)]
pub(super) struct Repository<'a> {
    pub site: &'a Site,
    pub bot: &'a Bot,
    /// `OWNER/NAME`
    pub name: &'a str,
}

impl<'a> Repository<'a> {
    /// Through each account that works.
    pub(super) async fn through_each(site: &'a Site, name: &'a str) -> Result<Vec<Self>> {
        Ok(site.identities().await?.into_iter().map(|(bot, _)| Self { site, bot, name }).collect())
    }

    fn path(&self, rest: &[&'a str]) -> Vec<&'a str> {
        ["repos"].into_iter().chain(self.name.splitn(2, '/')).chain(rest.iter().copied()).collect()
    }

    async fn token(&self) -> Result<String> {
        let Self { site, bot, name } = *self;
        if !is_app(site, bot) {
            return Ok(bot.token().to_owned());
        }
        let exchange = async {
            let jwt = app_jwt(bot)?;
            let installation =
                text(&http::json(call(site, &jwt, Method::GET, &self.path(&["installation"]))?).await?["id"]);
            let request =
                call(site, &jwt, Method::POST, &["app", "installations", &installation, "access_tokens"])?;
            Ok(text(&http::json(request.json(&json!({}))).await?["token"]))
        };
        site.remember(format!("token {} {name}", bot.agent), TOKEN_LASTS, exchange).await
    }

    pub(super) async fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        call(self.site, &self.token().await?, method, &self.path(path))
    }

    pub(super) async fn get(&self, path: &[&str]) -> Result<Value> {
        http::json(self.request(Method::GET, path).await?).await
    }

    pub(super) async fn send(&self, method: Method, path: &[&str], body: Value) -> Result<Value> {
        http::json(self.request(method, path).await?.json(&body)).await
    }

    /// The ids of those who can write, where Gitea tells them to an account that is no admin. They are a
    /// person's repository's assignees. An organisation's include the teams that only read.
    pub(super) async fn writers(&self) -> Result<Option<Vec<Value>>> {
        if is_github(self.site) {
            return Ok(None);
        }
        // This status means "not owned by an organisation".
        let teams = http::send(self.request(Method::GET, &["teams"]).await?).await?;
        if teams.status != StatusCode::METHOD_NOT_ALLOWED {
            return teams.succeeded().map(|_| None);
        }
        Ok(Some(list(&self.get(&["assignees"]).await?).iter().map(|it| it["id"].clone()).collect()))
    }

    /// Every page, up to a few thousand items.
    pub(super) async fn list(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Vec<Value>> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        for page in 1..=MOST_PAGES {
            let request = self.request(Method::GET, path).await?.query(query).query(&[
                ("page", page),
                ("per_page", 100),
                ("limit", 50),
            ]);
            let answer = http::send(request).await?.succeeded()?;
            let found = answer.json()?;
            items.extend(list(&found).iter().take(MOST_ITEMS - items.len()).cloned());
            bytes += answer.body.len();
            // Gitea gives some lists a total and no link.
            let total = answer.header("x-total-count").and_then(|it| it.parse().ok()).unwrap_or(0);
            let has_more =
                answer.header("link").is_some_and(|it| it.contains(r#"rel="next""#)) || items.len() < total;
            if !has_more || list(&found).is_empty() || items.len() == MOST_ITEMS || bytes > MOST_BYTES {
                break;
            }
        }
        Ok(items)
    }
}
