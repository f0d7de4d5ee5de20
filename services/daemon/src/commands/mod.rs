//! The commands that the daemon answers itself, without starting the agent or waiting for its session.

mod choices;
mod exchanges;

use std::path::PathBuf;

use agenthub_protocol::frame::{Abilities, Assignment};
use agenthub_protocol::name::Name;

pub use self::choices::{WorkspaceConfig, check_settings};
use crate::agent::Agent;
use crate::environment::Environment;
use crate::error::Halt;
use crate::state::State;
use crate::{AgentConfig, workspace};

/// What a session has besides its conversation and its files, in whichever workspace it now works.
pub struct Notes {
    dir: PathBuf,
}

/// What the hub is told of an agent. Names only: what they stand for stays here.
pub fn abilities(config: &AgentConfig) -> Abilities {
    let names = ["history", "search", "model", "dir", "delete"];
    Abilities {
        max_access: Some(config.max_access),
        commands: names.iter().filter_map(|name| name.parse().ok()).collect(),
        agent_commands: config.commands.clone(),
    }
}

/// A command's arguments.
pub fn arguments(run: &Assignment) -> &str {
    run.messages.iter().flatten().next().map_or("", |message| message.text.trim())
}

impl Notes {
    pub fn of(run: &Assignment, state: &State) -> Result<Self, Halt> {
        let dir = state.touch_session(&run.session.id, run.access);
        dir.map(|dir| Self { dir })
            .map_err(|error| Halt::local("workspace", "open the session's folder", &error))
    }
}

pub async fn answer(
    name: &Name,
    run: &Assignment,
    agent: &Agent,
    state: &State,
    environment: &Environment,
) -> Result<String, Halt> {
    let notes = Notes::of(run, state)?;
    let done = match name.as_str() {
        "history" => notes.history(run),
        "search" => notes.search(run),
        "model" => notes.choose_model(run, &agent.config),
        "dir" => notes.choose_workspace(run, &agent.config),
        "delete" => workspace::erase(state, environment, |id| choices::belongs_to(id, &run.session.id))
            .await
            .map(|()| "The session is deleted. Any branch that it made is still there.".to_owned()),
        _ => return Err(Halt::failed("unknown_command", "The daemon has no such command.")),
    };
    done.map_err(|error| Halt::local("command", "read or change the session's files", &error))
}
