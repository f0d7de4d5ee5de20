//! `agenthub conformance`: tests any hub against the protocol.

use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU16, NonZeroUsize};
use std::time::Duration;

use agenthub_conformance::Options;
use anyhow::{Result, ensure};
use url::Url;

use crate::environment::{OWNER_TOKEN, URL};
use crate::output::{self, Format, Reported};
use crate::{options, signals};

#[derive(clap::Args)]
pub struct Args {
    /// The instance URL
    #[arg(long, env = URL)]
    url: Url,
    /// Its owner token
    #[arg(long, env = OWNER_TOKEN, hide_env_values = true)]
    token: String,
    /// Check only these requirements or groups, such as E7,D
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    only: Vec<String>,
    /// Where to listen for callbacks
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// The URL by which the hub reaches that address
    #[arg(long, value_name = "URL", requires = "listen")]
    callback_url: Option<Url>,
    /// Pull callbacks, even if the hub could send them
    #[arg(long, conflicts_with_all = ["listen", "callback_url"])]
    pull: bool,
    /// Check rules even if the instance has its own, which are kept
    #[arg(long)]
    change_rules: bool,
    /// Connect to this address instead of looking up the URL's host
    #[arg(long, value_name = "IP")]
    resolve: Option<IpAddr>,
    /// How long to wait for any one thing before failing
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = options::seconds)]
    patience: u32,
    /// How many checks run at once
    #[arg(long, value_name = "COUNT", default_value = "4")]
    jobs: NonZeroUsize,
    /// The most events to send in a second
    #[arg(long, value_name = "COUNT", default_value = "15")]
    rate: NonZeroU16,
}

pub async fn run(args: Args, format: Format) -> Result<()> {
    ensure!(args.patience >= 2, "`--patience` must be at least 2 seconds");
    let options = Options {
        url: args.url,
        owner_token: args.token.trim().to_owned(),
        resolve: args.resolve,
        only: args.only,
        listen: args.listen,
        callback_url: args.callback_url,
        pull: args.pull,
        change_rules: args.change_rules,
        patience: Duration::from_secs(args.patience.into()),
        checks_at_once: args.jobs,
        events_per_second: args.rate,
    };
    agenthub_sdk::install_crypto_provider();
    let interrupt = signals::shutdown_token()?;
    output::remark(format_args!("Testing {} …", options.url));
    let report = agenthub_conformance::run(&options, interrupt).await?;
    format.print(&report, &report)?;
    if report.is_success() { Ok(()) } else { Err(Reported(1).into()) }
}
