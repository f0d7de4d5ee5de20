//! The owner has a past event decided again, under today's policy and rules.

use agenthub_protocol::id::EventId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::replay::Reran;

use super::Pass;
use super::accept::Incoming;
use super::triggers::Occasion;
use crate::addressed::Addressed;
use crate::command::{Answer, Prepared};
use crate::explain::outline;
use crate::record::{Chain, Triggered};
use crate::replay::{ONLY_COMMANDS, not_kept};
use crate::routing::Facts;

impl Pass<'_> {
    pub(super) fn rerun(&mut self, id: &EventId, event: &Prepared, again: bool) -> Result<Answer, Problem> {
        let (mut kept, catalog) =
            (self.rows.kept_events.get(id).ok_or_else(not_kept)?.clone(), self.catalog.clone());
        let platform = catalog.platform(kept.platform);
        let platform =
            platform.ok_or_else(|| Problem::new(Code::Conflict, "this event's platform was deleted"))?;
        let first = self.out.decisions.len();
        match event {
            Prepared::Comment(event) => {
                let incoming = Incoming { id: id.clone(), platform, event };
                // A command was for its moment: an old `/stop` or `/approve` must not act on today's runs.
                let Addressed { woken, commanded, .. } = Addressed::by(event, platform, &catalog);
                self.check_room_to_wake(&incoming, &woken)?;
                self.record("event.replayed", Decision { author: None, ..incoming.about() });
                if woken.is_empty() {
                    self.ignore(&incoming, if commanded.is_empty() { "no_mention" } else { ONLY_COMMANDS });
                }
                woken.into_iter().for_each(|agent| _ = self.wake(&incoming, agent));
            }
            Prepared::Trigger(routed) => {
                let Some(outcomes) = catalog.rules().outcomes(routed) else { return Ok(Answer::Outdated) };
                // A person asked for it, so it begins a chain, whatever it came of.
                let cause = Triggered {
                    event: id.clone(),
                    chain: Chain { correlation: id.clone(), hop: 0 },
                    trace: None,
                };
                let facts = Facts { source: &platform.name, trigger: &routed.trigger };
                let occasion = Occasion { cause, source: platform, facts, again };
                let steps = self.plan_steps(&occasion, &outcomes)?;
                self.record("event.replayed", occasion.about());
                self.follow(&occasion, steps, &mut kept);
                self.keep(kept);
            }
        }
        let steps = self.out.decisions[first..].iter().filter_map(outline).collect();
        Ok(Answer::Reran(Reran { event: id.clone(), steps }))
    }
}
