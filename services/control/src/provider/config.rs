//! The `[provider]` section.

use agenthub_protocol::credential::{Token, TokenKind};
use agenthub_protocol::name::Name;
use agenthub_protocol::signature::Secret;
use serde::Deserialize;
use url::Url;

const LEAST_TOKEN_CHARS: usize = 24;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub token: Option<Token>,
    /// For an instance that is created without one.
    pub default_plan: Name,
    /// How long a deleted instance can be resumed.
    pub delete_grace_secs: u32,
    pub webhook_url: Option<Url>,
    pub webhook_secret: Option<Secret>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("the control role needs `provider.token`. Make one with: echo ahp_$(openssl rand -hex 32)")]
    MissingToken,
    #[error(
        "`provider.token` must be one word of at least {LEAST_TOKEN_CHARS} characters that starts with \
         `ahp_`. Make one with: echo ahp_$(openssl rand -hex 32)"
    )]
    WeakToken,
    #[error("set both `provider.webhook_url` and `provider.webhook_secret`, or neither")]
    HalfWebhook,
    #[error("`provider.webhook_url` must be an http or https URL")]
    WebhookScheme,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            token: None,
            default_plan: "standard".parse().expect("a valid name"),
            delete_grace_secs: 7 * 24 * 60 * 60,
            webhook_url: None,
            webhook_secret: None,
        }
    }
}

impl Config {
    /// The billing webhook's URL and secret, if there is one.
    pub fn webhook(&self) -> Result<Option<(&Url, &Secret)>, ConfigError> {
        match (&self.webhook_url, &self.webhook_secret) {
            (None, None) => Ok(None),
            (Some(url), Some(secret)) if matches!(url.scheme(), "http" | "https") => Ok(Some((url, secret))),
            (Some(_), Some(_)) => Err(ConfigError::WebhookScheme),
            _ => Err(ConfigError::HalfWebhook),
        }
    }

    /// Checks the whole section, and gives the token.
    pub(super) fn check(&self) -> Result<&Token, ConfigError> {
        self.webhook()?;
        let token = self.token.as_ref().ok_or(ConfigError::MissingToken)?;
        let is_strong = token.is(TokenKind::Provider)
            && token.expose().len() >= LEAST_TOKEN_CHARS
            && token.expose().bytes().all(|byte| byte.is_ascii_graphic());
        if is_strong { Ok(token) } else { Err(ConfigError::WeakToken) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "ahp_0123456789abcdefghij";

    fn refusal(token: Option<&str>, url: Option<&str>, has_secret: bool) -> Option<ConfigError> {
        let config = Config {
            token: token.map(Token::new),
            webhook_url: url.map(|url| url.parse().unwrap()),
            webhook_secret: has_secret.then(|| Secret::from_bytes(&[7; 32])),
            ..Config::default()
        };
        config.check().err()
    }

    #[test]
    fn the_token_must_be_there_and_long() {
        assert_eq!(refusal(Some(TOKEN), None, false), None);
        assert_eq!(refusal(None, None, false), Some(ConfigError::MissingToken));
        for weak in ["", &TOKEN[..23], &TOKEN.replace("ahp_", "aho_"), &TOKEN.replace('5', " ")] {
            assert_eq!(refusal(Some(weak), None, false), Some(ConfigError::WeakToken), "{weak}");
        }
    }

    #[test]
    fn a_webhook_needs_an_http_url_and_a_secret() {
        let check = |url, has_secret| refusal(Some(TOKEN), url, has_secret);
        assert_eq!(check(Some("https://billing.test"), true), None);
        assert_eq!(check(Some("https://billing.test"), false), Some(ConfigError::HalfWebhook));
        assert_eq!(check(None, true), Some(ConfigError::HalfWebhook));
        assert_eq!(check(Some("ftp://billing.test"), true), Some(ConfigError::WebhookScheme));
    }
}
