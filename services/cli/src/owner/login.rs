//! `agenthub login` and `agenthub logout`.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use agenthub_protocol::credential::Token;
use agenthub_sdk::Hub;
use anyhow::{Context, Result};
use serde_json::json;

use super::connection::{Credentials, Keeper, advise, login_file, refuse_inside_a_run};
use crate::files;
use crate::output::Format;

/// Far longer than any token.
const INPUT_LIMIT: u64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The instance URL, such as https://hub.example.com
    url: String,
    /// Read the owner token from this file instead of standard input
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

pub async fn login(args: Args, format: Format) -> Result<()> {
    refuse_inside_a_run()?;
    let url = Hub::new(&args.url)?.url().to_owned();
    // Never an argument, which other users could read in the process list.
    let token = match &args.token_file {
        Some(file) => files::read(file)?,
        None if io::stdin().is_terminal() => rpassword::prompt_password("Owner token: ")?,
        None => io::read_to_string(io::stdin().take(INPUT_LIMIT)).context("cannot read standard input")?,
    };
    let credentials = Credentials { url, token: Token::new(&token) };
    let url = &credentials.url;
    credentials.client()?.settings().await.map_err(|error| advise(error.into(), url, "this command"))?;
    let keeper = Keeper::Login(login_file()?);
    keeper.write(&credentials)?;
    format.print(&json!({"url": url}), format_args!("Logged in to {url}. The token is saved in {keeper}."))
}

pub fn logout(format: Format) -> Result<()> {
    refuse_inside_a_run()?;
    let file = login_file()?;
    let was_saved = file.exists();
    if was_saved {
        std::fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
    }
    format
        .print(&json!({"removed": was_saved}), if was_saved { "Logged out." } else { "No login was saved." })
}
