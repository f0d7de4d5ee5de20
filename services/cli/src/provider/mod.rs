//! `agenthub provider`: the commands of whoever runs a cluster. They use only the SDK.

mod instances;
mod plans;
mod reports;

use agenthub_protocol::credential::{Token, TokenKind};
use agenthub_protocol::problem::Code;
use agenthub_sdk::{Error, Provider};
use anyhow::{Context, Result, anyhow, ensure};

use crate::environment::{PROVIDER_TOKEN, URL, variable};
use crate::output::Format;
use crate::owner;

#[derive(clap::Subcommand)]
#[command(after_help = format!("Set {URL} to the cluster's root, and {PROVIDER_TOKEN} to its `provider.token`."))]
pub enum Command {
    #[command(flatten)]
    Instance(instances::Verb),
    /// Manage plans: the limits that instances are sold with
    #[command(subcommand)]
    Plan(plans::Verb),
    /// Report usage by UTC day and instance
    Usage(reports::UsageArgs),
    /// Show what was done to instances and plans, newest first
    Audit(reports::AuditArgs),
    /// Print a one-time link to the provider's pages of the web console
    Console,
    /// Print a one-time link with which somebody can sign up and create instances
    Invite,
}

pub async fn run(command: Command, format: Format) -> Result<()> {
    let (url, token) = variable(URL).zip(variable(PROVIDER_TOKEN)).with_context(|| {
        format!("set {URL} to the cluster's root, and {PROVIDER_TOKEN} to its `provider.token`")
    })?;
    let token = Token::new(&token);
    ensure!(
        token.is(TokenKind::Provider) && token.expose().bytes().all(|byte| byte.is_ascii_graphic()),
        "{PROVIDER_TOKEN} is not a provider token, which is one word that starts with `{}`",
        TokenKind::Provider.prefix()
    );
    let provider = Provider::new(&url, token).context(URL)?;
    let show = |link: Result<_, Error>| owner::console::show(&link?, format);
    let outcome = match command {
        Command::Instance(verb) => instances::run(verb, &provider, format).await,
        Command::Plan(verb) => plans::run(verb, &provider, format).await,
        Command::Usage(args) => reports::usage(args, &provider, format).await,
        Command::Console => show(provider.console_link().await),
        Command::Invite => show(provider.invite().await),
        Command::Audit(args) => reports::audit(args, &provider, format).await,
    };
    outcome.map_err(|error| advise(error, &url))
}

fn advise(error: anyhow::Error, url: &str) -> anyhow::Error {
    let wrong_url = || anyhow!("{error}. Check that {url} (from {URL}) is the root of a cluster");
    match error.downcast_ref() {
        Some(Error::Refused(problem)) if problem.code == Code::Unauthorized => {
            anyhow!("{url} refused the provider token (from {PROVIDER_TOKEN})")
        }
        // A missing instance or plan has been given its own advice by now.
        Some(Error::Refused(problem)) if problem.code == Code::NotFound => wrong_url(),
        Some(Error::Status(_) | Error::Decode(_)) => wrong_url(),
        _ => owner::advise(error, url, URL),
    }
}
