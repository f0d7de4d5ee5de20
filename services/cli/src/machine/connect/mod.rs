//! `agenthub connect URL CODE`.
//!
//! A code works once, so whatever can fail is tried before it is spent.

mod offer;
mod place;

use std::path::PathBuf;

use agenthub_daemon::{AgentConfig, Instance};
use agenthub_protocol::credential::Token;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::Code;
use agenthub_protocol::{Access, VERSION};
use agenthub_sdk::{Error, Hub};
use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::PossibleValuesParser;
use serde_json::json;

use self::offer::Offer;
use self::place::Place;
use super::config_file::{ConfigFile, Draft};
use super::installed::KNOWN;
use super::service;
use crate::environment::variable;
use crate::options::one_of;
use crate::output::{self, Format, remark};
use crate::owner;

#[derive(clap::Args)]
pub struct Args {
    /// The instance URL, as `agenthub daemon pair` printed it
    url: String,
    /// The one-time code
    code: String,
    /// The folder that the agents work in [default: the git repository around this one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Serve only these of the agents that the hub lists for this daemon
    #[arg(long = "agent", visible_alias = "agents", value_name = "NAME,…", value_delimiter = ',')]
    agents: Vec<Name>,
    /// The CLI for agents that are not named after one [default: the first that is installed]
    #[arg(long, value_parser = PossibleValuesParser::new(KNOWN.map(|cli| cli.name)))]
    cli: Option<String>,
    /// A program of your own for every agent: the prompt on standard input, the reply on standard output
    #[arg(long, value_name = "PROGRAM", conflicts_with = "cli")]
    command: Option<PathBuf>,
    /// The most that this instance's runs may do here [default: write]
    #[arg(long, value_name = "ACCESS", value_parser = one_of::<Access>(&["read", "write"]))]
    max_access: Option<Access>,
    /// What to call a further instance in the config [default: from its URL]
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    file: ConfigFile,
}

pub async fn run(args: Args, format: Format) -> Result<()> {
    owner::refuse_inside_a_run()?;
    for name in ["AGENTHUB__DAEMON__URL", "AGENTHUB__DAEMON__TOKEN"] {
        ensure!(variable(name).is_none(), "{name} is set, and would override what pairing writes. Unset it");
    }
    let path = args.file.path()?;
    let mut draft = Draft::open(path.clone())?;
    // The proxy and certificates that the daemon will use.
    super::run::take_on_variables(&draft.config()?)?;
    let hub = Hub::new(&args.url)?;
    let place = Place::find(&draft.config()?, &hub, args.name.as_ref())?;
    let offer = Offer::of(&args, &place)?;
    place.set_link(&mut draft, &hub, &Token::new("ahd_pending"))?;
    draft.config()?.instances().with_context(|| path.display().to_string())?;
    draft.ensure_writable()?;
    let protocol = hub.discover().await.map_err(|error| advise(error, &hub))?.protocol;
    ensure!(
        protocol == VERSION,
        "the hub speaks protocol {protocol} and this program {VERSION}. Update the older"
    );

    let daemon = hub.pair(Token::new(&args.code)).await.map_err(|error| advise(error, &hub))?;
    place.set_link(&mut draft, &hub, &daemon.token.context("the hub sent no token")?)?;
    let mut notes = Vec::new();
    for name in daemon.spec.agents.iter().filter(|name| !place.agents.contains(name)) {
        match offer.as_ref().map_or(Err("pair again with `--workspace DIR`".to_owned()), |it| it.agent(name))
        {
            Ok(agent) => place.add_agent(&mut draft, name, &agent)?,
            Err(why) => notes.push(format!("The hub lists @{name}, which was not added: {why}.")),
        }
    }
    for name in args.agents.iter().filter(|name| !daemon.spec.agents.contains(*name)) {
        notes.push(format!(
            "The hub does not list @{name} for this daemon. See `agenthub daemon set --help`."
        ));
    }
    if offer.is_some() && !place.agents.is_empty() {
        notes.push("The agents that were already in the config keep their settings.".to_owned());
    }
    draft.save().context("the code is spent, so get a new one once this is mended")?;

    let instance = draft.config()?.instances()?.into_iter().find(|it| it.name == place.name);
    let Instance { name, agents, .. } = instance.context("the instance is not in the config")?;
    let rows = agents.iter().map(|(name, agent)| describe(name, agent));
    let (url, file) = (hub.url(), path.to_string_lossy());
    format.print(
        &json!({"url": url, "daemon": daemon.name, "instance": name, "config": file, "agents": agents.keys().collect::<Vec<_>>()}),
        format_args!("Paired with {url} as `{}`. It is the instance `{name}` in {file}.\n\n{}", daemon.name, output::table(rows)),
    )?;
    notes.iter().for_each(remark);
    ensure!(
        !agents.is_empty(),
        "the token is saved, but there is no agent to serve. Mend that, and pair again"
    );
    remark(next_steps(&args.file, agents.values().any(|agent| agent.max_access == Access::Write)));
    Ok(())
}

fn describe(name: &Name, agent: &AgentConfig) -> Vec<String> {
    let program = match &agent.command {
        Some(words) => words.first().cloned().unwrap_or_default(),
        None => offer::word(agent.preset).or_else(|| offer::word(agent.driver)).unwrap_or_default(),
    };
    vec![format!("  @{name}"), program, agent.max_access.to_string(), agent.workspace.display().to_string()]
}

fn next_steps(file: &ConfigFile, may_write: bool) -> String {
    let option = file.option();
    let trust = if may_write {
        "Whoever this instance grants `write` can have these agents act as you.\n"
    } else {
        ""
    };
    let start = if service::is_installed() {
        format!("Restart the service with `agenthub daemon install{option}`.")
    } else {
        format!(
            "Start it with `agenthub daemon{option}`, or for good with `agenthub daemon install{option}`."
        )
    };
    format!("\n{trust}Check the setup with `agenthub doctor{option}`.\n{start}")
}

fn advise(error: Error, hub: &Hub) -> anyhow::Error {
    match error {
        Error::Refused(problem) if problem.code == Code::Unauthorized => anyhow!(
            "{} does not take this code: it is mistyped, used, or over ten minutes old. \
             Get a new one with `agenthub daemon pair NAME`",
            hub.url()
        ),
        other => owner::advise(other.into(), hub.url(), "this command"),
    }
}
