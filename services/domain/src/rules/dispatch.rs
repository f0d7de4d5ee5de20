//! Leases waiting runs to daemons with free slots, in the transaction that made either ready. A
//! mention for a connected daemon therefore costs one commit, not two.

use agenthub_protocol::Access;
use agenthub_protocol::event::Author;
use agenthub_protocol::frame::Cause;
use agenthub_protocol::id::RunId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::owner::RunState;

use super::notice::Notice;
use super::{Pass, about_run};
use crate::catalog::{Daemon, DaemonId};
use crate::command::Timer;
use crate::effect::Effect;
use crate::record::{Lease, Link, Place, Queue, Run, Socket, Stage};
use crate::rows::Front;

/// Each one can cost the batch another pass, so the rest are left to the next transaction.
const REFUSALS_PER_PASS: usize = 16;

impl Pass<'_> {
    pub(super) fn fill_slots(&mut self) {
        // Cancelling a run at dispatch readies the next of its session, hence the loop.
        while !self.agenda.daemons.is_empty() {
            let mut daemons = Vec::from_iter(std::mem::take(&mut self.agenda.daemons));
            daemons.sort_by_cached_key(|daemon| self.rows.links.get(daemon).map(Link::running));
            for daemon in daemons {
                self.fill(daemon);
            }
        }
    }

    /// The queues that a daemon takes runs from: those of the agents it both offers and may serve.
    pub(super) fn queues_of(daemon: &Daemon, link: &Link) -> Vec<Queue> {
        let agents = link.agents.intersection(&daemon.spec.agents);
        agents
            .flat_map(|agent| [Some(daemon.id), None].map(|daemon| Queue { agent: agent.clone(), daemon }))
            .collect()
    }

    fn fill(&mut self, id: DaemonId) -> Option<()> {
        let socket = self.socket_of(id)?;
        let daemon = self.catalog.daemon(id)?.clone();
        let link = self.rows.links.get(&id)?;
        let mut free = (link.slots as usize).checked_sub(link.running()).filter(|free| *free > 0)?;
        let queues = Self::queues_of(&daemon, link);

        let mut candidates: Vec<&RunId> = Vec::new();
        let mut more_wait = false;
        for queue in &queues {
            let front = Front::at_least(free, queue.clone());
            let stored = self.rows.queued.get(&front);
            more_wait |= stored.is_some_and(|runs| runs.len() == front.limit);
            candidates.extend(stored.into_iter().chain(self.agenda.newly_queued.get(queue)).flatten());
        }
        candidates.sort_unstable();
        for id in candidates.into_iter().cloned().collect::<Vec<_>>() {
            if self.agenda.refused_at_dispatch == REFUSALS_PER_PASS {
                more_wait = true;
                break;
            }
            let still_queued = |run: &&Run| run.queue.as_ref().is_some_and(|queue| queues.contains(queue));
            let Some(mut run) = self.rows.runs.get(&id).filter(still_queued).cloned() else { continue };
            if self.refreshes_history_first(&mut run) {
                self.agenda.refused_at_dispatch += 1;
            } else if self.recheck_policy(&mut run) {
                self.lease(&mut run, &daemon, &socket);
                free -= 1;
            } else {
                self.agenda.refused_at_dispatch += 1;
                self.stop(&mut run, RunState::Cancelled, "not_allowed", &Notice::AccessLost);
            }
            self.save_run(run);
            if free == 0 {
                return Some(());
            }
        }
        if more_wait {
            self.out.effects.push(Effect::Continue(Timer::FillSlots(id)));
        }
        Some(())
    }

    /// Whether anyone who woke the run still has its access. Those who do not are demoted.
    pub(super) fn recheck_policy(&self, run: &mut Run) -> bool {
        if let Some(Cause::Router { rule, .. }) = &run.cause {
            // It speaks on no platform, so no platform's policy applies.
            let is_wanted = self.router_of(rule).is_some_and(|(_, agent)| agent.id == run.agent_id);
            return is_wanted && self.orphaned(run).is_none();
        }
        for waker in &mut run.wakers {
            waker.demoted = self.access_now(&run.place, &waker.author) < run.access;
        }
        let is_wanted = match &run.cause {
            Some(Cause::Handoff { from }) => {
                self.catalog.takers_of(from).iter().any(|it| it.id == run.agent_id)
            }
            Some(Cause::Trigger { rule, .. }) => self.catalog.rules().allows(rule, run),
            _ => true,
        };
        is_wanted && self.orphaned(run).is_none() && run.wakers.iter().any(|waker| !waker.demoted)
    }

    pub(super) fn access_now(&self, place: &Place, author: &Author) -> Access {
        self.catalog.access(place.platform, &place.agent, author)
    }

    /// Whoever makes a command has seen that its session's daemon can be reached.
    pub(super) fn lease_command(&mut self, run: &mut Run) {
        let daemon = self.conversation(run).and_then(|it| self.catalog.daemon(it.daemon?)).cloned();
        match daemon.and_then(|daemon| Some((self.socket_of(daemon.id)?, daemon))) {
            Some((socket, daemon)) => self.lease(run, &daemon, &socket),
            None => self.stop(run, RunState::Failed, "offline", &Notice::Failed("Its machine is offline.")),
        }
    }

    fn lease(&mut self, run: &mut Run, daemon: &Daemon, socket: &Socket) {
        self.conversation_mut(run).into_iter().for_each(|conversation| conversation.move_to(daemon.id));
        let mut access = run.most_access();
        if let Some(link) = self.rows.links.get_mut(&daemon.id) {
            link.held.push(run.id.clone());
            link.commands_held += usize::from(run.is_daemon_command());
            access = link
                .abilities
                .get(&run.place.agent)
                .and_then(|it| it.max_access)
                .map_or(access, |most| most.min(access));
        }
        run.progress = None;
        run.state = RunState::Running;
        run.queue = None;
        run.active_at = self.now;
        run.lease = Some(Lease {
            attempt: run.attempt().attempt + 1,
            daemon: daemon.id,
            daemon_name: daemon.name.clone(),
            at: self.now,
            access,
            stage: Stage::Offered,
        });
        self.offer(run, socket, false);
        self.record("run.started", Decision { daemon: Some(daemon.name.clone()), ..about_run(run) });
    }
}
