//! Commands that only the agent's machine can answer. Each becomes a run, so none goes unanswered.

use agenthub_protocol::frame::{Abilities, Cause};

use super::Done;
use crate::catalog::DaemonId;
use crate::mention::Invocation;
use crate::record::{Conversation, Session};
use crate::rules::Pass;
use crate::rules::wake::Sender;

const MAX_HELD: usize = 16;

impl Pass<'_> {
    /// The daemon that has the sender's history, or else the likeliest to get it.
    pub(super) fn daemon_for(&self, sender: &Sender) -> Option<DaemonId> {
        let (agent, current) =
            (&sender.agent.name, self.rows.sessions.get(&sender.key).and_then(Session::current));
        let offers_it =
            |id: &&DaemonId| self.rows.links.get(id).is_some_and(|link| link.agents.contains(agent));
        let daemons = self.catalog.daemons_for(agent).iter().filter(offers_it).copied();
        daemons.max_by_key(|id| {
            (current.is_some_and(|it| it.daemon == Some(*id)), self.socket_of(*id).is_some())
        })
    }

    pub(super) fn abilities(&self, sender: &Sender) -> Abilities {
        let link = self.daemon_for(sender).and_then(|daemon| self.rows.links.get(&daemon));
        link.and_then(|link| link.abilities.get(&sender.agent.name)).cloned().unwrap_or_default()
    }

    /// Goes to the daemon at once, or not at all: nobody wants `/history` answered tomorrow.
    pub(super) fn pass_to_daemon(
        &mut self,
        sender: &Sender,
        command: &Invocation,
        about: Option<&Conversation>,
    ) -> Done {
        let agent = &sender.agent.name;
        let is_able = |daemon: &DaemonId| {
            let link = self.rows.links.get(daemon).filter(|link| link.commands_held < MAX_HELD);
            let abilities = link.and_then(|link| link.abilities.get(agent));
            self.socket_of(*daemon).is_some()
                && abilities.is_some_and(|it| it.commands.contains(&command.name))
        };
        let Some(daemon) = about.map_or(self.daemon_for(sender), |it| it.daemon).filter(is_able) else {
            return format!(
                "Only {agent}'s machine can answer that, and it is offline or busy. Ask again later."
            )
            .into();
        };
        self.run_command(sender, command, Cause::Command { name: command.name.clone() }, daemon, about)
    }

    /// Waits its turn in the session, like any request.
    pub(super) fn pass_to_agent(&mut self, sender: &Sender, command: &Invocation) -> Done {
        let Some(daemon) = self.daemon_for(sender) else { return Done::default() };
        self.run_command(sender, command, Cause::AgentCommand { name: command.name.clone() }, daemon, None)
    }

    fn run_command(
        &mut self,
        sender: &Sender,
        command: &Invocation,
        cause: Cause,
        daemon: DaemonId,
        about: Option<&Conversation>,
    ) -> Done {
        let input = match self.reworded(sender, &command.arguments) {
            Ok(input) => input,
            Err(done) => return done,
        };
        // What a command sets is kept on that machine, so the session stays there.
        if let Some(current) =
            self.open_session(&sender.key).conversations.last_mut().filter(|_| about.is_none())
        {
            current.move_to(daemon);
            self.requeue_first(&sender.key);
        }
        self.start_or_join(sender, input, Some(cause), about.map(|it| &it.id)).into()
    }
}
