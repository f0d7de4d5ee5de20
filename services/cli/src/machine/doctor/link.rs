//! The way to one instance, and this machine's clock against it.

use std::time::{Duration, SystemTime};

use agenthub_daemon::{Instance, LinkState};
use agenthub_protocol::VERSION;
use agenthub_protocol::problem::Code;
use agenthub_sdk::{DaemonSocket, Error};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::time::timeout;

use super::{Finding, Verdict};
use crate::environment::variable;

const PATIENCE: Duration = Duration::from_secs(20);
const NOTABLE_SKEW: Duration = Duration::from_secs(60);
/// From here on, a hub refuses signatures that were made on this machine.
const HARMFUL_SKEW: Duration = Duration::from_secs(300);

pub async fn check(instance: &Instance) -> Vec<Finding> {
    let url = instance.hub.url();
    let route = match proxy_for(url) {
        Ok(proxy) => proxy.map_or(url.to_owned(), |proxy| format!("{url} through the proxy {proxy}")),
        Err(problem) => return vec![Verdict::Failed.on("link", problem)],
    };
    let (link, clock) =
        tokio::join!(timeout(PATIENCE, dial(instance)), timeout(PATIENCE, instance.hub.clock()));
    let link = match link {
        Ok(Ok(VERSION)) => Ok(format!("{route} takes the token")),
        Ok(Ok(other)) => {
            Err(format!("{route} speaks protocol {other} and this program {VERSION}. Update the older"))
        }
        Ok(Err(error)) => Err(format!("{route}: {}", advise(error))),
        Err(_) => Err(format!("{route} did not answer. Check the network, and HTTPS_PROXY")),
    };
    let mut findings = vec![Verdict::Failed.unless("link", link)];
    if let Ok(Ok(hub_time)) = clock {
        findings.push(check_clock(hub_time));
    }
    findings.push(check_daemon(instance));
    findings
}

/// Only a `hello` replaces a daemon's connection, so this sends none. Returns the hub's protocol.
async fn dial(instance: &Instance) -> Result<u32, Error> {
    let protocol = instance.hub.discover().await?.protocol;
    let _ = DaemonSocket::connect(&instance.hub, &instance.token).await?.close().await;
    Ok(protocol)
}

fn advise(error: Error) -> String {
    let is_refused = matches!(&error, Error::Refused(problem) if problem.code == Code::Unauthorized);
    let is_unreached = matches!(error, Error::Http(_));
    let error = anyhow::Error::from(error);
    let cause = error.root_cause().to_string();
    let advice = match () {
        () if is_refused => "Get a line from `agenthub daemon pair NAME` on the hub, and run it here",
        () if !is_unreached => "Check `url`, and that any proxy on the way passes WebSockets",
        () if cause.contains("certificate") => {
            "Check this machine's clock. Add a private authority to the system's certificates, or set SSL_CERT_FILE"
        }
        () => "Check that the hub runs, `url`, and HTTPS_PROXY with its credentials",
    };
    format!("{cause}. {advice}")
}

/// The proxy's address, without credentials. The HTTP client silently ignores a value that it cannot read.
fn proxy_for(url: &str) -> Result<Option<String>, String> {
    let Some(target) = url.parse().ok().filter(|_| url.starts_with("https")) else { return Ok(None) };
    let value = variable("HTTPS_PROXY").or_else(|| variable("https_proxy"));
    if value.is_some_and(|value| Matcher::builder().https(value).build_strict().is_err()) {
        return Err(
            "HTTPS_PROXY is ignored. Write it as http://USER:PASSWORD@HOST:PORT, percent-encoded".into()
        );
    }
    let proxy = Matcher::from_env().intercept(&target);
    Ok(proxy
        .and_then(|proxy| Some(format!("{}:{}", proxy.uri().host()?, proxy.uri().port_u16().unwrap_or(80)))))
}

fn check_clock(hub_time: Option<SystemTime>) -> Finding {
    let Some(hub_time) = hub_time else {
        return Verdict::Warning.on("clock", "the hub's answer has no date. Compare the clocks yourself");
    };
    let (skew, side) = match SystemTime::now().duration_since(hub_time) {
        Ok(ahead) => (ahead, "ahead of"),
        Err(behind) => (behind.duration(), "behind"),
    };
    if skew < NOTABLE_SKEW {
        return Verdict::Ok.on("clock", "within a minute of the hub's");
    }
    let verdict = if skew < HARMFUL_SKEW { Verdict::Warning } else { Verdict::Failed };
    verdict
        .on("clock", format!("{} s {side} the hub's. Turn on network time on both machines", skew.as_secs()))
}

fn check_daemon(instance: &Instance) -> Finding {
    let problem = match instance.status().map(|status| (status.pid, status.link)) {
        Ok((Some(_), LinkState::Connected)) => return Verdict::Ok.on("daemon", "running and connected"),
        Ok((Some(_), _)) => "running but not connected. See `agenthub daemon status`".to_owned(),
        Ok((None, _)) => {
            "not running. Start it with `agenthub daemon` or `agenthub daemon install`".to_owned()
        }
        Err(error) => return Verdict::Failed.on("daemon", format!("{:#}", anyhow::Error::from(error))),
    };
    Verdict::Warning.on("daemon", problem)
}
