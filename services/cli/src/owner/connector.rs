//! The part of `agenthub platform` that sets up and tests a connector.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stdin};
use std::path::PathBuf;
use std::time::Duration;

use agenthub_protocol::connector::{Account, CheckRequest, Checkup, ConnectorKind, Health, HealthState};
use agenthub_protocol::credential::Token;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{LedgerQuery, NamePattern, Order, Platform, PlatformSpec};
use agenthub_sdk::{ConnectorSetUp, Owner};
use anyhow::{Result, bail, ensure};
use serde_json::json;
use strum::VariantNames;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::files;
use crate::options::{one_of, seconds};
use crate::output::{Format, remark};

const LOOK_EVERY: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Connector")]
pub struct Fields {
    /// Speak to it in its own API [default: its name, where that is a kind and it has no callback]
    #[arg(long, value_parser = one_of::<ConnectorKind>(ConnectorKind::VARIANTS))]
    kind: Option<ConnectorKind>,
    /// Its server, or the feed
    #[arg(long, value_name = "URL")]
    url: Option<Url>,
    /// A TOML or JSON file with the credentials of each agent's account [default: ask]
    #[arg(long, value_name = "FILE")]
    accounts: Option<PathBuf>,
    /// All the channels, repositories, teams or categories that it listens to
    #[arg(long = "channel", visible_alias = "repo", value_name = "NAME,…", value_delimiter = ',', num_args = 0..=1)]
    channels: Option<Vec<String>>,
    /// All the people who can wake an agent there
    #[arg(long = "only-user", value_name = "ID,…", value_delimiter = ',', num_args = 0..=1)]
    only_users: Option<Vec<String>>,
    /// Whether Gitea, GitHub or Discourse can reach this hub. If so, they get a new secret; if not, it only polls
    #[arg(long, value_name = "BOOL")]
    webhook: Option<bool>,
    /// How often it polls, or pings its socket
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    poll: Option<u32>,
}

impl Fields {
    pub fn kind(&self, name: &Name, has_callback: bool) -> Option<ConnectorKind> {
        self.kind.or_else(|| name.as_str().parse().ok().filter(|_| !has_callback))
    }

    /// Gives the connector these fields, and an account for each of the platform's agents.
    pub fn apply(&self, spec: &mut PlatformSpec, is_new: bool) -> Result<()> {
        let Some(it) = &mut spec.connector else {
            let is_given = self.url.is_some()
                || self.accounts.is_some()
                || self.channels.is_some()
                || self.only_users.is_some();
            ensure!(
                !is_given && self.kind.is_none(),
                "those options are for a connector, which is chosen with `platform add --kind`"
            );
            return Ok(());
        };
        ensure!(
            self.kind.is_none_or(|kind| kind == it.kind),
            "a connector cannot change its kind; add another platform"
        );
        it.api_url = self.url.clone().or(it.api_url.take());
        it.channels = self.channels.clone().map_or(std::mem::take(&mut it.channels), FromIterator::from_iter);
        it.users = self.only_users.clone().map_or(std::mem::take(&mut it.users), FromIterator::from_iter);
        it.poll_secs = self.poll.or(it.poll_secs);
        ensure!(it.api_url.is_some() || it.kind.default_url().is_some(), "give `--url`");
        ensure!(!is_new || !it.kind.is_forge() || !it.channels.is_empty(), "give `--repo OWNER/NAME`");
        if let Some(wanted) =
            self.webhook.or(is_new.then_some(true)).filter(|_| it.kind.shares_a_webhook_secret())
        {
            it.webhook_secret = Some(Token::new(&if wanted {
                hex::encode(rand::random::<[u8; 32]>())
            } else {
                String::new()
            }));
        }
        if let Some(file) = &self.accounts {
            let given: BTreeMap<Name, Account> = files::read_document(file)?;
            spec.agents.extend(given.keys().cloned().map(NamePattern::One).filter(|_| is_new));
            for (agent, account) in given {
                let id = account.id.clone().or_else(|| it.accounts.get(&agent)?.id.clone());
                it.accounts.insert(agent, Account { id, ..account });
            }
        }
        it.accounts.retain(|agent, _| NamePattern::any_matches(&spec.agents, agent));
        for agent in spec.agents.iter().filter(|_| self.accounts.is_none() && it.kind != ConnectorKind::Feed)
        {
            if let NamePattern::One(agent) = agent
                && !it.accounts.contains_key(agent)
                && (is_new || stdin().is_terminal())
            {
                it.accounts.insert(agent.clone(), ask_for_account(it.kind, agent)?);
            }
        }
        Ok(())
    }
}

fn ask_for_account(kind: ConnectorKind, agent: &Name) -> Result<Account> {
    ensure!(
        stdin().is_terminal(),
        "give `--accounts FILE`, with a table such as `[{agent}]` that has the account's `token`"
    );
    let ask = |what: &str| {
        rpassword::prompt_password(format!("{what} of {agent}'s account (not shown): "))
            .map(|it| it.trim().to_owned())
    };
    let secret = |what: &str| ask(what).map(|it| (!it.is_empty()).then(|| Token::new(&it)));
    let id =
        kind.required_id().or((kind == ConnectorKind::Linear).then_some("client id")).map(ask).transpose()?;
    let token = secret(if id.is_some() { "secret or API key" } else { "token" })?;
    let socket_token = if kind == ConnectorKind::Slack {
        secret("app-level token, or nothing for the Events API,")?
    } else {
        None
    };
    let webhook_secret = if kind.signs_by_account() && socket_token.is_none() {
        secret("signing secret or encrypt key")?
    } else {
        None
    };
    Ok(Account { id, token, webhook_secret, socket_token })
}

/// Saves a connector and tries it. A new one that cannot work is removed again.
pub async fn save(
    owner: &Owner,
    name: &Name,
    spec: PlatformSpec,
    is_new: bool,
) -> Result<(Platform, Vec<String>)> {
    let ConnectorSetUp { mut checkup, is_saved, webhook_secret, became_public } =
        owner.set_up_connector(name, spec, is_new).await?;
    let otherwise = match (is_saved, is_new) {
        (true, _) => "it was changed, but cannot work",
        (false, true) => "nothing was added",
        (false, false) => "nothing was changed",
    };
    accept(&checkup, otherwise)?;
    if became_public {
        checkup.notes.push("A repository is public, so the platform is too. `--visibility private` would give collaborators write access.".to_owned());
    }
    let accounts = checkup.accounts.iter().map(|(agent, account)| format!("{agent} posts as {account}."));
    let secret =
        webhook_secret.map(|it| format!("The webhook's secret is {}, and is not shown again.", it.expose()));
    let next = is_new
        .then(|| format!("Then try it with `agenthub platform test {name}`."))
        .filter(|_| !checkup.accounts.is_empty());
    Ok((owner.platform(name).await?, accounts.chain(checkup.notes).chain(secret).chain(next).collect()))
}

fn accept(checkup: &Checkup, otherwise: &str) -> Result<()> {
    ensure!(checkup.faults.is_empty(), "{otherwise}, because:\n- {}", checkup.faults.join("\n- "));
    Ok(())
}

pub fn describe(health: &Health) -> String {
    let faults = health.faults.iter().map(|it| format!("{}: {}", it.part, it.cause));
    if health.state == HealthState::Unhealthy {
        format!("unhealthy: {}", Vec::from_iter(faults).join("; "))
    } else {
        health.state.to_string()
    }
}

/// Has a person write a command, which the hub answers with no daemon, and follows it through the ledger.
pub async fn test(owner: &Owner, name: &Name, wait: Duration, format: Format) -> Result<()> {
    let latest = async || {
        owner
            .ledger(&LedgerQuery { order: Some(Order::Desc), limit: Some(200), ..LedgerQuery::default() })
            .await
    };
    let start = latest().await?.items.first().map_or(0, |entry| entry.seq);
    let checkup = owner.check_platform(name, &CheckRequest::default()).await?;
    accept(&checkup, "it cannot work")?;
    let Some(account) = checkup.accounts.values().next() else {
        return format.print(&json!({"works": true}), checkup.notes.join("\n"));
    };
    remark(format_args!("The credentials work. Now write `@{account} /status` on the platform."));

    let follow = async {
        loop {
            let entries =
                latest().await?.items.into_iter().rev().filter(|it| it.seq > start).map(|it| it.decision);
            let entries: Vec<_> = entries.filter(|it| it.platform.as_ref() == Some(name)).collect();
            let wake = entries.iter().position(|it| it.kind.starts_with("wake."));
            for Decision { kind, reason, author, thread, .. } in &entries[wake.unwrap_or(entries.len())..] {
                let reason = reason.as_deref().unwrap_or_default();
                match kind.as_str() {
                    "delivery.delivered" => return Ok(thread.clone()),
                    "delivery.failed" | "delivery.dead" => {
                        bail!("the comment arrived, but the answer could not be posted: {reason}")
                    }
                    "wake.refused" => {
                        let (id, role) = author
                            .as_ref()
                            .map(|it| (it.id.as_str(), it.role.as_deref()))
                            .unwrap_or_default();
                        bail!(
                            "the comment arrived, and was refused ({reason}): its author {id} has the role {}",
                            role.unwrap_or("none")
                        );
                    }
                    _ => {}
                }
            }
            sleep(LOOK_EVERY).await;
        }
    };
    let Ok(thread) = timeout(wait, follow).await else {
        let health = owner.platform(name).await?.health.as_ref().map(describe).unwrap_or_default();
        bail!("no comment was answered in time. The connector is {health}.\n{}", checkup.notes.join("\n"));
    };
    format
        .print(&json!({"works": true, "thread": thread?}), "The comment arrived, and its answer was posted.")
}

pub fn print_manifest(owner: &Owner, name: &Name, agent: &Name, socket: bool) -> Result<()> {
    let hook_url = format!("{}/v1/hooks/{name}", owner.hub().url());
    let manifest = agenthub_connectors::slack_manifest(agent.as_str(), (!socket).then_some(&hook_url));
    Format::Text.print(&manifest, format_args!("{manifest:#}"))
}
