//! The hub under load, with fresh data, on loopback: one process, or a cluster.

use std::cell::Cell;
use std::net::SocketAddr;
use std::process::Stdio;

use agenthub_protocol::credential::Token;
use agenthub_sdk::{Hub, Owner};
use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::postgres::Postgres;
use super::traffic::PATIENCE;
use crate::cluster::{self, Cluster, Folder, Process, Role};
use crate::parties::Parties;
use crate::programs::Programs;

pub enum Server {
    Embedded(Embedded),
    Cluster {
        cluster: Cluster,
        /// As they were at the start.
        processes: Vec<Process>,
        direct: bool,
        next_replica: Cell<usize>,
    },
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
        let server = Server::start(&self.programs, layout).await?;
        let (parties, dismissal) = parties.group();
        let report = measure(&server, &parties).await;
        drop(dismissal);
        server.stop().await?;
        report
    }
}

impl Server {
    pub async fn start(programs: &Programs, layout: Layout) -> Result<Self> {
        let starting = async {
            match layout {
                Layout::Embedded { postgres } => {
                    Embedded::start(programs, postgres).await.map(Self::Embedded)
                }
                Layout::Cluster { direct } => Self::start_cluster(programs, direct).await,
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

    async fn start_cluster(programs: &Programs, direct: bool) -> Result<Self> {
        let cluster = Cluster::start(programs, Folder::temporary()?, &[]).await?;
        let processes = cluster.processes()?;
        Ok(Self::Cluster { cluster, processes, direct, next_replica: Cell::new(0) })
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
        let mut owners = Vec::new();
        for number in 0..count {
            owners.push(self.cluster()?.create_instance(&format!("busy-{number}"), None).await?);
        }
        Ok(owners)
    }

    /// Where the callers of a role connect.
    pub fn addresses(&self, role: Role) -> Vec<SocketAddr> {
        match self {
            Self::Embedded(hub) => vec![hub.address],
            Self::Cluster { cluster, direct: false, .. } => vec![cluster.address],
            Self::Cluster { processes, .. } => {
                processes.iter().filter(|it| it.role == role).filter_map(|it| it.address).collect()
            }
        }
    }

    /// An instance as reached at the next of a role's addresses.
    pub fn entrance(&self, owner: &Owner, role: Role) -> Result<Hub> {
        let Self::Cluster { direct: true, next_replica, .. } = self else { return Ok(owner.hub().clone()) };
        let addresses = self.addresses(role);
        cluster::reached_at(
            owner.hub(),
            addresses[next_replica.replace(next_replica.get() + 1) % addresses.len()],
        )
    }

    /// The processes whose cost, with their children's, counts as the server's.
    pub fn processes(&self) -> Result<Vec<(Role, i32)>> {
        match self {
            Self::Embedded(embedded) => {
                let hub = embedded.hub.id().map(|pid| (Role::Hub, pid.cast_signed()));
                Ok(hub
                    .into_iter()
                    .chain(embedded.postgres.as_ref().map(|it| (Role::Postgres, it.pid)))
                    .collect())
            }
            Self::Cluster { cluster, processes, .. } => {
                ensure!(cluster.processes()? == *processes, "a process of the cluster died under load");
                Ok(processes.iter().map(|process| (process.role, process.pid)).collect())
            }
        }
    }
}

pub struct Embedded {
    address: SocketAddr,
    owner: Owner,
    hub: Child,
    postgres: Option<Postgres>,
    _data: TempDir,
}

impl Embedded {
    async fn start(programs: &Programs, postgres: bool) -> Result<Self> {
        let bin = programs.agenthub()?;
        let data = TempDir::new()?;
        let postgres = postgres.then(Postgres::start).transpose()?;
        let database = postgres.as_ref().map(|postgres| ("AGENTHUB__DATABASE__URL", postgres.url.as_str()));
        let mut command = Command::new(&bin);
        programs.set_environment(command.as_std_mut(), database.as_slice());
        let mut hub = command
            .env("HOME", data.path())
            .args(["serve", "--listen", "127.0.0.1:0", "--data"])
            .arg(data.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}; build it, or name it with --bin", bin.display()))?;

        let mut output = BufReader::new(hub.stdout.take().context("no pipe")?);
        let mut greeting = String::new();
        output.read_line(&mut greeting).await?;
        tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
        let (_, address) = greeting.trim().split_once("http://").context("the hub did not start")?;
        let token = Token::new(&std::fs::read_to_string(data.path().join("owner-token"))?);
        let owner = Owner::new(Hub::new(&format!("http://{address}"))?, token);
        Ok(Self { address: address.parse()?, owner, hub, postgres, _data: data })
    }
}
