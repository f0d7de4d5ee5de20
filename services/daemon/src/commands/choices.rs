//! `/model` and `/dir`. A thread chooses by name, among what the owner listed.

use std::borrow::Cow;
use std::path::PathBuf;
use std::{fs, io};

use agenthub_protocol::Access;
use agenthub_protocol::frame::Assignment;
use agenthub_protocol::id::{RunId, SessionId};
use agenthub_protocol::limits::DECLARED_COMMANDS;
use agenthub_protocol::name::{Name, fold};
use serde::{Deserialize, Serialize};

use super::{Notes, arguments};
use crate::agent::Agent;
use crate::error::Halt;
use crate::{AgentConfig, Driver, state, text, workspace};

const FILE: &str = "choices.json";
const KEPT: usize = 256;
const DEFAULT: &str = "default";

/// Another workspace of an agent. It inherits none of the first one's settings.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkspaceConfig {
    pub path: PathBuf,
    #[serde(default)]
    pub copy: Vec<PathBuf>,
    pub setup: Option<String>,
    pub push: Option<String>,
    /// Without one, `read` sessions can neither choose the workspace nor see its name.
    pub read_ref: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Choices {
    model: Option<String>,
    workspace: Option<Name>,
}

impl WorkspaceConfig {
    pub(crate) fn applied_to(&self, config: &AgentConfig) -> AgentConfig {
        let Self { path, copy, setup, push, read_ref } = self.clone();
        let read_ref = read_ref.unwrap_or_else(workspace::default_read_ref);
        AgentConfig { workspace: path, copy, setup, push, read_ref, ..config.clone() }
    }
}

pub fn check_settings(config: &AgentConfig) -> Result<(), String> {
    for (name, other) in &config.workspaces {
        if name.as_str() == DEFAULT {
            return Err(format!("`{DEFAULT}` stands for `workspace`: give `workspaces.{name}` another name"));
        } else if !other.path.is_dir() {
            return Err(format!("`workspaces.{name}`: there is no directory {}", other.path.display()));
        }
        workspace::check_settings(&other.applied_to(config))
            .map_err(|why| format!("`workspaces.{name}`: {why}"))?;
    }
    match config.driver {
        Driver::Command if !config.models.is_empty() => {
            Err("the `command` driver has no `models`".to_owned())
        }
        Driver::Codex if !config.commands.is_empty() => {
            Err("Codex takes no `commands` from a daemon".to_owned())
        }
        _ if config.commands.len() > DECLARED_COMMANDS => {
            Err(format!("`commands` may list {DECLARED_COMMANDS}"))
        }
        _ => Ok(()),
    }
}

/// Each workspace of a session is a session of its own here, with its own conversation and branch.
fn in_workspace(session: &SessionId, workspace: &Name) -> SessionId {
    SessionId::from_suffix(format!("{}-{}", family(session), text::short_hash(workspace.as_str(), 16)))
}

pub fn belongs_to(local: &SessionId, session: &SessionId) -> bool {
    local == session || local.as_str().contains(&family(session))
}

fn family(session: &SessionId) -> String {
    text::short_hash(session.as_str(), 32)
}

fn open_to(config: &AgentConfig, access: Access) -> impl Iterator<Item = (&Name, &WorkspaceConfig)> {
    config.workspaces.iter().filter(move |(_, it)| access == Access::Write || it.read_ref.is_some())
}

impl Notes {
    /// Each with the command that made it, oldest first.
    fn all_choices(&self) -> Vec<(RunId, Choices)> {
        let stored = fs::read(self.dir.join(FILE)).ok();
        stored.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    /// A request that was already waiting keeps what it was asked under. Ids sort by age.
    fn choices(&self, run: &Assignment) -> Choices {
        let before = self.all_choices().into_iter().rfind(|(made_by, _)| *made_by < run.run);
        before.map(|(_, choices)| choices).unwrap_or_default()
    }

    pub fn has_choices(&self) -> bool {
        self.dir.join(FILE).exists()
    }

    /// Waits for the disk without yielding, so that a request of the same comment finds the choice made.
    fn keep(&self, run: &Assignment, choices: Choices) -> io::Result<()> {
        let mut all = self.all_choices();
        all.push((run.run.clone(), choices));
        all.sort_by(|(a, _), (b, _)| a.cmp(b));
        state::replace_file(
            &self.dir.join(FILE),
            &serde_json::to_vec(&all[all.len().saturating_sub(KEPT)..])?,
        )
    }

    /// The agent as this session has chosen it, and the session's name on this machine.
    pub fn apply<'a>(&self, agent: &'a Agent, run: &Assignment) -> Result<(Cow<'a, Agent>, SessionId), Halt> {
        let (Choices { model, workspace }, config) = (self.choices(run), &agent.config);
        let (mut chosen, mut session) = (Cow::Borrowed(agent), run.session.id.clone());
        if let Some(name) = workspace {
            // Going back to the first workspace unasked would do the work in the wrong project.
            let gone = || {
                Halt::failed(
                    "workspace",
                    "This session's workspace is no longer listed. Choose one with `/dir`.",
                )
            };
            let (_, other) = open_to(config, run.access).find(|(it, _)| **it == name).ok_or_else(gone)?;
            chosen.to_mut().config = other.applied_to(config);
            session = in_workspace(&session, &name);
        }
        if let Some(model) = model.filter(|model| config.models.contains(model)) {
            chosen.to_mut().config.model = Some(model);
        }
        Ok((chosen, session))
    }

    pub(super) fn choose_model(&self, run: &Assignment, config: &AgentConfig) -> io::Result<String> {
        let mut choices = self.choices(run);
        choices.model.take_if(|model| !config.models.contains(model));
        let (is_changed, words) = choose("model", &mut choices.model, &config.models, arguments(run));
        if is_changed {
            self.keep(run, choices)?;
        }
        Ok(words)
    }

    pub(super) fn choose_workspace(&self, run: &Assignment, config: &AgentConfig) -> io::Result<String> {
        let mut choices = self.choices(run);
        let listed: Vec<_> = open_to(config, run.access).map(|(name, _)| name.clone()).collect();
        let (is_changed, words) = choose("workspace", &mut choices.workspace, &listed, arguments(run));
        if !is_changed {
            return Ok(words);
        }
        self.keep(run, choices)?;
        Ok(format!("{words} Each workspace has its own conversation and branch."))
    }
}

/// Says whether `wanted` was chosen, and what to answer.
fn choose<T: Clone + ToString>(
    what: &str,
    current: &mut Option<T>,
    listed: &[T],
    wanted: &str,
) -> (bool, String) {
    let name = |option: &Option<T>| option.as_ref().map_or(DEFAULT.to_owned(), T::to_string);
    let options: Vec<_> = [None].into_iter().chain(listed.iter().cloned().map(Some)).collect();
    let wanted = fold(wanted.trim_matches(['`', '"']));
    if let Some(option) = options.iter().find(|option| fold(&name(option)) == wanted) {
        current.clone_from(option);
        return (true, format!("From the next request on, this session's {what} is `{}`.", name(current)));
    }
    let refusal = if wanted.is_empty() {
        String::new()
    } else {
        format!("The agent's owner has listed no such {what}. ")
    };
    let names: Vec<_> = options.iter().map(|option| format!("`{}`", name(option))).collect();
    (
        false,
        format!("{refusal}This session's {what} is `{}`. It can be: {}.", name(current), names.join(", ")),
    )
}
