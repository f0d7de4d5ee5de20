//! The commands for the machine that runs the agents. They need no owner token.

mod config_file;
pub mod connect;
pub mod doctor;
pub mod installed;
mod log;
pub mod run;
mod service;
mod status;

use anyhow::Result;

pub use self::config_file::ConfigFile;
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Run the daemon in the background from now on, under systemd or launchd
    Install(service::Args),
    /// Stop the background daemon and remove its service. The config and the state stay
    Uninstall,
    /// Show whether the daemon runs, its links, its runs and its undelivered results
    Status,
    /// Print the end of the daemon's log
    Logs(log::Args),
}

pub async fn run(verb: Verb, file: &ConfigFile, format: Format) -> Result<()> {
    match verb {
        Verb::Install(args) => service::install(args, file, format),
        Verb::Uninstall => service::uninstall(format),
        Verb::Status => status::show(&file.load()?, format),
        Verb::Logs(args) => log::show(args, &file.load()?).await,
    }
}
