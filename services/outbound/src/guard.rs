//! The address guard: a callback URL must not reach into the hub's own network.
//!
//! It is the HTTP client's resolver, so the addresses that it passes are the very ones dialled, and
//! a name that resolves differently the second time gains nothing.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use ipnet::IpNet;
use quick_cache::sync::Cache;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// What a self-hosted hub allows by default. Link-local stays out: cloud metadata lives there.
const LOOPBACK_AND_PRIVATE: [&str; 7] =
    ["127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "::1/128", "fc00::/7"];

/// The rest of IANA's special-purpose ranges, with multicast. Of IPv6, only 2000::/3 is public.
const SPECIAL: [&str; 16] = [
    "0.0.0.0/8",
    "169.254.0.0/16",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "::/3",
    "4000::/2",
    "8000::/1",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];

/// Cloud metadata services that sit inside private ranges. Only an exact entry allows one.
const METADATA: [&str; 2] = ["100.100.100.200/32", "fd00:ec2::254/128"];

const SHARED_SECS: u64 = 5;

pub fn loopback_and_private() -> Vec<IpNet> {
    ranges(&LOOPBACK_AND_PRIVATE)
}

fn ranges(texts: &[&str]) -> Vec<IpNet> {
    texts.iter().map(|text| text.parse().expect("the ranges in this file are well formed")).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("the address is not public, and `courier.allow` does not list it")]
pub struct Refused;

type Lookup = Result<Vec<SocketAddr>, Arc<io::Error>>;

#[derive(Clone)]
pub(crate) struct Guard {
    /// Each with whether it may be dialled. The narrowest that matches decides.
    ranges: Arc<[(IpNet, bool)]>,
    /// By name and period. A lookup takes a thread, so the callbacks to one host share it: otherwise
    /// one instance's silent name server could take all the threads.
    lookups: Arc<Cache<(String, u64), Lookup>>,
    started: Instant,
}

impl Guard {
    pub(crate) fn new(allow: &[IpNet]) -> Self {
        let denied = ranges(&[&LOOPBACK_AND_PRIVATE[..], &SPECIAL, &METADATA].concat());
        let ranges = denied
            .into_iter()
            .map(|range| (range, false))
            .chain(allow.iter().map(|&range| (range, true)))
            .collect();
        Self { ranges, lookups: Arc::new(Cache::new(4096)), started: Instant::now() }
    }

    fn permits(&self, address: IpAddr) -> bool {
        let address = match address.to_canonical() {
            // NAT64 carries an IPv4 address in its last four bytes.
            IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
                Ipv4Addr::from(v6.to_bits() as u32).into()
            }
            address => address,
        };
        let matching = self.ranges.iter().filter(|(range, _)| range.contains(&address));
        matching
            .max_by_key(|(range, allowed)| (range.prefix_len(), *allowed))
            .is_none_or(|(_, allowed)| *allowed)
    }

    /// An address written in the URL never reaches the resolver.
    pub(crate) fn check_literal(&self, url: &Url) -> Result<(), Refused> {
        let address = match url.host() {
            Some(Host::Ipv4(address)) => address.into(),
            Some(Host::Ipv6(address)) => address.into(),
            _ => return Ok(()),
        };
        self.permits(address).then_some(()).ok_or(Refused)
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let look_up = async {
                let found = tokio::net::lookup_host((name.as_str(), 0)).await;
                Ok::<_, Infallible>(found.map(Vec::from_iter).map_err(Arc::new))
            };
            let key = (name.as_str().to_owned(), guard.started.elapsed().as_secs() / SHARED_SECS);
            let Ok(found) = guard.lookups.get_or_insert_async(&key, look_up).await;
            let permitted: Vec<SocketAddr> =
                found?.into_iter().filter(|address| guard.permits(address.ip())).collect();
            if permitted.is_empty() {
                Err(Refused.into())
            } else {
                Ok(Box::new(permitted.into_iter()) as Addrs)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges the URL's text. Nothing is dialled.
    fn passes(allow: &[&str], host: &str) -> bool {
        Guard::new(&ranges(allow)).check_literal(&format!("http://{host}/").parse().unwrap()).is_ok()
    }

    #[test]
    fn public_addresses_pass() {
        for host in ["8.8.8.8", "172.32.0.1", "[2606:4700::1]", "[64:ff9b::8.8.8.8]"] {
            assert!(passes(&[], host), "{host}");
        }
    }

    #[test]
    fn private_addresses_pass_only_when_allowed_however_they_are_spelled() {
        for host in [
            "127.0.0.1",
            "0x7f.1",
            "2130706433",
            "[::1]",
            "[::ffff:10.0.0.1]",
            "[64:ff9b::10.0.0.1]",
            "[fd12::1]",
        ] {
            assert!(!passes(&[], host), "{host}");
            assert!(passes(&LOOPBACK_AND_PRIVATE, host), "{host}");
        }
    }

    #[test]
    fn the_default_keeps_out_link_local_and_metadata() {
        for host in
            ["169.254.1.1", "[fe80::1]", "0.0.0.0", "[::]", "224.0.0.1", "100.100.100.200", "[fd00:ec2::254]"]
        {
            assert!(!passes(&LOOPBACK_AND_PRIVATE, host), "{host}");
        }
    }

    #[test]
    fn the_narrowest_range_decides() {
        assert!(passes(&["10.1.0.0/16"], "10.1.2.3"));
        assert!(!passes(&["10.1.0.0/16"], "10.2.0.1"));
        assert!(!passes(&["0.0.0.0/0"], "10.2.0.1"));
    }
}
