//! `agenthub platform`.

use std::collections::BTreeMap;
use std::time::Duration;

use agenthub_protocol::action::{ActionType, CustomAction};
use agenthub_protocol::json;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::owner::{
    Approvers, NamePattern, NameQuery, Platform, PlatformSpec, Progress, Visibility,
};
use anyhow::{Context, Result, ensure};
use strum::VariantNames;
use url::Url;

use super::connection::Connection;
use super::connector;
use super::listing::{Paging, Record, ensure_new, joined, or_list, removed, rules, show};
use crate::options::{Overlap, Rules, one_of, seconds};
use crate::output::{Format, remark};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Connect a platform: one of your own, or mattermost, gitea, github, slack, linear, discourse, zulip, feishu or feed
    Add {
        name: Name,
        #[command(flatten)]
        fields: Box<Fields>,
    },
    /// Change the given fields of a platform, and keep the rest
    Set {
        name: Name,
        #[command(flatten)]
        fields: Box<Fields>,
    },
    /// List the platforms
    List(Paging),
    /// Show one platform
    Show { name: Name },
    /// Print a new secret for a platform
    Rotate {
        name: Name,
        #[command(flatten)]
        overlap: Overlap,
    },
    /// Try a connector's credentials, and follow one comment there and back
    Test {
        name: Name,
        /// How long to wait for the comment
        #[arg(long, value_name = "DURATION", value_parser = seconds, default_value = "5m")]
        wait: u32,
    },
    /// Print the manifest from which to create an agent's Slack app
    Manifest {
        /// The name that the platform is to have
        name: Name,
        #[arg(long)]
        agent: Name,
        /// For Socket Mode, where Slack cannot reach this hub
        #[arg(long)]
        socket: bool,
    },
    /// Disconnect a platform
    Remove { name: Name },
}

#[derive(clap::Args)]
pub struct Fields {
    /// Where the hub posts its signed callbacks
    #[arg(long, value_name = "URL")]
    callback: Option<Url>,
    /// It only sends triggers: it gets no callbacks and reaches no agent
    #[arg(long, conflicts_with_all = ["callback", "actions", "agents", "custom_actions"])]
    triggers_only: bool,
    /// Whether strangers can comment there, which sets the default access
    #[arg(long, value_parser = one_of::<Visibility>(Visibility::VARIANTS))]
    visibility: Option<Visibility>,
    /// All the agents that it can reach, or '*' for every agent
    #[arg(long = "agent", visible_alias = "agents", value_name = "NAME,…", value_delimiter = ',', num_args = 0..=1)]
    agents: Option<Vec<NamePattern>>,
    /// All the callbacks that it receives; a new platform gets only replies
    #[arg(long = "action", visible_alias = "actions", value_name = "TYPE,…", value_delimiter = ',')]
    #[arg(value_parser = one_of::<ActionType>(&["reply", "status", "activity", "attachment", "suggestion", "history", "webhook", "state"]))]
    actions: Option<Vec<ActionType>>,
    /// A JSON file with all its own actions, as {"NAME": {"description": …, "schema": …}}
    #[arg(long, value_name = "FILE", value_parser = read_custom_actions)]
    custom_actions: Option<CustomActions>,
    /// How it is shown that a run is under way
    #[arg(long, value_parser = one_of::<Progress>(Progress::VARIANTS))]
    progress: Option<Progress>,
    /// Whether its callbacks wait for `agenthub listen`, instead of being sent
    #[arg(long, value_name = "BOOL")]
    pull: Option<bool>,
    /// Whether it gets a token for watching each run
    #[arg(long, value_name = "BOOL")]
    watch: Option<bool>,
    /// All the roles that may approve what an agent asks to do; a new platform has owner and admin
    #[arg(long = "approver-role", value_name = "ROLE,…", value_delimiter = ',', num_args = 0..=1)]
    approver_roles: Option<Vec<String>>,
    /// All the author ids that may approve, whatever their role
    #[arg(long = "approver-user", value_name = "ID,…", value_delimiter = ',', num_args = 0..=1)]
    approver_users: Option<Vec<Key>>,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    connector: connector::Fields,
}

type CustomActions = BTreeMap<Name, CustomAction>;

fn read_custom_actions(path: &str) -> Result<CustomActions> {
    Ok(json::parse(crate::files::read(path.as_ref())?.as_bytes())?)
}

impl Fields {
    fn new_spec(&self, name: &Name) -> Result<PlatformSpec> {
        let is_own = self.callback.is_some() || self.pull.is_some() || self.triggers_only;
        if let Some(kind) = self.connector.kind(name, is_own) {
            return PlatformSpec::of_connector(kind, self.visibility).context(
                "give `--visibility`: `public` if strangers can get an account there, or else `private`",
            );
        }
        ensure!(is_own, "give `--callback URL` for a platform of your own, or `--kind` for a connector");
        ensure!(
            self.triggers_only || self.agents.is_some(),
            "give `--agent`, with the agents that it can reach"
        );
        let visibility = self.visibility.or(self.triggers_only.then_some(Visibility::Public));
        Ok(PlatformSpec::new(
            None,
            visibility.context("give `--visibility private` or `--visibility public`")?,
            [],
        ))
    }

    fn over(self, mut spec: PlatformSpec, is_new: bool) -> Result<PlatformSpec> {
        if self.triggers_only {
            spec = PlatformSpec { actions: [].into(), ..PlatformSpec::new(None, spec.visibility, []) };
        }
        spec.callback = self.callback.or(spec.callback);
        if let Some(visibility) = self.visibility {
            spec.choose_visibility(visibility);
        }
        spec.agents = self.agents.map_or(spec.agents, FromIterator::from_iter);
        spec.actions = self.actions.map_or(spec.actions, FromIterator::from_iter);
        spec.custom_actions = self.custom_actions.unwrap_or(spec.custom_actions);
        spec.progress = self.progress.unwrap_or(spec.progress);
        spec.pull = self.pull.unwrap_or(spec.pull);
        spec.watch = self.watch.unwrap_or(spec.watch);
        let Approvers { roles, users } = spec.approvers;
        spec.approvers = Approvers {
            roles: self.approver_roles.map_or(roles, FromIterator::from_iter),
            users: self.approver_users.map_or(users, FromIterator::from_iter),
        };
        self.rules.apply(&mut spec.roles, &mut spec.users);
        self.connector.apply(&mut spec, is_new).map(|()| spec)
    }
}

pub async fn run(verb: Verb, hub: &Connection, format: Format) -> Result<()> {
    let owner = &hub.owner;
    let put = async |name: &Name, spec: PlatformSpec, is_new| {
        let (saved, notes) = match spec.connector {
            Some(_) => connector::save(owner, name, spec, is_new).await?,
            None => (owner.put_platform(name, &spec).await?, Vec::new()),
        };
        show(&saved, format)?;
        if saved.spec.visibility == Visibility::Public && !saved.spec.agents.is_empty() {
            remark(
                "\nRuns from a public platform are read-only and sandboxed. For those, the daemon needs an API key \
                 for the agent's model, and never uses a subscription login. `agenthub doctor` checks this.",
            );
        }
        if !notes.is_empty() {
            remark(format_args!("\n{}", notes.join("\n")));
        } else if is_new {
            remark(format_args!(
                "\nGive the platform the URL {} and this secret, which is not shown again.",
                hub.url()
            ));
        }
        anyhow::Ok(())
    };
    match verb {
        Verb::Add { name, fields } => {
            ensure_new(&name, owner.platform(&name).await)?;
            let spec = fields.new_spec(&name)?;
            put(&name, fields.over(spec, true)?, true).await
        }
        Verb::Set { name, fields } => {
            let old = owner.platform(&name).await.map_err(or_list::<Platform>)?;
            put(&name, fields.over(old.spec, false)?, false).await
        }
        Verb::Test { name, wait } => {
            connector::test(owner, &name, Duration::from_secs(wait.into()), format).await
        }
        Verb::Manifest { name, agent, socket } => connector::print_manifest(owner, &name, &agent, socket),
        Verb::List(paging) => {
            paging
                .list(format, async |cursor, limit| owner.platforms(&NameQuery { cursor, limit }).await)
                .await
        }
        Verb::Show { name } => show(&owner.platform(&name).await.map_err(or_list::<Platform>)?, format),
        Verb::Rotate { name, overlap } => {
            let rotated = owner.rotate_platform(&name, &overlap.rotation()).await;
            show(&rotated.map_err(or_list::<Platform>)?, format)?;
            remark(format_args!("\n{} Give the platform the new one.", overlap.fate_of("secret")));
            Ok(())
        }
        Verb::Remove { name } => {
            owner.delete_platform(&name).await.map_err(or_list::<Platform>)?;
            removed(name, format)
        }
    }
}

impl Record for Platform {
    const NOUN: &str = "platform";
    const LIST_COMMAND: &str = "platform list";
    const COLUMNS: &[&str] = &["name", "visibility", "agents", "actions", "callback", "connector", "health"];

    fn fields(&self) -> Vec<(&'static str, String)> {
        let connector = self.spec.connector.as_ref();
        vec![
            ("name", self.name.to_string()),
            ("connector", joined(connector.map(|it| it.kind))),
            ("health", joined(self.health.as_ref().map(connector::describe))),
            ("url", joined(connector.and_then(|it| it.api_url.as_ref()))),
            ("hook-url", joined(&self.hook_url)),
            ("accounts", joined(connector.iter().flat_map(|it| it.accounts.keys()))),
            ("channels", joined(connector.iter().flat_map(|it| &it.channels))),
            ("only-users", joined(connector.iter().flat_map(|it| &it.users))),
            ("callback", joined(&self.spec.callback)),
            ("visibility", self.spec.visibility.to_string()),
            ("agents", joined(&self.spec.agents)),
            ("actions", joined(&self.spec.actions)),
            ("custom-actions", joined(self.spec.custom_actions.keys())),
            ("progress", self.spec.progress.to_string()),
            ("watch", joined(self.spec.watch.then_some(true))),
            ("pull", joined(self.spec.pull.then_some(true))),
            ("roles", rules(&self.spec.roles)),
            ("users", rules(&self.spec.users)),
            ("approver-roles", joined(&self.spec.approvers.roles)),
            ("approver-users", joined(&self.spec.approvers.users)),
            ("key", self.key.clone()),
            ("secret", joined(self.secret.as_ref().map(|secret| secret.expose()))),
        ]
    }
}
