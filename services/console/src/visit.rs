//! One request of a browser's, whoever is behind it: its address, its language and its cookies.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::problem::{Code, Problem};
use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT_LANGUAGE, COOKIE, HOST, HeaderName, SET_COOKIE};
use axum::http::request::Parts;
use axum::response::AppendHeaders;
use cookie::{Cookie, SameSite};
use ipnet::IpNet;
use serde_json::json;

use crate::Console;
use crate::language::Language;
use crate::page::{Failure, Frame, refusal};

/// The longest that browsers allow. How long a session lasts is up to its row.
pub(crate) const FOR_GOOD: Duration = Duration::from_hours(400 * 24);

pub(crate) type SetCookie = AppendHeaders<[(HeaderName, String); 1]>;

#[derive(Clone)]
pub(crate) struct Visit {
    pub console: Console,
    pub headers: Arc<HeaderMap>,
    /// The console's origin.
    pub root: String,
    /// The path and the query.
    pub target: String,
    pub language: Language,
    pub frame: Frame,
    peer: Option<IpAddr>,
}

impl Visit {
    pub(crate) fn new(console: Console, parts: &Parts) -> Self {
        let uri = &parts.uri;
        let mut headers = parts.headers.clone();
        // HTTP/2 has it in the URI.
        headers.extend(uri.authority().and_then(|it| Some((HOST, it.as_str().parse().ok()?))));
        let mut visit = Self {
            root: console.urls.root(&headers),
            target: uri.path_and_query().map_or("/console", |it| it.as_str()).to_owned(),
            peer: parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|it| it.ip()),
            headers: Arc::new(headers),
            language: Language::default(),
            frame: Frame::default(),
            console,
        };
        let accepted = || Language::accepted_by(visit.headers.get(ACCEPT_LANGUAGE)?.to_str().ok()?);
        visit.language =
            visit.cookie("language").and_then(|it| it.parse().ok()).or_else(accepted).unwrap_or_default();
        let query: BTreeMap<_, _> =
            url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
        visit.frame.add(json!({
            "language": visit.language, "theme": visit.cookie("theme"), "path": uri.path(), "query": query,
            "return_to": if parts.method.is_safe() { &visit.target } else { "/console" },
            "is_cluster": visit.console.provider.is_some(),
        }));
        visit
    }

    fn is_secure(&self) -> bool {
        self.root.starts_with("https:")
    }

    /// A browser lets no subdomain read or set a `__Host-` cookie. It does not keep ports apart, so the name does.
    fn cookie_name(&self, name: &str) -> String {
        let port = self.root.rsplit(':').next().and_then(|it| it.parse::<u16>().ok());
        let port = port.map(|port| format!("-{port}")).unwrap_or_default();
        format!("{}agenthub-{name}{port}", if self.is_secure() { "__Host-" } else { "" })
    }

    pub(crate) fn cookie(&self, name: &str) -> Option<String> {
        let name = self.cookie_name(name);
        let lines = self.headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        lines
            .flat_map(Cookie::split_parse)
            .flatten()
            .find(|it| it.name() == name)
            .map(|it| it.value().to_owned())
    }

    /// `value` must need no escaping. With no time to last, it is removed.
    pub(crate) fn set_cookie(&self, name: &str, value: &str, lasts: Duration) -> SetCookie {
        let cookie = Cookie::build((self.cookie_name(name), value))
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(self.is_secure())
            // The prefix demands the root.
            .path(if self.is_secure() { "/" } else { "/console" })
            .max_age(lasts.try_into().unwrap_or_default());
        AppendHeaders([(SET_COOKIE, cookie.to_string())])
    }

    /// Counts one step of a sign-in against the caller's address.
    pub(crate) fn pace_sign_in(&self) -> Result<(), Failure> {
        let config = &self.console.config;
        let key = match self.peer.map(|peer| client_behind(peer, &self.headers, &config.trusted_proxies)) {
            Some(IpAddr::V4(address)) => address.to_bits().into(),
            // One subscriber has a whole /64.
            Some(IpAddr::V6(address)) => (address.to_bits() >> 64) as i64,
            None => 0,
        };
        let is_within = self.console.sign_ins.admit_locally(
            key,
            config.sign_ins_per_minute.get(),
            Duration::from_mins(1),
        );
        is_within.then_some(()).ok_or_else(|| {
            refusal(
                Code::RateLimited,
                "There were too many tries to sign in from your address. Wait a minute.",
            )
        })
    }
}

/// Only what our own proxies have added to `X-Forwarded-For` can be believed, and they add at the end.
fn client_behind(peer: IpAddr, headers: &HeaderMap, proxies: &[IpNet]) -> IpAddr {
    let lines = headers.get_all("x-forwarded-for").iter().rev().map(|line| line.to_str().unwrap_or_default());
    let mut earlier = lines.flat_map(|line| line.rsplit(',')).map(|it| it.trim().parse::<IpAddr>());
    let mut client = peer.to_canonical();
    while proxies.iter().any(|range| range.contains(&client))
        && let Some(Ok(address)) = earlier.next()
    {
        client = address.to_canonical();
    }
    client
}

/// Where to go after signing in. Anything that could leave the console becomes its first page.
pub(crate) fn within_console(path: Option<&str>) -> &str {
    let is_plain = |path: &&str| {
        path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\') && !path.contains("/.")
    };
    path.filter(|path| path.starts_with("/console")).filter(is_plain).unwrap_or("/console")
}

impl FromRequestParts<Console> for Visit {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Console) -> Result<Self, Failure> {
        Ok(parts.extensions.get().cloned().ok_or_else(Problem::unavailable)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_cannot_choose_the_address_that_is_counted() {
        for (peer, forwarded, client) in [
            ("203.0.113.9", "198.51.100.1", "203.0.113.9"),
            ("10.0.0.1", "198.51.100.1, 203.0.113.9, 10.0.0.2", "203.0.113.9"),
            ("::ffff:10.0.0.1", "203.0.113.9", "203.0.113.9"),
            ("10.0.0.1", "198.51.100.1, nonsense", "10.0.0.1"),
        ] {
            let headers =
                HeaderMap::from_iter([("x-forwarded-for".parse().unwrap(), forwarded.parse().unwrap())]);
            let found =
                client_behind(peer.parse().unwrap(), &headers, &agenthub_outbound::loopback_and_private());
            assert_eq!(found.to_string(), client, "{forwarded}");
        }
    }

    #[test]
    fn a_return_path_stays_in_the_console() {
        assert_eq!(within_console(Some("/console/i/a/runs?state=failed")), "/console/i/a/runs?state=failed");
        for path in [
            "//evil.test",
            "https://evil.test",
            "/console\\@evil.test",
            "/console/..//evil.test",
            "/console\r\nx: y",
        ] {
            assert_eq!(within_console(Some(path)), "/console", "{path}");
        }
    }
}
