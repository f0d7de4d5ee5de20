//! `agenthub daemon install` and `uninstall`.
//!
//! A service gets none of the shell's variables. Those that say where things are go into its
//! definition. Keys and proxies go into the config's `[env]`, which only its owner can read.

mod definition;
mod manager;

use std::path::{Path, PathBuf};

use agenthub_daemon::Config;
use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::definition::Definition;
use self::manager::Manager;
use super::config_file::{ConfigFile, Draft, set, table};
use super::run::is_variable_name;
use crate::environment::variable;
use crate::output::{self, Format, remark};
use crate::{files, owner};

const PLACES: [&str; 5] = ["PATH", "LANG", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];
const SAVED: [&str; 21] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_BASE_URL",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "GEMINI_API_KEY",
    "GOOGLE_GEMINI_BASE_URL",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "HERMES_HOME",
    "AGENTHUB_LOG",
];

#[derive(clap::Args)]
pub struct Args {
    /// Also save these variables of this shell for the service, besides API keys and proxies
    #[arg(long = "env", value_name = "NAME,…", value_delimiter = ',')]
    variables: Vec<String>,
    /// Only print the service's definition
    #[arg(long)]
    print: bool,
}

pub fn install(args: Args, file: &ConfigFile, format: Format) -> Result<()> {
    owner::refuse_inside_a_run()?;
    let path = file.existing_path()?;
    let mut draft = Draft::open(path.clone())?;
    agenthub_daemon::check_config(&draft.config()?).with_context(|| path.display().to_string())?;
    let variables = PLACES.into_iter().filter_map(|name| Some((name, variable(name)?))).collect();
    let definition = Definition { program: text_of(&own_path()?)?, config: text_of(&path)?, variables };
    let (text, service) = (Manager::HERE.text(&definition)?, Manager::HERE.file()?);
    if args.print {
        return output::print(text);
    }
    for name in &args.variables {
        // What was given is not repeated, since it may be `NAME=secret`.
        ensure!(is_variable_name(name), "`--env` takes only names. Export the value in this shell first");
        ensure!(variable(name).is_some(), "a variable that `--env` names is not set in this shell");
    }
    Manager::HERE.ensure_present()?;

    let mut saved = Vec::new();
    for name in SAVED.into_iter().chain(args.variables.iter().map(String::as_str)) {
        if let Some(value) = variable(name) {
            set(table(draft.document.as_table_mut(), "env")?, name, value);
            saved.push(name);
        }
    }
    draft.save()?;
    files::create_private_dir(service.parent().context("the service's file has no folder")?)?;
    files::write_private(&service, &text)?;
    Manager::HERE.start(&service)?;

    let done = format_args!("Installed {} and started it.", service.display());
    format.print(&json!({"service": service.to_string_lossy(), "saved": saved}), done)?;
    if !saved.is_empty() {
        remark(format_args!("Saved under `[env]` in {}: {}.", path.display(), saved.join(", ")));
    }
    remark(format_args!(
        "See it with `agenthub daemon status{}`. Install again to restart it.",
        file.option()
    ));
    if Manager::HERE == Manager::Systemd {
        remark("It runs while you are logged in. To run it always: `loginctl enable-linger`.");
    }
    Ok(())
}

pub fn uninstall(format: Format) -> Result<()> {
    owner::refuse_inside_a_run()?;
    let service = Manager::HERE.file()?;
    if !service.exists() {
        return format.print(&json!({"removed": false}), "No service is installed.");
    }
    Manager::HERE.stop()?;
    std::fs::remove_file(&service).with_context(|| format!("cannot remove {}", service.display()))?;
    Manager::HERE.forget()?;
    format.print(&json!({"removed": true}), "Stopped and removed the service. The config and the state stay.")
}

pub fn is_installed() -> bool {
    Manager::HERE.file().is_ok_and(|file| file.exists())
}

/// The keys and proxies that this shell has and a service would not.
pub fn unsaved_variables(config: &Config) -> Vec<&'static str> {
    let is_saved = |name: &str, value: String| config.env.get(name).is_some_and(|it| it.expose() == value);
    SAVED.into_iter().filter(|name| variable(name).is_some_and(|value| !is_saved(name, value))).collect()
}

/// By its link on `PATH` where it has one, since a package manager's upgrade moves the file itself.
fn own_path() -> Result<PathBuf> {
    let real = std::env::current_exe()?.canonicalize()?;
    let is_us = |link: &PathBuf| link.is_absolute() && link.canonicalize().is_ok_and(|it| it == real);
    Ok(which::which(env!("CARGO_BIN_NAME")).ok().filter(is_us).unwrap_or(real))
}

fn text_of(path: &Path) -> Result<String> {
    Ok(path
        .to_str()
        .with_context(|| format!("a service cannot hold {path:?}, which is not UTF-8"))?
        .to_owned())
}
