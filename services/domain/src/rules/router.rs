//! A model picks one of a rule's routes, in a `read` run on the owner's daemon.
//!
//! It reads a stranger's words, so all that it can do is name a route. Its session is its own, so that
//! one trigger cannot sway the choice for the next.

use std::sync::Arc;

use agenthub_protocol::Access;
use agenthub_protocol::frame::Cause;
use agenthub_protocol::id::EventId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::RunState;
use agenthub_protocol::rule::{Route, Router, Rule};

use super::Pass;
use super::start::Start;
use super::triggers::Occasion;
use crate::catalog::Agent;
use crate::record::{Kept, KeptEvent, Place, ReceiptKey, Run, Seen, SessionKey, Triggered};
use crate::routing::{Facts, NO_ROUTE_FITS, chosen_route};

impl Pass<'_> {
    /// The rule's router as it is now, if its agent may run.
    pub(super) fn router_of(&self, rule: &Name) -> Option<(&Router, &Arc<Agent>)> {
        let router = self.catalog.rules().named(rule)?.router.as_ref()?;
        let agent = self.catalog.agents().get(&router.agent)?;
        (agent.spec.max_access != Some(Access::None)).then_some((router, agent))
    }

    pub(super) fn start_router(&mut self, occasion: &Occasion, rule: &Rule, kept: &mut Kept) {
        let Some(router) = &rule.router else { return };
        let (name, cause) = (&rule.name, &occasion.cause);
        // A replay does not ask again for a choice that was made, or is being made.
        match self.seen(&choice(name, &cause.event)).filter(|_| !occasion.again) {
            Some(Seen::Done) => return self.record("router.skipped", occasion.about_rule(name, None)),
            Some(Seen::Route(chosen))
                if let Some(route) = router.routes.iter().find(|it| it.name == *chosen) =>
            {
                return self.take_route(occasion, name, route, kept);
            }
            _ => {}
        }
        let agent = self.router_of(name).map(|(_, agent)| agent.clone()).ok_or("not_allowed");
        let (agent, question) = match agent
            .and_then(|agent| Ok((agent, self.rendering(occasion).question_for(router)?)))
        {
            Ok(ready) => ready,
            Err(why) => {
                return self.record_failure("router.undecided", occasion.about_rule(name, Some(why)), kept);
            }
        };
        let place = Place::new(occasion.source, &agent, occasion.facts.trigger.subject());
        let scope = format!("router {}", self.new_id()).into();
        let mut run = self.new_run(Start {
            key: SessionKey {
                platform: place.platform,
                scope,
                agent: agent.name.clone(),
                access: Access::Read,
            },
            place,
            agent_id: agent.id,
            conversation: None,
            channel: None,
            cause: Some(Cause::Router { rule: name.clone(), event: cause.event.clone() }),
            chain: cause.chain.clone(),
            trace: cause.trace.clone(),
        });
        run.repeats_actions = occasion.again;
        let run = self.begin(run, Arc::new(question));
        kept.awaited += 1;
        self.note(choice(name, &cause.event), Seen::Done);
        self.record(
            "router.started",
            Decision { run: Some(run), agent: Some(agent.name.clone()), ..occasion.about_rule(name, None) },
        );
    }

    /// Call it once for every run that ends.
    pub(super) fn conclude_routing(&mut self, run: &Run, answer: Option<&str>) -> Option<()> {
        let Some(Cause::Router { rule, event }) = &run.cause else { return None };
        let (mut kept, catalog) = (self.rows.kept_events.get(event)?.clone(), self.catalog.clone());
        kept.awaited = kept.awaited.saturating_sub(1);
        if let (KeptEvent::Trigger(trigger), Some(source)) =
            (kept.event.clone(), catalog.platform(kept.platform))
        {
            let cause =
                Triggered { event: event.clone(), chain: run.chain.clone(), trace: run.trace.clone() };
            let facts = Facts { source: &source.name, trigger: &trigger };
            self.hear_router(
                &Occasion { cause, source, facts, again: run.repeats_actions },
                rule,
                run,
                answer,
                &mut kept,
            );
        }
        self.keep(kept);
        Some(())
    }

    fn hear_router(
        &mut self,
        occasion: &Occasion,
        rule: &Name,
        run: &Run,
        answer: Option<&str>,
        kept: &mut Kept,
    ) {
        let catalog = self.catalog.clone();
        let route = match catalog.rules().named(rule).and_then(|rule| rule.router.as_ref()) {
            _ if run.state != RunState::Completed => Err("run_failed"),
            Some(router) => chosen_route(router, answer.unwrap_or_default()),
            None => Err("rule_changed"),
        };
        let about = Decision { run: Some(run.id.clone()), ..occasion.about_rule(rule, route.err()) };
        let choice = choice(rule, &occasion.cause.event);
        self.rows.receipts.delete(choice.clone());
        match route {
            Err(NO_ROUTE_FITS) => self.record("router.undecided", about),
            Err(_) => self.record_failure("router.undecided", about, kept),
            Ok(route) => {
                self.note(choice, Seen::Route(route.name.clone()));
                self.record("router.chose", Decision { route: Some(route.name.clone()), ..about });
                self.take_route(occasion, rule, route, kept);
            }
        }
    }

    fn take_route(&mut self, occasion: &Occasion, rule: &Name, route: &Route, kept: &mut Kept) {
        let plans = self.plan(occasion, rule, Some(&route.name), &route.actions);
        self.carry_out(occasion, plans, kept);
    }
}

fn choice(rule: &Name, event: &EventId) -> ReceiptKey {
    ReceiptKey::action(&format!("router {rule} {event}"))
}
