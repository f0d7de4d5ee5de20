//! The `[console]` section.

use std::num::NonZeroU32;

use agenthub_protocol::credential::Token;
use agenthub_protocol::tenancy::InstanceName;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// As a subdomain, each could pass for the provider's own, or take the place of one of its services.
const RESERVED: &str = "abuse account accounts admin agenthub api app assets auth autoconfig autodiscover billing blog cdn \
    console default docs help hub id imap login mail mta-sts provider root security smtp sso static status support wpad www";

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// As the identity provider spells it, since tokens are compared with it to the letter.
    pub oidc_issuer: Option<String>,
    pub oidc_client_id: Option<String>,
    pub oidc_client_secret: Option<Token>,
    /// For the button.
    pub oidc_name: Option<String>,
    pub sign_up: SignUp,
    pub domains: Vec<String>,
    /// The email addresses of those who get the provider's pages.
    pub operators: Vec<String>,
    pub instances_per_account: usize,
    pub reserved_names: Vec<InstanceName>,
    pub sign_ins_per_minute: NonZeroU32,
    pub trusted_proxies: Vec<IpNet>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignUp {
    Invite,
    Domain,
    Open,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("set both `console.oidc_issuer` and `console.oidc_client_id`, or neither")]
    HalfOidc,
    #[error("`console.oidc_issuer` must be an https URL, unless it is on this machine")]
    Issuer,
    #[error("`console.{0}` needs an identity provider; set `console.oidc_issuer`")]
    NeedsOidc(&'static str),
    #[error("`console.sign_up = \"domain\"` and `console.domains`, such as [\"example.com\"], go together")]
    Domains,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            oidc_issuer: None,
            oidc_client_id: None,
            oidc_client_secret: None,
            oidc_name: None,
            sign_up: SignUp::Invite,
            domains: Vec::new(),
            operators: Vec::new(),
            instances_per_account: 3,
            reserved_names: Vec::new(),
            sign_ins_per_minute: const { NonZeroU32::new(30).unwrap() },
            trusted_proxies: agenthub_outbound::loopback_and_private(),
        }
    }
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let is_safe = |url: Url| match (url.scheme(), url.host()) {
            ("http", Some(Host::Ipv4(address))) => address.is_loopback(),
            ("http", Some(Host::Domain(name))) => name == "localhost",
            (scheme, _) => scheme == "https",
        };
        match &self.oidc_issuer {
            issuer if issuer.is_some() != self.oidc_client_id.is_some() => Err(ConfigError::HalfOidc),
            Some(issuer) if !issuer.parse().is_ok_and(is_safe) => Err(ConfigError::Issuer),
            None if self.sign_up != SignUp::Invite => Err(ConfigError::NeedsOidc("sign_up")),
            None if !self.operators.is_empty() => Err(ConfigError::NeedsOidc("operators")),
            _ if (self.sign_up == SignUp::Domain) == self.domains.is_empty() => Err(ConfigError::Domains),
            _ => Ok(()),
        }
    }

    /// Whether somebody with this verified address needs no invitation.
    pub(crate) fn welcomes(&self, email: Option<&str>) -> bool {
        let domain = email.and_then(|it| it.rsplit_once('@')).map(|(_, domain)| domain);
        let is_listed = |listed: &String| {
            domain.is_some_and(|it| it.eq_ignore_ascii_case(listed.trim().trim_start_matches('@')))
        };
        self.sign_up == SignUp::Open || self.domains.iter().any(is_listed) || self.is_operator(email)
    }

    pub(crate) fn is_operator(&self, email: Option<&str>) -> bool {
        email.is_some_and(|email| self.operators.iter().any(|it| it.trim().eq_ignore_ascii_case(email)))
    }

    pub(crate) fn reserves(&self, name: &InstanceName) -> bool {
        // A browser shows an `xn--` name in other scripts, in which it can look like any of these.
        name.as_str().starts_with("xn--")
            || RESERVED.split(' ').any(|it| it == name.as_str())
            || self.reserved_names.contains(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_oidc(rest: &str) -> Config {
        toml::from_str(&format!("oidc_issuer = 'https://id.example.com'\noidc_client_id = 'hub'\n{rest}"))
            .unwrap()
    }

    #[test]
    fn a_domain_admits_only_its_own_addresses() {
        let config = with_oidc("sign_up = 'domain'\ndomains = ['@Example.com']");
        for (email, is_welcome) in [
            (Some("a@EXAMPLE.com"), true),
            (Some("a@sub.example.com"), false),
            (Some("a@badexample.com"), false),
            (Some("\"a@example.com\"@evil.test"), false),
            (None, false),
        ] {
            assert_eq!(config.welcomes(email), is_welcome, "{email:?}");
        }
        assert!(!with_oidc("").welcomes(Some("a@example.com")));
    }

    #[test]
    fn settings_that_would_not_do_what_they_say_are_refused() {
        let alone = |text| toml::from_str::<Config>(text).unwrap().check();
        assert_eq!(alone(""), Ok(()));
        assert_eq!(alone("sign_up = 'open'"), Err(ConfigError::NeedsOidc("sign_up")));
        assert_eq!(alone("oidc_issuer = 'https://id.test'"), Err(ConfigError::HalfOidc));
        assert_eq!(alone("oidc_issuer = 'http://id.test'\noidc_client_id = 'a'"), Err(ConfigError::Issuer));
        assert_eq!(with_oidc("sign_up = 'domain'").check(), Err(ConfigError::Domains));
        assert_eq!(with_oidc("sign_up = 'open'\ndomains = ['a.test']").check(), Err(ConfigError::Domains));
    }
}
