//! The provider's decisions: the instance's state, and the limits of its plan.

use agenthub_protocol::problem::Problem;
use agenthub_protocol::tenancy::InstanceState;

use super::{Nudge, Pass};
use crate::tenancy::check_limit;

impl Pass<'_> {
    pub(super) fn is_active(&self) -> bool {
        self.standing.state == InstanceState::Active
    }

    /// Refuses before anything is accepted. What was accepted is always finished, limit or not.
    pub(super) fn check_room(&self, new_runs: usize, new_bytes: usize) -> Result<(), Problem> {
        let (standing, tally) = (self.standing, &self.out.tally);
        if new_runs > 0 {
            let waiting = standing.waiting_runs + tally.waiting_runs + new_runs as i64;
            check_limit("waiting runs", standing.plan.waiting_runs, waiting)?;
        }
        let stored = standing.stored_bytes + tally.text_bytes + new_bytes as i64;
        check_limit("bytes of storage", standing.plan.storage_bytes, stored)
    }

    pub(super) fn apply_state(&mut self) {
        self.out.state_applied = true;
        let catalog = self.catalog.clone();
        if self.is_active() {
            catalog.platforms().values().for_each(|platform| self.nudge(Nudge::Deliveries(platform.id)));
            self.agenda.daemons.extend(catalog.daemons().values().map(|daemon| daemon.id));
        } else {
            self.turn_all_away();
        }
    }

    pub(super) fn turn_all_away(&mut self) {
        for daemon in self.catalog.clone().daemons().values() {
            if let Some(socket) = self.rows.links.get(&daemon.id).and_then(|link| link.socket.clone()) {
                self.turn_away(&socket);
            }
        }
    }
}
