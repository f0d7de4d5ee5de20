//! `agenthub daemon`, in the foreground or under a service manager.

use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use agenthub_daemon::Config;
use anyhow::{Context, Result, ensure};
use tracing::{info, warn};

use super::ConfigFile;
use super::log::Log;
use crate::environment::variable;
use crate::output::{Reported, remark};
use crate::{logging, signals};

/// `EX_CONFIG`. It tells a service manager that starting again is pointless.
pub const NEEDS_THE_OWNER: u8 = 78;
/// Holds the process's id once it has its variables. A child that inherits it has another id.
const PREPARED: &str = "AGENTHUB_PREPARED";
/// A hub gains from huge pages and from keeping freed memory, but they would double an idle daemon.
/// The allocator reads its settings before `main`.
const SMALL_HEAP: [(&str, &str); 2] = [("MIMALLOC_ALLOW_THP", "0"), ("MIMALLOC_PURGE_DELAY", "0")];

#[derive(clap::Args)]
pub struct Args {
    /// Exit with 0 in place of 78, since launchd tells only success from failure
    #[arg(long, hide = true)]
    launchd: bool,
}

pub async fn run(args: Args, file: &ConfigFile) -> Result<()> {
    let config = file.load()?;
    take_on_variables(&config)?;
    let log = Log::of(&config)?;
    logging::init_with_copy(logging::INFORMATIVE, log.clone())?;
    log.record_panics();
    info!(version = env!("CARGO_PKG_VERSION"), pid = process::id(), "starting");
    if let Some(exposure) = file.exposure()? {
        warn!("{exposure}");
    }
    let Err(error) = agenthub_daemon::run(config, signals::shutdown_token()?).await else {
        info!("stopped");
        return Ok(());
    };
    let status = match (error.needs_the_owner(), args.launchd) {
        (true, true) => 0,
        (true, false) => NEEDS_THE_OWNER,
        (false, _) => 1,
    };
    let message = format!("error: {:#}", anyhow::Error::from(error));
    log.note(&message);
    remark(message);
    Err(Reported(status).into())
}

/// Executes this program anew, in the same process, with the config's `[env]` under the variables that
/// it already has. Libraries read the environment for themselves, and Rust cannot safely change it.
pub fn take_on_variables(config: &Config) -> Result<()> {
    let id = process::id().to_string();
    if variable(PREPARED).is_some_and(|prepared| prepared == id) {
        return Ok(());
    }
    for (name, value) in &config.env {
        ensure!(is_variable_name(name), "a name in `[env]` is letters, digits and `_`, and not {name:?}");
        ensure!(!value.expose().contains('\0'), "`env.{name}` must not hold NUL");
    }
    let configured = config.env.iter().map(|(name, value)| (name.as_str(), value.expose()));
    let missing = SMALL_HEAP.into_iter().chain(configured).filter(|(name, _)| variable(name).is_none());
    let mut arguments = std::env::args_os();
    let error = Command::new(std::env::current_exe()?)
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .envs(missing)
        .env(PREPARED, id)
        .exec();
    Err(error).context("cannot start this program again with its variables")
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
