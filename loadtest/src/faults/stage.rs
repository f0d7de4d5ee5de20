//! A cluster with a relay in each of its links.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::Result;

use super::relay::Link;
use crate::cluster::{self, Cluster, Folder, Process, Role};
use crate::parties::Parties;
use crate::programs::Programs;

/// The short timeout shortens the lease of a callback, and so the wait for a lost one.
const ARGUMENTS: &str = "--nats-nodes 3 --count courier=2 --set courier.timeout_secs=2";

/// What a link leads to, or whose traffic it carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Path {
    Postgres,
    Nats,
    Redis,
    /// One replica of the two, so that it lives on while its peers give it up.
    Hub,
    Events,
    /// Their sockets, and their agents' actions.
    Daemons,
    Callbacks,
}

impl Path {
    fn processes(self) -> &'static [&'static str] {
        match self {
            Self::Postgres => &["postgres"],
            Self::Nats => &["nats-1", "nats-2", "nats-3"],
            Self::Redis => &["redis"],
            Self::Hub => &["hub-1"],
            Self::Events | Self::Daemons | Self::Callbacks => &[],
        }
    }
}

pub struct Stage {
    pub cluster: Cluster,
    /// As they were at the start: the names and logs stay, the pids do not.
    pub processes: Vec<Process>,
    links: BTreeMap<Path, Link>,
    pub parties: Parties,
}

impl Stage {
    pub async fn start(programs: &Programs, folder: Folder, parties: &Parties) -> Result<Self> {
        let paths = <Path as strum::VariantArray>::VARIANTS;
        let links: BTreeMap<_, _> = paths.iter().map(|&path| (path, Link::default())).collect();
        let mut arguments: Vec<_> = ARGUMENTS.split(' ').map(str::to_owned).collect();
        for (path, link) in &links {
            for name in path.processes() {
                let folder = folder.path().to_owned();
                let relay = link.relay(parties, move || cluster::address_of(&folder, name)).await?;
                arguments.push(format!("--via={name}={relay}"));
            }
        }
        let cluster = Cluster::start(programs, folder, &arguments).await?;
        Ok(Self { processes: cluster.processes()?, cluster, links, parties: parties.clone() })
    }

    pub fn link(&self, path: Path) -> &Link {
        &self.links[&path]
    }

    /// An address that leads to `target` along a path.
    pub async fn relay(&self, path: Path, target: SocketAddr) -> Result<SocketAddr> {
        self.link(path).relay(&self.parties, move || Ok(target)).await
    }

    pub fn replicas(&self, role: Role) -> Vec<&str> {
        self.processes.iter().filter(|it| it.role == role).map(|it| it.name.as_str()).collect()
    }
}
