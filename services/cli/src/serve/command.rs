//! `agenthub serve`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;

use agenthub_rpc::Role;
use agenthub_telemetry::LogFormat;
use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use super::footprint;
use crate::output::Format;
use crate::{config, logging, serve, signals};

const MOST_WORKERS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// A TOML config file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder for the database, the master key and the owner token
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The address and port to listen on [default: 127.0.0.1:7420]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Run these roles as part of a cluster: ingress, gateway, hub, courier, control
    #[arg(long, value_name = "ROLE,…", value_delimiter = ',', value_parser = role)]
    roles: Vec<Role>,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

fn role(name: &str) -> Result<Role, &'static str> {
    name.trim().parse().map_err(|_| "the roles are ingress, gateway, hub, courier and control")
}

impl Args {
    pub fn into_config(self) -> Result<serve::Config> {
        let mut config = config::hub(self.config.as_deref())?;
        let server = &mut config.server;
        server.listen = self.listen.unwrap_or(server.listen);
        server.data = self.data.or(server.data.take());
        server.tls_cert = self.tls_cert.or(server.tls_cert.take());
        server.tls_key = self.tls_key.or(server.tls_key.take());
        if !self.roles.is_empty() {
            server.roles = self.roles.into_iter().collect();
        }
        Ok(config)
    }
}

/// For a process of a cluster. Handing work from thread to thread costs it a quarter more processor time, so it
/// is better to add replicas. `None` leaves it to tokio, which takes every core or `TOKIO_WORKER_THREADS`.
pub fn worker_threads(config: &serve::Config) -> Option<usize> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let is_ours_to_choose =
        !config.server.roles.is_empty() && std::env::var_os("TOKIO_WORKER_THREADS").is_none();
    is_ours_to_choose.then_some((cores / 2).clamp(1, MOST_WORKERS))
}

pub async fn run(config: serve::Config, format: Format) -> Result<()> {
    logging::init_as(logging::INFORMATIVE, config.telemetry.log_format)?;
    // Each daemon takes a descriptor, and the usual soft limit is 1,024.
    let descriptors = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });

    let logs_are_json = matches!(config.telemetry.log_format, LogFormat::Json);
    let served = if config.server.roles.is_empty() {
        self_hosted(config, format).await
    } else {
        in_cluster(config, format).await
    };
    if let Err(error) = &served
        && logs_are_json
    {
        tracing::error!(error = format!("{error:#}"), "stopping");
        std::process::exit(1);
    }
    served
}

async fn in_cluster(config: serve::Config, format: Format) -> Result<()> {
    footprint::allow_huge_pages(true);
    let (process, addresses) = serve::start_in_cluster(config, signals::shutdown_token()?).await?;
    let listed = if addresses.is_empty() { "no port".to_owned() } else { addresses.join(" and ") };
    format.print(&json!({"addresses": addresses}), format_args!("AgentHub is listening on {listed}"))?;
    process.wait().await
}

async fn self_hosted(config: serve::Config, format: Format) -> Result<()> {
    // `--data` dials the address that the hub listens on, which its certificate does not name.
    let has_tls = config.server.tls_cert.is_some();
    let has_own_folder = config.server.data.is_some() && !has_tls;

    // Anywhere else, such as in a container, the output is a log that others read, and they could use the link.
    let shows_link = config.server.listen.ip().is_loopback() || std::io::stdout().is_terminal();
    let public_root = config.server.urls()?.public_root;
    let server = serve::start(config, signals::shutdown_token()?).await?;
    let token_file = server.data.join(serve::OWNER_TOKEN_FILE);
    let data_flag = if has_own_folder { format!(" --data {:?}", server.data) } else { String::new() };
    let root =
        public_root.unwrap_or_else(|| server.url.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]"));
    let login = if has_tls {
        format!("Log in with: agenthub login {root} --token-file {token_file:?}\n")
    } else {
        String::new()
    };
    // A hub whose disk is full must still start.
    let link = if shows_link { server.console_link(&root).await.ok() } else { None };
    let console = match &link {
        Some(link) => format!("Open the console, once and within 15 minutes: {link}"),
        None => format!("For a link to the console, run: agenthub console{data_flag}"),
    };
    format.print(
        &json!({"url": server.url, "console_link": link, "owner_token_file": token_file.to_string_lossy()}),
        format_args!(
            "AgentHub is listening on {}\n\
             The owner token is in {}\n\
             {login}{console}\n\
             Or, in another terminal:\n  \
             agenthub daemon pair laptop --agent claude{data_flag}\n  \
             agenthub platform add tracker --callback URL --visibility private --agent claude{data_flag}",
            server.url,
            token_file.display(),
        ),
    )?;
    tokio::spawn(footprint::shrink_at_rest());
    server.wait().await
}
