//! Which programs are under test, and how they are configured.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

const LOCAL_CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/local-cluster");

#[derive(Debug, clap::Args)]
pub struct Programs {
    /// The `agenthub` binary [default: the one beside this program]
    #[arg(long, env = "AGENTHUB_BIN", value_name = "PATH")]
    bin: Option<PathBuf>,
    /// The script that runs a cluster [default: that of the checkout this program was built in]
    #[arg(long, value_name = "PATH", default_value = LOCAL_CLUSTER, hide_default_value = true)]
    pub local_cluster: PathBuf,
    /// A variable for the hub, which inherits none, such as AGENTHUB__COURIER__PER_DESTINATION=128
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    hub_env: Vec<(String, String)>,
}

impl Programs {
    pub fn agenthub(&self) -> Result<PathBuf> {
        agenthub(self.bin.as_deref())
    }

    /// Gives a command `defaults`, then `--hub-env`, and nothing else: an inherited variable could
    /// point the load at somebody's real database.
    pub fn set_environment(&self, command: &mut Command, defaults: &[(&str, &str)]) {
        let path = std::env::var_os("PATH").map(|path| ("PATH", path));
        command.env_clear().envs(path).envs(defaults.iter().copied()).envs(self.hub_env.iter().cloned());
    }
}

/// The binary that was named, or else the one beside this program.
pub fn agenthub(named: Option<&Path>) -> Result<PathBuf> {
    match named {
        Some(bin) => Ok(std::path::absolute(bin)?),
        None => Ok(std::env::current_exe()?.with_file_name("agenthub")),
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
