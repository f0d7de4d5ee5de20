//! A hub with every role in one process, and its data.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use agenthub_protocol::credential::Token;
use agenthub_sdk::Owner;
use anyhow::{Context, Result, ensure};
use http_body_util::Full;
use hyper::Request;
use hyper::header::HOST;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::postgres::Postgres;
use super::server::Extras;
use super::traffic::PATIENCE;
use crate::cluster::Role;
use crate::endpoint::{Endpoint, Trust};
use crate::programs::Programs;
use crate::wait;

pub struct Embedded {
    pub endpoint: Endpoint,
    pub owner: Owner,
    /// From the latest spawn to the first 200 from `/readyz`.
    pub ready_after: Duration,
    command: Command,
    hub: Child,
    postgres: Option<Postgres>,
    /// Bound but never listening: the hub can bind the port too, and the kernel gives it to nobody else.
    _reservation: TcpSocket,
    _home: TempDir,
}

impl Embedded {
    pub async fn start(programs: &Programs, postgres: bool, extras: Extras) -> Result<Self> {
        let (home, reservation) = (TempDir::new()?, TcpSocket::new_v4()?);
        reservation.set_reuseaddr(true)?;
        reservation.bind(([127, 0, 0, 1], 0).into())?;
        let (address, data) = (reservation.local_addr()?, home.path().join("data"));
        let postgres = postgres.then(Postgres::start).transpose()?;
        let database = postgres.as_ref().map(|postgres| ("AGENTHUB__DATABASE__URL", postgres.url.as_str()));
        let variables = extras.environment.iter().map(|(name, value)| (*name, value.as_str()));

        let mut command = Command::new(programs.agenthub()?);
        programs.set_environment(command.as_std_mut(), &variables.chain(database).collect::<Vec<_>>());
        command.env("HOME", home.path()).stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true);
        command.args(["serve", "--listen", &address.to_string(), "--data"]).arg(&data);
        let tls = extras.tls.then(|| certify(&mut command, home.path())).transpose()?;
        let endpoint = Endpoint { address, tls };

        let (hub, ready_after) = launch(&mut command, &endpoint).await?;
        let token = Token::new(&std::fs::read_to_string(data.join("owner-token"))?);
        let owner = Owner::new(endpoint.root()?, token);
        Ok(Self {
            endpoint,
            owner,
            ready_after,
            command,
            hub,
            postgres,
            _reservation: reservation,
            _home: home,
        })
    }

    /// Ends it as an operator would. Dropping it kills it.
    pub async fn shut_down(&mut self) -> Result<()> {
        kill_process(Pid::from_raw(self.pid()?).context("the hub has no pid")?, Signal::TERM)?;
        let status = timeout(PATIENCE, self.hub.wait()).await.context("the hub does not stop")??;
        ensure!(status.success(), "the hub stopped with {status}");
        Ok(())
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.shut_down().await?;
        (self.hub, self.ready_after) = launch(&mut self.command, &self.endpoint).await?;
        Ok(())
    }

    pub fn pid(&self) -> Result<i32> {
        Ok(self.hub.id().context("the hub has stopped")?.cast_signed())
    }

    pub fn processes(&self) -> Result<Vec<(Role, i32)>> {
        let postgres = self.postgres.as_ref().map(|postgres| (Role::Postgres, postgres.pid));
        Ok([(Role::Hub, self.pid()?)].into_iter().chain(postgres).collect())
    }
}

/// Gives the hub a self-signed certificate.
fn certify(command: &mut Command, folder: &Path) -> Result<Trust> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let (cert, key) = (folder.join("cert.pem"), folder.join("key.pem"));
    std::fs::write(&cert, made.cert.pem())?;
    std::fs::write(&key, made.signing_key.serialize_pem())?;
    command.arg("--tls-cert").arg(&cert).arg("--tls-key").arg(key);
    Trust::read(&cert)
}

async fn launch(command: &mut Command, endpoint: &Endpoint) -> Result<(Child, Duration)> {
    let (spawned, bin) = (Instant::now(), command.as_std().get_program().to_owned());
    let mut hub = command
        .spawn()
        .with_context(|| format!("cannot start {}; build it, or name it with --bin", bin.display()))?;
    wait::until("the hub to be ready", Duration::from_millis(1), async || {
        ensure!(hub.try_wait()?.is_none(), "the hub did not start");
        Ok(is_ready(endpoint).await.unwrap_or(false))
    })
    .await?;
    Ok((hub, spawned.elapsed()))
}

async fn is_ready(endpoint: &Endpoint) -> Result<bool> {
    let request = Request::get("/readyz").header(HOST, endpoint.address.to_string()).body(Full::default())?;
    Ok(endpoint.connect().await?.send_request(request).await?.status().is_success())
}
