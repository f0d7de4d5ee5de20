//! The owner's verbs of `agenthub daemon`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use agenthub_protocol::credential::Token;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{Daemon, DaemonSpec, NameQuery, PairingCode};
use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use toml::{Table, toml};

use super::connection::Connection;
use super::listing::{Paging, Record, ensure_new, is_missing, joined, local_time, or_list, removed, show};
use crate::files;
use crate::options::Overlap;
use crate::output::{Format, quoted, remark};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Print the `agenthub connect` line for a daemon's machine, and register the daemon if it is new
    Pair {
        name: Name,
        /// All the agents that it may serve; a new daemon needs this
        #[arg(long = "agent", visible_alias = "agents", value_name = "NAME,…", value_delimiter = ',')]
        agents: Vec<Name>,
    },
    /// Register a daemon, and print its config file with the token in it
    Add {
        name: Name,
        #[command(flatten)]
        agents: Agents,
        /// The git repository that the agents work in, on the daemon's machine
        #[arg(long, value_name = "DIR", default_value = ".")]
        workspace: PathBuf,
        /// Write the config to this new file, which only you can read
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Change the agents that a daemon may serve
    Set {
        name: Name,
        #[command(flatten)]
        agents: Agents,
    },
    /// List the daemons, and whether they are online
    List(Paging),
    /// Show one daemon
    Show { name: Name },
    /// Print a new token for a daemon
    Rotate {
        name: Name,
        #[command(flatten)]
        overlap: Overlap,
    },
    /// Disconnect a daemon for good. Its runs fail
    Remove { name: Name },
}

#[derive(clap::Args)]
pub struct Agents {
    /// All the agents that it may serve
    #[arg(
        long = "agent",
        visible_alias = "agents",
        value_name = "NAME,…",
        value_delimiter = ',',
        required = true
    )]
    names: Vec<Name>,
}

impl From<Agents> for DaemonSpec {
    fn from(agents: Agents) -> Self {
        Self { agents: agents.names.into_iter().collect() }
    }
}

pub async fn run(verb: Verb, hub: &Connection, format: Format) -> Result<()> {
    let owner = &hub.owner;
    match verb {
        Verb::Pair { name, agents } => pair(hub, &name, agents, format).await,
        Verb::Add { name, agents, workspace, output } => {
            add(hub, &name, agents.into(), workspace, output, format).await
        }
        Verb::Set { name, agents } => {
            owner.daemon(&name).await.map_err(or_list::<Daemon>)?;
            show(&owner.put_daemon(&name, &agents.into()).await?, format)
        }
        Verb::List(paging) => {
            paging.list(format, async |cursor, limit| owner.daemons(&NameQuery { cursor, limit }).await).await
        }
        Verb::Show { name } => show(&owner.daemon(&name).await.map_err(or_list::<Daemon>)?, format),
        Verb::Rotate { name, overlap } => {
            show(&owner.rotate_daemon(&name, &overlap.rotation()).await.map_err(or_list::<Daemon>)?, format)?;
            let fate = overlap.fate_of("token");
            remark(format_args!("\n{fate} Put the new one in the daemon's config file, and restart it."));
            Ok(())
        }
        Verb::Remove { name } => {
            owner.delete_daemon(&name).await.map_err(or_list::<Daemon>)?;
            removed(name, format)
        }
    }
}

async fn pair(hub: &Connection, name: &Name, agents: Vec<Name>, format: Format) -> Result<()> {
    if !agents.is_empty() {
        hub.owner.put_daemon(name, &Agents { names: agents }.into()).await?;
    }
    let PairingCode { code, expires_at } = match hub.owner.pairing_code(name).await {
        Err(error) if is_missing(&error) => {
            bail!("there is no daemon `{name}` yet. Name its agents to create it, as in `--agent claude`")
        }
        other => other?,
    };
    let (url, code) = (hub.url(), code.expose());
    let line = format!("agenthub connect {} {code}", quoted(url));
    format.print(&json!({"url": url, "code": code, "expires_at": expires_at, "command": line}), &line)?;
    remark(format_args!(
        "\nRun that on the agents' machine, in the repository that they should work in. It works once, until {}, \
         and then revokes any older token of `{name}`.",
        local_time(expires_at)
    ));
    if ["://127.", "://localhost", "://[::1]", "://0.0.0.0"].iter().any(|host| url.contains(host)) {
        remark("On another machine, replace the URL with one that reaches this hub from there.");
    }
    Ok(())
}

async fn add(
    hub: &Connection,
    name: &Name,
    spec: DaemonSpec,
    workspace: PathBuf,
    output: Option<PathBuf>,
    format: Format,
) -> Result<()> {
    // Checked first, since the token is shown only once.
    let workspace = std::path::absolute(workspace)?;
    let workspace =
        workspace.to_str().context("TOML cannot hold the workspace's path, which is not UTF-8")?;
    if let Some(file) = &output {
        ensure!(!file.exists(), "{} already exists. Name a new file", file.display());
    }
    ensure_new(name, hub.owner.daemon(name).await)?;

    let daemon = hub.owner.put_daemon(name, &spec).await?;
    let token = daemon.token.as_ref().context("someone else added that daemon at the same moment")?;
    let config = config_file(hub.url(), token, &spec.agents, workspace);
    let Some(file) = output else {
        format.print(&daemon, &config)?;
        remark(
            "\nSave the config in a file that only you can read, then run `agenthub daemon --config FILE`.",
        );
        return Ok(());
    };
    if let Err(error) = files::write_private(&file, &config) {
        // Nobody has the token, so the name must be free for the next try.
        hub.owner.delete_daemon(name).await?;
        return Err(error);
    }
    format.print(&daemon, format_args!("Added {name}. Start it with `agenthub daemon --config {file:?}`."))
}

fn config_file(url: &str, token: &Token, agents: &BTreeSet<Name>, workspace: &str) -> String {
    let token = token.expose();
    let agent = toml! {
        driver = "claude"
        workspace = workspace
        max_access = "write"
    };
    let agents: Table = agents.iter().map(|name| (name.to_string(), agent.clone().into())).collect();
    let (link, agents) = (toml! { url = url token = token }, toml! { agents = agents });
    format!(
        "{link}\n# To run a program of your own instead of Claude Code, which gets the prompt on standard input\n\
         # and prints the reply: driver = \"command\" and command = [\"./program\", \"argument\"].\n{agents}"
    )
}

impl Record for Daemon {
    const NOUN: &str = "daemon";
    const LIST_COMMAND: &str = "daemon list";
    const COLUMNS: &[&str] = &["name", "state", "since", "running", "agents"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("name", self.name.to_string()),
            ("state", if self.online { "online" } else { "offline" }.to_owned()),
            ("since", local_time(self.since)),
            ("running", format!("{}/{}", self.running, self.slots)),
            ("agents", joined(&self.spec.agents)),
            ("token", joined(self.token.as_ref().map(Token::expose))),
        ]
    }
}
