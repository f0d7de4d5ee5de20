//! A private cluster, run by `deploy/local-cluster`. Only processes that it lists are ever signalled.

use std::collections::HashMap;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use agenthub_protocol::credential::Token;
use agenthub_protocol::provider::{Instance, NewInstance};
use agenthub_sdk::{Hub, Owner, Provider};
use anyhow::{Context, Result, bail, ensure};
use hyper::Uri;
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::programs::Programs;

const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Proxy,
    Ingress,
    Gateway,
    Hub,
    Courier,
    Control,
    Postgres,
    Nats,
    Redis,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Process {
    pub role: Role,
    pub name: String,
    pub pid: i32,
    pub log: PathBuf,
    pub address: Option<SocketAddr>,
    pub data: Option<PathBuf>,
}

impl Process {
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.pid)
            .filter(|_| self.pid > 1)
            .context("the cluster lists an impossible pid")?;
        kill_process(pid, signal).with_context(|| format!("cannot signal {}", self.name))
    }
}

#[derive(Deserialize)]
struct Manifest {
    url: String,
    provider_token: Token,
    processes: Vec<Process>,
}

/// Where a cluster keeps its data and logs.
pub struct Folder {
    path: PathBuf,
    _removed_afterwards: Option<TempDir>,
}

impl Folder {
    pub fn temporary() -> Result<Self> {
        let dir = TempDir::new()?;
        Ok(Self { path: dir.path().to_owned(), _removed_afterwards: Some(dir) })
    }

    /// It must be new, so that no other cluster's list of processes can be in it.
    pub fn kept(path: &Path) -> Result<Self> {
        fs::create_dir(path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { path: path.to_owned(), _removed_afterwards: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

pub struct Cluster {
    /// The proxy's.
    pub address: SocketAddr,
    pub provider: Provider,
    /// Owners share its connections, or thousands of them would use up the proxy's.
    root: Hub,
    // Stops before its folder is removed.
    script: Script,
    pub folder: Folder,
}

impl Cluster {
    pub async fn start(programs: &Programs, folder: Folder, arguments: &[String]) -> Result<Self> {
        let complaints = folder.path.join("local-cluster.log");
        // The cluster then ends even if this program is killed.
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "TERM"]).arg(&programs.local_cluster);
        programs.set_environment(&mut command, &[]);
        command.env("AGENTHUB_BIN", programs.agenthub()?).arg("--dir").arg(&folder.path).args(arguments);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&complaints)?);
        let mut script = Script(command.spawn().context("cannot run setpriv, of util-linux")?);

        let manifest: Manifest = poll("the cluster to serve", || {
            if script.0.try_wait()?.is_some() {
                bail!("the cluster did not start: {}", fs::read_to_string(&complaints)?);
            }
            Ok(read_json(&folder.path, "cluster.json").ok())
        })
        .await?;
        let address = manifest.url.trim_start_matches("http://").parse()?;
        let provider = Provider::new(&manifest.url, manifest.provider_token)?;
        Ok(Self { address, provider, root: Hub::new(&manifest.url)?, script, folder })
    }

    /// Dropping it does the same, but blocks this thread and so the relays that run on it.
    pub async fn stop(mut self) -> Result<()> {
        self.script.ask_to_stop();
        poll("the cluster to stop", || Ok(self.script.0.try_wait()?)).await.map(drop)
    }

    /// Those that are running now.
    pub fn processes(&self) -> Result<Vec<Process>> {
        Ok(read_json::<Manifest>(&self.folder.path, "cluster.json")
            .context("the cluster has stopped")?
            .processes)
    }

    /// Waits until a process of this name is running.
    pub async fn process(&self, name: &str) -> Result<Process> {
        poll(&format!("{name} to run"), || Ok(self.processes()?.into_iter().find(|it| it.name == name))).await
    }

    /// Ends a process with `signal`, and keeps it down until [`Self::restart`].
    pub async fn take_down(&self, name: &str, signal: Signal) -> Result<Process> {
        let process = self.process(name).await?;
        File::create(self.hold(name))?;
        process.signal(signal)?;
        let has_ended = || Ok(self.processes()?.iter().all(|it| it.name != name).then_some(()));
        poll(&format!("{name} to end"), has_ended).await?;
        Ok(process)
    }

    pub async fn restart(&self, name: &str) -> Result<()> {
        fs::remove_file(self.hold(name))?;
        self.process(name).await.map(drop)
    }

    fn hold(&self, name: &str) -> PathBuf {
        self.folder.path.join("hold").join(name)
    }

    pub async fn provision(&self, name: &str, plan: Option<&str>) -> Result<Instance> {
        let new = NewInstance { name: name.parse()?, plan: plan.map(str::parse).transpose()? };
        self.provider
            .create_instance(&new)
            .await
            .with_context(|| format!("cannot create the instance {name}"))
    }

    pub async fn create_instance(&self, name: &str, plan: Option<&str>) -> Result<Owner> {
        let instance = self.provision(name, plan).await?;
        let token = instance.owner_token.context("the new instance has no owner token")?;
        Ok(Owner::new(self.root.at_path(instance.url.parse::<Uri>()?.path()), token))
    }
}

/// Where a process listens. Known before the cluster serves.
pub fn address_of(folder: &Path, name: &str) -> Result<SocketAddr> {
    let addresses: HashMap<String, SocketAddr> = read_json(folder, "addresses.json")?;
    addresses.get(name).copied().with_context(|| format!("the cluster has no {name}"))
}

fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<T> {
    Ok(serde_json::from_slice(&fs::read(folder.join(name))?)?)
}

pub async fn poll<T>(awaited: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(Instant::now() < deadline, "gave up waiting for {awaited}");
        tokio::time::sleep(POLL).await;
    }
}

struct Script(Child);

impl Script {
    fn ask_to_stop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        }
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        self.ask_to_stop();
        let _ = self.0.wait();
    }
}
