//! Which of an instance's agents a comment is for.

use std::collections::HashSet;

use agenthub_protocol::name::Name;

use crate::catalog::{Agent, Catalog, Platform};
use crate::command::{Addressees, Notification};
use crate::mention::{Invocation, Mentions};
use crate::policy;

/// In one comment, counted once for each agent. They all run inside one commit.
pub(crate) const MAX_COMMANDS: usize = 16;

#[derive(Default)]
pub(crate) struct Addressed<'a> {
    pub woken: Vec<&'a Agent>,
    pub commanded: Vec<(&'a Agent, &'a Invocation)>,
    /// Whom the first command past [`MAX_COMMANDS`] is for.
    pub first_excess: Option<&'a Agent>,
}

impl<'a> Addressed<'a> {
    pub(crate) fn by(event: &'a Notification, platform: &Platform, catalog: &'a Catalog) -> Self {
        let named = |mentions: &Mentions| {
            mentions.agents(|name| event.aliases.get(name).cloned().or_else(|| catalog.agent_named(name)))
        };
        let reached = |names: &[Name]| {
            let mut seen = HashSet::new();
            let names =
                names.iter().filter(|name| policy::reaches(&platform.spec, name) && seen.insert(*name));
            names.filter_map(|name| Some(&**catalog.agents().get(name)?)).collect::<Vec<_>>()
        };
        let mentioned = named(&event.mentions);
        let given = match &event.addressees {
            Addressees::Direct(name) => name.as_slice(),
            Addressees::Listed(names) => names,
            Addressees::Mentioned => {
                let to = |command: &'a Invocation| {
                    reached(&named(&command.to)).into_iter().map(move |agent| (agent, command))
                };
                return Self::new(reached(&mentioned), event.commands.iter().flat_map(to));
            }
        };
        // The platform says who is addressed. The text can only say which of them a command is for.
        let given = reached(given);
        let commands: Vec<(HashSet<_>, _)> =
            event.commands.iter().map(|it| (named(&it.to).into_iter().collect(), it)).collect();
        let is_for = |to: &HashSet<Name>, agent: &Agent| to.is_empty() || to.contains(&agent.name);
        let woken = given.iter().filter(|agent| {
            mentioned.contains(&agent.name) || !commands.iter().any(|(to, _)| is_for(to, agent))
        });
        let commanded = commands.iter().flat_map(|(to, command)| {
            given.iter().filter(move |agent| is_for(to, agent)).map(move |agent| (*agent, *command))
        });
        Self::new(woken.copied().collect(), commanded)
    }

    fn new(woken: Vec<&'a Agent>, mut commands: impl Iterator<Item = (&'a Agent, &'a Invocation)>) -> Self {
        let commanded = commands.by_ref().take(MAX_COMMANDS).collect();
        Self { woken, commanded, first_excess: commands.next().map(|(agent, _)| agent) }
    }
}
