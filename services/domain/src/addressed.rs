//! Which of an instance's agents a comment is for.

use std::collections::HashSet;

use agenthub_protocol::name::Name;

use crate::catalog::{Agent, Catalog, Platform};
use crate::command::{Addressees, Notification};
use crate::mention::Invocation;
use crate::policy;

#[derive(Default)]
pub(crate) struct Addressed<'a> {
    pub woken: Vec<&'a Agent>,
    pub commanded: Vec<(&'a Agent, &'a Invocation)>,
}

impl<'a> Addressed<'a> {
    pub(crate) fn by(event: &'a Notification, platform: &Platform, catalog: &'a Catalog) -> Self {
        let named = |mentions| catalog.agents_in(mentions);
        let reached = |names: &[Name]| {
            let mut seen = HashSet::new();
            let names =
                names.iter().filter(|name| policy::reaches(&platform.spec, name) && seen.insert(*name));
            names.filter_map(|name| Some(&**catalog.agents().get(name)?)).collect::<Vec<_>>()
        };
        let commands = event.commands.iter();
        let given = match &event.addressees {
            Addressees::Direct(name) => name.as_slice(),
            Addressees::Listed(names) => names,
            Addressees::Mentioned(mentions) => {
                let to = |command: &'a Invocation| {
                    reached(&named(&command.to)).into_iter().map(move |agent| (agent, command))
                };
                return Self { woken: reached(&named(mentions)), commanded: commands.flat_map(to).collect() };
            }
        };
        // The platform says who is addressed. The text can only say which of them a command is for.
        let (mut woken, mut commanded) = (reached(given), Vec::new());
        for command in commands {
            let to = named(&command.to);
            let agents = woken.iter().filter(|agent| to.is_empty() || to.contains(&agent.name));
            commanded.extend(agents.map(|agent| (*agent, command)));
        }
        woken.retain(|agent| commanded.iter().all(|(other, _)| other.id != agent.id));
        Self { woken, commanded }
    }
}
