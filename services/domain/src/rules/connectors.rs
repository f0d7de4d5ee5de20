//! What the hub keeps for a connector. The connector itself runs in the ingress and the courier.

use std::collections::BTreeMap;
use std::sync::Arc;

use agenthub_protocol::action::Custom;
use agenthub_protocol::callback::CallbackBody;
use agenthub_protocol::connector::{Connector, Fault, PULL_REQUEST};
use agenthub_protocol::id::{DeliveryId, RunId};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::RunState;
use agenthub_protocol::problem::Problem;

use super::Pass;
use crate::catalog::Platform;
use crate::command::Answer;
use crate::record::{Connection, DeliveryStage, Run};

/// The cursor of the moment from which comments count, in Unix milliseconds.
const SINCE: &str = "since";
const MOST_CURSORS: usize = 500;

/// A fault is the cause for each part that has one, and empty for a part that works.
#[derive(Debug)]
pub struct ConnectionReport {
    pub key_id: String,
    pub cursors: BTreeMap<String, String>,
    pub faults: BTreeMap<String, String>,
}

fn forge_of(platform: &Platform) -> Option<&Connector> {
    platform.spec.connector.as_ref().filter(|it| it.kind.is_forge())
}

impl Pass<'_> {
    /// For a connector that is new, changed or gone. A new key ends all that runs on the old settings.
    pub(super) fn restart_connection(&mut self, platform: &mut Platform, before: Option<&Connector>) {
        platform.secrets.rotate(self.new_secret(), self.now, self.now);
        let Some(connector) = &platform.spec.connector else {
            return self.rows.connections.delete(platform.id);
        };
        let kept = before
            .filter(|it| it.is_same_site(connector))
            .and_then(|_| self.rows.connections.get(&platform.id));
        let cursors =
            kept.map_or_else(|| [(SINCE.to_owned(), self.now.0.to_string())].into(), |it| it.cursors.clone());
        self.rows.connections.put(platform.id, Connection { cursors, ..Connection::default() });
    }

    pub(super) fn take_connection_report(&mut self, report: &ConnectionReport) -> Result<Answer, Problem> {
        let platform = self.signer(&report.key_id)?;
        let before = self.rows.connections.get(&platform.id).cloned().unwrap_or_default();
        let mut it = before.clone();
        it.cursors.extend(report.cursors.clone());
        it.has_started |= !report.faults.is_empty();
        for (part, cause) in &report.faults {
            let earlier =
                it.faults.iter().position(|it| it.part == *part).map(|index| it.faults.remove(index));
            let since = earlier.as_ref().map_or_else(|| self.now.into(), |it| it.since);
            it.faults.extend((!cause.is_empty()).then(|| Fault {
                part: part.clone(),
                cause: cause.clone(),
                since,
            }));
        }
        it.faults.sort_by(|a, b| a.part.cmp(&b.part));
        if it.faults.is_empty() != before.faults.is_empty() {
            let reason = it.faults.first().map(|it| format!("{}: {}", it.part, it.cause));
            let kind = if reason.is_some() { "platform.unhealthy" } else { "platform.healthy" };
            self.record(
                kind,
                Decision { platform: Some(platform.name.clone()), reason, ..Decision::default() },
            );
        }
        // Only an empty report asks for them. A forge saves one for each of its repositories.
        let is_question = report.cursors.is_empty() && report.faults.is_empty();
        let cursors = if is_question { it.cursors.clone() } else { Default::default() };
        if it != before {
            self.rows.connections.put(platform.id, it);
        }
        Ok(Answer::Cursors(cursors))
    }

    /// A forge with no list polls the repositories that have sent a signed webhook. Those that its account
    /// can see would not do: a stranger can add the account to a repository of their own.
    pub(super) fn note_repository(&mut self, platform: &Platform, channel: Option<&Key>) {
        let Some(repository) =
            channel.filter(|_| forge_of(platform).is_some_and(|it| it.channels.is_empty()))
        else {
            return;
        };
        let key = format!("repository {repository}");
        let is_new = |it: &Connection| !it.cursors.contains_key(&key) && it.cursors.len() < MOST_CURSORS;
        if self.rows.connections.get(&platform.id).is_some_and(is_new)
            && let Some(it) = self.rows.connections.get_mut(&platform.id)
        {
            it.cursors.insert(key, self.now.0.to_string());
        }
    }

    /// Takes a request for a pull request out of its thread's line, in place of any earlier one.
    pub(super) fn defer_if_pull_request(
        &mut self,
        run: &mut Run,
        custom: &Custom,
        delivery: Option<&DeliveryId>,
    ) {
        let is_forge = self.catalog.platform(run.place.platform).is_some_and(|it| forge_of(it).is_some());
        let Some(id) = delivery.filter(|_| is_forge && custom.name.as_str() == PULL_REQUEST) else { return };
        let Some(mut delivery) = self.rows.deliveries.get(id).cloned() else { return };
        self.leave_outbox(&delivery);
        delivery.stage = DeliveryStage::Blocked;
        self.rows.deliveries.put(id.clone(), delivery);
        if let Some(earlier) = run.pull_request.replace(id.clone()) {
            self.erase_delivery(&earlier, "replaced");
        }
    }

    /// Sends it on with the branch that the run has pushed, if any.
    pub(super) fn release_pull_request(&mut self, id: &RunId) -> Option<()> {
        self.rows.runs.get(id).filter(|run| run.ended_at.is_some() && run.pull_request.is_some())?;
        let run = self.rows.runs.get_mut(id)?;
        let (id, has_completed) = (run.pull_request.take()?, run.state == RunState::Completed);
        let pushed = run.evidence.as_ref().filter(|it| it.contains_key("pushed"));
        let branch = pushed.and_then(|it| it.get("branch")).cloned().unwrap_or_default();
        if !has_completed {
            self.erase_delivery(&id, "run_did_not_complete");
            return None;
        }
        let (delivery, callback) =
            self.rows.deliveries.get(&id).cloned().zip(self.rows.callbacks.get_mut(&id))?;
        if let CallbackBody::Custom(custom) = &mut Arc::make_mut(callback).body {
            custom.input.as_object_mut()?.insert("branch".to_owned(), branch);
        }
        self.join_outbox(true, delivery);
        Some(())
    }
}
