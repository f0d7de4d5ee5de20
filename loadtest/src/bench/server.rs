//! The hub under load, with fresh data, on loopback: one process, or a cluster.

use agenthub_sdk::Owner;
use anyhow::{Context, Result, bail, ensure};
use tokio::time::timeout;

use super::each;
use super::embedded::Embedded;
use super::traffic::PATIENCE;
use crate::cluster::{Cluster, Folder, Process, Role};
use crate::endpoint::{Endpoint, Trust};
use crate::parties::Parties;
use crate::programs::Programs;

pub enum Server {
    Embedded(Box<Embedded>),
    Cluster {
        cluster: Box<Cluster>,
        /// As they were at the start.
        processes: Vec<Process>,
        direct: bool,
        /// Of the roles' ports. The proxy's own is plain.
        tls: Option<Trust>,
    },
}

/// What a server has beyond its defaults.
#[derive(Default)]
pub struct Extras {
    pub tls: bool,
    /// For AgentHub's own processes.
    pub environment: Vec<(&'static str, String)>,
}

#[derive(Clone, Copy)]
pub enum Layout {
    Embedded { postgres: bool },
    Cluster { direct: bool },
}

/// The server of a benchmark that has a command of its own.
#[derive(Debug, clap::Args)]
pub struct Choice {
    #[command(flatten)]
    programs: Programs,
    /// Run the hub on a private Postgres instead of SQLite
    #[arg(long, conflicts_with = "cluster")]
    postgres: bool,
    /// Run a cluster, with every role in processes of its own
    #[arg(long)]
    cluster: bool,
}

impl Choice {
    /// Starts the server, measures, and stops it once the parties have hung up.
    pub async fn serve<T>(
        &self,
        parties: &Parties,
        measure: impl AsyncFnOnce(&Server, &Parties) -> Result<T>,
    ) -> Result<T> {
        let layout = if self.cluster {
            Layout::Cluster { direct: false }
        } else {
            Layout::Embedded { postgres: self.postgres }
        };
        let server = Server::start(&self.programs, layout, Extras::default()).await?;
        let (parties, dismissal) = parties.group();
        let report = measure(&server, &parties).await;
        drop(dismissal);
        server.stop().await?;
        report
    }
}

impl Server {
    pub async fn start(programs: &Programs, layout: Layout, extras: Extras) -> Result<Self> {
        let starting = async {
            match layout {
                Layout::Embedded { postgres } => {
                    Ok(Self::Embedded(Box::new(Embedded::start(programs, postgres, extras).await?)))
                }
                Layout::Cluster { direct } => Self::start_cluster(programs, direct, extras).await,
            }
        };
        timeout(PATIENCE, starting).await.context("the hub was not ready in time")?
    }

    pub async fn stop(self) -> Result<()> {
        match self {
            Self::Cluster { cluster, .. } => cluster.stop().await,
            Self::Embedded(_) => Ok(()),
        }
    }

    async fn start_cluster(programs: &Programs, direct: bool, extras: Extras) -> Result<Self> {
        let variables = extras.environment.iter().map(|(name, value)| format!("--env={name}={value}"));
        let arguments: Vec<_> = variables.chain(extras.tls.then(|| "--tls".to_owned())).collect();
        let cluster = Box::new(Cluster::start(programs, Folder::temporary()?, &arguments).await?);
        let tls = extras.tls.then(|| Trust::read(&cluster.folder.path().join("tls/ca.pem"))).transpose()?;
        Ok(Self::Cluster { processes: cluster.processes()?, cluster, direct, tls })
    }

    pub fn embedded(&mut self) -> Result<&mut Embedded> {
        match self {
            Self::Embedded(hub) => Ok(hub),
            Self::Cluster { .. } => bail!("this cannot be done with --cluster"),
        }
    }

    pub fn cluster(&self) -> Result<&Cluster> {
        match self {
            Self::Cluster { cluster, .. } => Ok(cluster),
            Self::Embedded(_) => bail!("this needs --cluster"),
        }
    }

    /// The owners of the instances that carry the traffic. An embedded hub has only one.
    pub async fn instances(&self, count: u32) -> Result<Vec<Owner>> {
        if let Self::Embedded(hub) = self {
            return Ok(vec![hub.owner.clone()]);
        }
        self.tenants("busy", count, None).await
    }

    /// Creates instances in a cluster.
    pub async fn tenants(&self, prefix: &str, count: u32, plan: Option<&str>) -> Result<Vec<Owner>> {
        let cluster = self.cluster()?;
        each(0..count, async |number| cluster.create_instance(&format!("{prefix}-{number}"), plan).await)
            .await
    }

    /// Where the callers of a role connect.
    pub fn endpoints(&self, role: Role) -> Vec<Endpoint> {
        match self {
            Self::Cluster { cluster, direct: false, .. } => vec![Endpoint::plain(cluster.address)],
            _ => self.replicas(role),
        }
    }

    /// A role's own ports, in the order of their names.
    pub fn replicas(&self, role: Role) -> Vec<Endpoint> {
        match self {
            Self::Embedded(hub) => vec![hub.endpoint.clone()],
            Self::Cluster { processes, tls, .. } => {
                let addresses = processes.iter().filter(|it| it.role == role).filter_map(|it| it.address);
                addresses.map(|address| Endpoint { address, tls: tls.clone() }).collect()
            }
        }
    }

    /// The processes whose cost, with their children's, counts as the server's.
    pub fn processes(&self) -> Result<Vec<(Role, i32)>> {
        match self {
            Self::Embedded(hub) => hub.processes(),
            Self::Cluster { cluster, processes, .. } => {
                ensure!(cluster.processes()? == *processes, "a process of the cluster died under load");
                Ok(processes.iter().map(|process| (process.role, process.pid)).collect())
            }
        }
    }
}
