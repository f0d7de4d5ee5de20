//! A daemon's connection. Losing it changes no run: only a `hello` that omits one does.

use std::collections::HashSet;
use std::time::Duration;

use agenthub_protocol::frame::{Abilities, Attempt, Hello, HubFrame, close};
use agenthub_protocol::id::RunId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::limits;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{RunState, SessionState};

use super::notice::Notice;
use super::{Nudge, Pass, about_run};
use crate::catalog::{Daemon, DaemonId};
use crate::command::DaemonReport;
use crate::credential::TokenHash;
use crate::effect::Push;
use crate::record::{Link, Run, Socket, Stage};
use crate::rows::Front;
use crate::time::Millis;

const MAX_NEW_ATTEMPTS: u32 = 3;
const CLOCK_SKEW: Duration = Duration::from_secs(5);
const RENEW_TOKEN_AFTER: Duration = Duration::from_hours(1);

impl Pass<'_> {
    pub(super) fn daemon_report(&mut self, socket: &Socket, report: &DaemonReport) {
        let daemon = socket.daemon;
        let is_current =
            self.rows.links.get(&daemon).is_some_and(|link| link.socket.as_ref() == Some(socket));
        // Read first, so that the run is loaded together with the link.
        if let DaemonReport::Finish(finish, _) = report {
            self.rows.runs.get(&finish.run);
        }
        match report {
            DaemonReport::Hello { token, hello } => self.hello(socket, token, hello),
            DaemonReport::Disconnected(at) if is_current => self.disconnect(daemon, *at),
            DaemonReport::Disconnected(_) => {}
            // The order to close it may have been lost.
            _ if !is_current || self.socket_of(daemon).is_none() => self.turn_away(socket),
            DaemonReport::Finish(finish, mentions) => self.finish(daemon, socket, finish, mentions),
            DaemonReport::Activity(activity) => self.daemon_activity(daemon, activity),
            DaemonReport::Confirmed(attempt) => {
                if let Some(mut run) = self.held_run(daemon, attempt).cloned() {
                    run.set_stage(Stage::Confirmed);
                    self.save_run(run);
                }
            }
        }
    }

    /// The socket on which a daemon can be reached now.
    pub(super) fn socket_of(&self, daemon: DaemonId) -> Option<Socket> {
        let link = self.rows.links.get(&daemon)?;
        let socket = link.socket.as_ref().filter(|socket| self.world.gateways.contains(&socket.gateway))?;
        (self.is_active()
            && self.check_open().is_ok()
            && self.catalog.daemon(daemon)?.tokens.accepts(&link.token, self.now))
        .then(|| socket.clone())
    }

    /// The run whose latest attempt this is, if it was given to this daemon.
    fn leased_run(&self, daemon: DaemonId, attempt: &Attempt) -> Option<&Run> {
        let run = self.rows.runs.get(&attempt.run)?;
        run.lease
            .as_ref()
            .filter(|lease| (lease.daemon, lease.attempt) == (daemon, attempt.attempt))
            .map(|_| run)
    }

    pub(super) fn held_run(&self, daemon: DaemonId, attempt: &Attempt) -> Option<&Run> {
        self.leased_run(daemon, attempt).filter(|run| run.holder().is_some())
    }

    fn hello(&mut self, socket: &Socket, token: &TokenHash, hello: &Hello) {
        let Some(daemon) = self.catalog.daemon_by_token(token, self.now).cloned() else {
            return self.close_revoked(socket, Duration::ZERO);
        };
        let before = self.rows.links.get(&daemon.id).cloned();
        // A `hello` that was held up in a stalled hub must not replace the connection that followed it.
        // A time from the future is some gateway's bad clock, and must not lock the daemon out.
        let was_overtaken =
            |link: &Link| socket.opened_at < link.opened_at && link.opened_at <= self.now + CLOCK_SKEW;
        if !self.is_active() || before.as_ref().is_some_and(was_overtaken) {
            return self.turn_away(socket);
        }
        self.count_connection(before.as_ref(), None);
        if let Some(older) = before.as_ref().and_then(|link| link.socket.as_ref()) {
            let reason = "another connection uses this daemon's token";
            self.push(older, Push::Close { code: close::REPLACED, reason, after: Duration::ZERO });
        }
        let link = Link {
            socket: Some(socket.clone()),
            opened_at: socket.opened_at,
            token: token.clone(),
            agents: hello.agents.iter().cloned().collect(),
            slots: hello.slots.min(limits::SLOTS),
            commands_held: before.as_ref().map_or(0, |link| link.commands_held),
            abilities: hello
                .abilities
                .iter()
                .filter(|(agent, _)| daemon.spec.agents.contains(*agent))
                .map(bounded)
                .collect(),
            held: before.map(|link| link.held).unwrap_or_default(),
            since: self.now,
        };
        let agents = link.agents.intersection(&daemon.spec.agents).cloned().collect();
        let held = link.held.clone();
        self.rows.links.put(daemon.id, link);
        let running = hello
            .running
            .iter()
            .filter(|attempt| self.leased_run(daemon.id, attempt).is_some())
            .cloned()
            .collect();
        self.push(socket, Push::Frame(HubFrame::Welcome { agents, running }));
        self.close_when_token_ends(&daemon);
        self.reconcile(&daemon, socket, &held, &hello.running);
        self.agenda.daemons.insert(daemon.id);
    }

    /// Compares what we think the daemon holds with what it says it holds.
    fn reconcile(&mut self, daemon: &Daemon, socket: &Socket, held: &[RunId], running: &[Attempt]) {
        for attempt in running {
            let may_go_on = |run: &Run| run.is_under_way() || run.stage() == Some(Stage::Finished);
            if !self.leased_run(daemon.id, attempt).is_some_and(may_go_on) {
                self.push(socket, Push::Frame(HubFrame::Cancel(attempt.clone())));
            }
        }
        let running: HashSet<_> = running.iter().collect();
        for id in held {
            let Some(mut run) = self.rows.runs.get(id).cloned() else { continue };
            if running.contains(&run.attempt()) {
                run.set_stage(Stage::Confirmed);
                run.progress.take_if(|(state, _)| *state == SessionState::Stale);
                self.renew_token(&run, socket);
            } else {
                self.release(&mut run, Stage::Dropped);
                self.try_again(&mut run);
            }
            self.save_run(run);
        }
    }

    fn renew_token(&mut self, run: &Run, socket: &Socket) {
        if run.is_under_way() && self.now >= run.active_at + RENEW_TOKEN_AFTER {
            let attempt = run.attempt();
            let token = self.keys.run_token(&attempt, self.now);
            self.push(
                socket,
                Push::Frame(HubFrame::Token { run: attempt.run, attempt: attempt.attempt, token }),
            );
        }
    }

    fn try_again(&mut self, run: &mut Run) {
        if run.ended_at.is_some() {
            return;
        }
        run.lost += 1;
        if run.lost > MAX_NEW_ATTEMPTS || run.is_daemon_command() {
            return self.stop(run, RunState::Failed, "attempts_exhausted", &Notice::AttemptsExhausted);
        }
        self.record("run.requeued", Decision { reason: Some("daemon_lost_it".to_owned()), ..about_run(run) });
        run.state = RunState::Queued;
        self.enqueue(run);
    }

    /// Bills a connection that has ended. We may hear of that late, and an outage is not the owner's time.
    pub(super) fn count_connection(&mut self, link: Option<&Link>, closed_at: Option<Millis>) {
        let Some(Link { socket: Some(socket), since, .. }) = link else { return };
        let last_seen = self.world.gateways_last_seen.get(&*socket.gateway).copied();
        let last_seen = last_seen.filter(|_| !self.world.gateways.contains(&socket.gateway));
        self.out
            .tally
            .add_daemon_time(*since, closed_at.or(last_seen).map_or(self.now, |end| end.min(self.now)));
    }

    fn disconnect(&mut self, id: DaemonId, closed_at: Option<Millis>) {
        self.count_connection(self.rows.links.get(&id).cloned().as_ref(), closed_at);
        let Some(link) = self.rows.links.get_mut(&id) else { return };
        link.socket = None;
        link.since = self.now;
        let queues = self.catalog.daemon(id).map(|daemon| Self::queues_of(daemon, link)).unwrap_or_default();
        // Its runs, held or waiting, now need a timer for the offline notice.
        link.held.clone().iter().for_each(|run| self.retime_session(run));
        let notice_at = self.now.plus_secs(self.catalog.settings().offline_notice_secs);
        for queue in queues {
            if self.rows.queued.get(&Front::at_least(1, queue.clone())).is_some_and(|runs| !runs.is_empty()) {
                self.nudge(Nudge::Queue(queue, notice_at));
            }
        }
    }

    /// Has the gateway close a connection when the token that opened it stops working.
    pub(super) fn close_when_token_ends(&mut self, daemon: &Daemon) {
        let Some(Link { socket: Some(socket), token, .. }) = self.rows.links.get(&daemon.id) else { return };
        let end = daemon
            .tokens
            .live(self.now)
            .find(|(live, _)| *live == token)
            .map_or(Some(self.now), |(_, end)| end);
        if let Some(end) = end {
            self.close_revoked(&socket.clone(), self.now.until(end));
        }
    }

    /// Closes a socket in a way that lets the daemon connect again, and so learn the reason.
    pub(super) fn turn_away(&mut self, socket: &Socket) {
        let reason = "this connection is no longer served";
        self.push(socket, Push::Close { code: close::TRY_AGAIN, reason, after: Duration::ZERO });
    }

    pub(super) fn close_revoked(&mut self, socket: &Socket, after: Duration) {
        self.push(
            socket,
            Push::Close { code: close::REVOKED, reason: "this daemon's token was revoked", after },
        );
    }
}

/// The row is rewritten with every lease, so it must stay small.
fn bounded((agent, abilities): (&Name, &Abilities)) -> (Name, Abilities) {
    let first = |names: &[Name]| names.iter().take(limits::DECLARED_COMMANDS).cloned().collect();
    let Abilities { max_access, commands, agent_commands } = abilities;
    (
        agent.clone(),
        Abilities {
            max_access: *max_access,
            commands: first(commands),
            agent_commands: first(agent_commands),
        },
    )
}
