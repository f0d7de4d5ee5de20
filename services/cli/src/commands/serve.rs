//! `agenthub serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::output::Format;
use crate::{config, logging, serve, signals};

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
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

pub async fn run(args: Args, format: Format) -> Result<()> {
    logging::init(logging::INFORMATIVE)?;
    let mut config = config::hub(args.config.as_deref())?;
    let server = &mut config.server;
    server.listen = args.listen.unwrap_or(server.listen);
    server.data = args.data.or(server.data.take());
    server.tls_cert = args.tls_cert.or(server.tls_cert.take());
    server.tls_key = args.tls_key.or(server.tls_key.take());
    let has_own_folder = server.data.is_some();

    let server = serve::start(config, signals::shutdown_token()?).await?;
    let token_file = server.data.join(serve::OWNER_TOKEN_FILE);
    let data_flag = if has_own_folder { format!(" --data {:?}", server.data) } else { String::new() };
    format.print(
        &json!({"url": server.url, "owner_token_file": token_file.to_string_lossy()}),
        format_args!(
            "AgentHub is listening on {}\n\
             The owner token is in {}\n\
             Next, in another terminal:\n  \
             agenthub daemon add laptop --agent claude --workspace REPOSITORY{data_flag}\n  \
             agenthub platform add tracker --callback URL --visibility private --agent claude{data_flag}",
            server.url,
            token_file.display(),
        ),
    )?;
    server.wait().await
}
