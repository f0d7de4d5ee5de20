//! A trigger arrives: dedupe it, place it in a chain, and follow the rules that it matched.

use agenthub_protocol::event::Accepted;
use agenthub_protocol::id::EventId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::{Key, Name};
use agenthub_protocol::problem::Problem;
use agenthub_protocol::rule::Rule;

use super::chains::CHAIN_COOLS_AFTER;
use super::deeds::Plan;
use super::{KEPT_FOR_RETRY, Pass};
use crate::budget::{Spend, WakeBudget};
use crate::catalog::Platform;
use crate::record::{Chain, Kept, KeptEvent, ReceiptKey, Seen, ThreadKey, Triggered};
use crate::routing::{Facts, Routed};

const MATCHES_PER_HOUR: u32 = 120;

/// A trigger that is being acted on.
pub(super) struct Occasion<'a> {
    pub cause: Triggered,
    pub source: &'a Platform,
    pub facts: Facts<'a>,
    /// Idempotency keys that are used up hold nothing back.
    pub again: bool,
}

impl Occasion<'_> {
    pub(super) fn about(&self) -> Decision {
        self.cause.link(Decision {
            platform: Some(self.source.name.clone()),
            thread: Some(self.facts.trigger.subject().clone()),
            ..Decision::default()
        })
    }

    pub(super) fn about_rule(&self, rule: &Name, reason: Option<&str>) -> Decision {
        Decision { rule: Some(rule.clone()), reason: reason.map(str::to_owned), ..self.about() }
    }
}

/// A rule, and what it would do or why it failed.
pub(super) type Step<'a> = (&'a Rule, Result<Vec<Plan>, &'a str>);

impl Pass<'_> {
    /// `None` if it was tried against other rules than the instance now has.
    pub(super) fn accept_trigger(
        &mut self,
        key_id: &str,
        webhook_id: &Key,
        routed: &Routed,
    ) -> Result<Option<Accepted>, Problem> {
        let (source, catalog, trigger) = (self.signer(key_id)?, self.catalog.clone(), &*routed.trigger);
        let Some(outcomes) = catalog.rules().outcomes(routed) else { return Ok(None) };
        let thread = ThreadKey { platform: source.id, thread: trigger.subject().clone() };
        let receipt = match &trigger.id {
            Some(id) => ReceiptKey::in_thread(
                &thread,
                format_args!("trigger {} {}", trigger.kind.as_str().len(), trigger.kind),
                id,
            ),
            None => ReceiptKey::webhook(source.id, webhook_id),
        };
        let event = EventId::from_suffix(self.new_id());
        let take = |pass: &mut Self| {
            let earlier = pass.chain_behind(&thread, routed);
            let (chain, refusal) = match &earlier {
                Some(earlier) => pass
                    .hop_after(earlier)
                    .map_or_else(|why| (earlier.clone(), Some(why)), |next| (next, None)),
                None => (Chain { correlation: event.clone(), hop: 0 }, None),
            };
            let cause = Triggered { event: event.clone(), chain, trace: routed.trace.clone() };
            let occasion = Occasion {
                cause,
                source: &source,
                facts: Facts { source: &source.name, trigger },
                again: false,
            };
            // What no rule wants leads nowhere, so it needs no hop.
            let refusal = refusal.filter(|_| !outcomes.is_empty());
            let steps = pass.plan_steps(&occasion, if refusal.is_some() { &[] } else { &outcomes })?;

            if let Some(earlier) = earlier.filter(|_| !steps.is_empty()) {
                let _ = pass.take_hop(&earlier);
            }
            pass.record(
                "trigger.received",
                Decision {
                    comment: trigger.id.clone(),
                    trigger: Some(trigger.kind.clone()),
                    author: trigger.actor.clone(),
                    text_hash: Some(routed.text_hash.0.clone()),
                    ..occasion.about()
                },
            );
            let mut kept = Kept::new(
                event.clone(),
                source.id,
                pass.now,
                KeptEvent::Trigger(routed.trigger.clone()),
                routed.bytes,
            );
            let rules = match refusal {
                Some(why) => {
                    pass.record_failure(
                        "trigger.refused",
                        Decision { reason: Some(why.to_owned()), ..occasion.about() },
                        &mut kept,
                    );
                    Vec::new()
                }
                None => pass.follow(&occasion, steps, &mut kept),
            };
            pass.keep(kept);
            Ok(Accepted { rules, ..Accepted::new(event.clone()) })
        };
        self.once(receipt, take).map(Some)
    }

    /// The chain of whatever of ours brought the trigger about, if anything did.
    fn chain_behind(&self, thread: &ThreadKey, Routed { trigger, text_hash, .. }: &Routed) -> Option<Chain> {
        let noted = |key: ReceiptKey| match self.rows.receipts.get(&key) {
            Some(receipt) if let Seen::Cause(chain) = &receipt.of => Some((chain.clone(), receipt.at)),
            _ => None,
        };
        let has_text = trigger.text.as_ref().is_some_and(|text| !text.trim().is_empty());
        // All are read at once, so that one query loads them.
        let named_run =
            trigger.run.as_ref().and_then(|run| self.rows.runs.get(run)).map(|run| run.chain.clone());
        let named_callback =
            trigger.delivery.as_ref().and_then(|id| noted(ReceiptKey::sent(id))).map(|(chain, _)| chain);
        let our_post = has_text.then(|| noted(ReceiptKey::posted(thread.platform, text_hash))).flatten();
        let our_post = our_post.filter(|(_, at)| self.now < *at + CHAIN_COOLS_AFTER).map(|(chain, _)| chain);
        let is_our_reply = has_text && self.expected_echoes(&ReceiptKey::echo(thread, text_hash)) > 0;
        let may_be_ours =
            is_our_reply || trigger.delivery.is_some() || trigger.actor.as_ref().is_some_and(|it| it.bot);
        let latest_run = may_be_ours.then(|| self.latest_chain(thread)).flatten();
        named_run.or(named_callback).or(our_post).or(latest_run)
    }

    /// Changes nothing, and refuses what the instance has no room for.
    pub(super) fn plan_steps<'a>(
        &self,
        occasion: &Occasion,
        outcomes: &[(&'a Rule, Option<&'a str>)],
    ) -> Result<Vec<Step<'a>>, Problem> {
        let plan = |&(rule, failure): &(&'a Rule, Option<&'a str>)| {
            (rule, failure.map_or_else(|| Ok(self.plan(occasion, &rule.name, None, &rule.actions)), Err))
        };
        let steps: Vec<Step> = outcomes.iter().map(plan).collect();
        let routers = steps.iter().filter(|(rule, plans)| plans.is_ok() && rule.router.is_some()).count();
        self.check_room_for(steps.iter().flat_map(|(_, plans)| plans.iter().flatten()), routers)?;
        Ok(steps)
    }

    /// Gives the rules that matched.
    pub(super) fn follow(&mut self, occasion: &Occasion, steps: Vec<Step>, kept: &mut Kept) -> Vec<Name> {
        let mut matched = Vec::new();
        for (rule, plans) in steps {
            matched.extend(plans.is_ok().then(|| rule.name.clone()));
            match plans {
                Err(why) => {
                    self.record_failure("rule.failed", occasion.about_rule(&rule.name, Some(why)), kept)
                }
                Ok(plans)
                    if (rule.router.is_some() || plans.iter().any(Plan::has_effect))
                        && !self.spend_match(rule) =>
                {
                    self.record_failure("rule.limited", occasion.about_rule(&rule.name, None), kept);
                }
                Ok(plans) => {
                    self.record("rule.matched", occasion.about_rule(&rule.name, None));
                    self.carry_out(occasion, plans, kept);
                    self.start_router(occasion, rule, kept);
                }
            }
        }
        if matched.is_empty() {
            self.record("trigger.unmatched", occasion.about());
        }
        matched
    }

    /// A trigger with which anything went wrong is held for a replay.
    pub(super) fn record_failure(&mut self, kind: &str, entry: Decision, kept: &mut Kept) {
        self.record(kind, entry);
        kept.held_until = self.now + KEPT_FOR_RETRY;
    }

    /// The last guard against a loop, and against a flood that would reach a laptop.
    fn spend_match(&mut self, rule: &Rule) -> bool {
        let key = ReceiptKey::rule(&rule.name);
        let mut budget =
            if let Some(Seen::Matches(it)) = self.seen(&key) { it.clone() } else { WakeBudget::default() };
        let spent = budget.spend(rule.max_per_hour.unwrap_or(MATCHES_PER_HOUR), self.now);
        self.note(key, Seen::Matches(budget));
        spent == Spend::Granted
    }
}
