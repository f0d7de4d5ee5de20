//! The hub under load: a process of its own, with fresh data, on loopback.

use std::net::SocketAddr;
use std::process::Stdio;

use agenthub_protocol::credential::Token;
use agenthub_sdk::{Hub, Owner};
use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::options::Options;
use crate::postgres::Postgres;

pub struct Server {
    pub address: SocketAddr,
    pub owner: Owner,
    hub: Child,
    postgres: Option<Postgres>,
    _data: TempDir,
}

impl Server {
    pub async fn start(options: &Options) -> Result<Self> {
        let bin = match &options.bin {
            Some(bin) => bin.clone(),
            None => std::env::current_exe()?.with_file_name("agenthub"),
        };
        let data = TempDir::new()?;
        let postgres = options.postgres.then(Postgres::start).transpose()?;
        // An inherited variable could point the load at somebody's real database.
        let mut hub = Command::new(&bin)
            .env_clear()
            .env("HOME", data.path())
            .envs(postgres.iter().map(|postgres| ("AGENTHUB__DATABASE__URL", &postgres.url)))
            .envs(options.hub_env.iter().cloned())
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

    /// The processes whose cost, with their children's, counts as the server's.
    pub fn pids(&self) -> Vec<i32> {
        let hub = self.hub.id().map(u32::cast_signed);
        hub.into_iter().chain(self.postgres.as_ref().map(|postgres| postgres.pid)).collect()
    }
}
