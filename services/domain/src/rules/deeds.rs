//! A rule's actions: each is planned without a change, and then done once under its key.

use std::collections::HashSet;

use agenthub_protocol::Access;
use agenthub_protocol::callback::CallbackBody;
use agenthub_protocol::frame::Cause;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::Problem;
use agenthub_protocol::rule::RuleAction;

use super::notice::RULE;
use super::posting::Origin;
use super::start::{Start, Whereabouts};
use super::triggers::Occasion;
use super::{Pass, about_place};
use crate::policy;
use crate::record::{Deed, Kept, Place, ReceiptKey, Seen, Task, Triggered, Work};
use crate::routing::{Rendering, approval_of};

const OUTBOX_FULL: &str = "outbox_full";

pub(super) struct Plan {
    /// What to record of it, whatever becomes of it.
    about: Decision,
    /// `None` for an action that does nothing, and an error for one that cannot be done.
    job: Result<Option<Job>, &'static str>,
}

pub(super) struct Job {
    pub task: Task,
    pub deed: Deed,
    pub ask_in: Option<Place>,
    is_done: bool,
}

impl Plan {
    fn new_job(&self) -> Option<&Job> {
        self.job.as_ref().ok()?.as_ref().filter(|job| !job.is_done)
    }

    pub(super) fn has_effect(&self) -> bool {
        self.new_job().is_some()
    }
}

pub(super) fn about_task(cause: &Triggered, task: &Task, deed: &Deed) -> Decision {
    cause.link(Decision {
        rule: Some(task.rule.clone()),
        route: task.route.clone(),
        action: Some(task.action.kind()),
        key: Some(task.key.clone()),
        access: matches!(deed.work, Work::Run { .. }).then(|| deed.access()),
        ..about_place(&deed.place)
    })
}

impl<'a> Origin<'a> {
    pub(super) fn of_trigger(place: &'a Place, cause: &'a Triggered) -> Self {
        Self {
            correlation: Some(&cause.chain.correlation),
            trace: cause.trace.as_ref(),
            ..Self::of_nothing(place)
        }
    }
}

impl Pass<'_> {
    pub(super) fn rendering<'a>(&'a self, occasion: &'a Occasion) -> Rendering<'a> {
        Rendering {
            catalog: &self.catalog,
            keys: self.keys,
            event: &occasion.cause.event,
            facts: occasion.facts,
        }
    }

    pub(super) fn plan(
        &self,
        occasion: &Occasion,
        rule: &Name,
        route: Option<&Name>,
        actions: &[RuleAction],
    ) -> Vec<Plan> {
        let rendering = self.rendering(occasion);
        let job_of = |action: &RuleAction| {
            let mut task = rendering.task(rule, route, action)?;
            task.is_repeat = self.seen(&ReceiptKey::action(&task.key)).is_some();
            let Some(deed) = rendering.deed(&task)? else { return Ok(None) };
            let ask = approval_of(action).and_then(|approval| approval.ask.as_ref());
            let ask_in = ask.map(|ask| rendering.place_to_ask(ask)).transpose()?;
            Ok(Some(Job { is_done: task.is_repeat && !occasion.again, task, deed, ask_in }))
        };
        let plan = |action: &RuleAction| {
            let job = job_of(action);
            let about = match &job {
                Ok(Some(job)) => about_task(&occasion.cause, &job.task, &job.deed),
                _ => Decision {
                    route: route.cloned(),
                    action: Some(action.kind()),
                    ..occasion.about_rule(rule, None)
                },
            };
            Plan { about, job }
        };
        actions.iter().map(plan).collect()
    }

    pub(super) fn check_room_for<'a>(
        &self,
        plans: impl Iterator<Item = &'a Plan>,
        routers: usize,
    ) -> Result<(), Problem> {
        let (mut runs, mut bytes) = (routers, 0);
        for Job { deed, .. } in plans.filter_map(Plan::new_job) {
            runs += usize::from(matches!(deed.work, Work::Run { .. }));
            bytes += deed.bytes();
        }
        self.check_room(runs, bytes)
    }

    pub(super) fn carry_out(&mut self, occasion: &Occasion, plans: Vec<Plan>, kept: &mut Kept) {
        let mut keys = HashSet::new();
        for Plan { about, job } in plans {
            let is_full = |place: &Place| self.check_outbox(place).is_err();
            let refused = |why: &str| Decision { reason: Some(why.to_owned()), ..about.clone() };
            match job {
                Err(why) => self.record_failure("action.refused", refused(why), kept),
                Ok(None) => self.record("action.done", about),
                Ok(Some(job)) if job.is_done || !keys.insert(job.task.key.clone()) => {
                    self.record("action.skipped", about)
                }
                Ok(Some(job)) if job.ask_in.as_ref().is_some_and(is_full) => {
                    self.record_failure("action.refused", refused(OUTBOX_FULL), kept)
                }
                Ok(Some(job)) => {
                    self.note(ReceiptKey::action(&job.task.key), Seen::Done);
                    if approval_of(&job.task.action).is_some() {
                        kept.awaited += 1;
                        self.await_approval(&occasion.cause, job);
                    } else {
                        self.perform(&occasion.cause, &job.task, &job.deed, kept);
                    }
                }
            }
        }
    }

    /// Says whether it was done.
    pub(super) fn perform(&mut self, cause: &Triggered, task: &Task, deed: &Deed, kept: &mut Kept) -> bool {
        let about = about_task(cause, task, deed);
        let done = self.try_to_perform(cause, task, deed, about.clone());
        let is_done = done.is_ok();
        match done {
            Ok(done) => self.record("action.done", done),
            Err(why) => {
                self.free_key(task);
                self.record_failure(
                    "action.refused",
                    Decision { reason: Some(why.to_owned()), ..about },
                    kept,
                );
            }
        }
        is_done
    }

    pub(super) fn free_key(&mut self, task: &Task) {
        if !task.is_repeat {
            self.rows.receipts.delete(ReceiptKey::action(&task.key));
        }
    }

    fn try_to_perform(
        &mut self,
        cause: &Triggered,
        task: &Task,
        Deed { place, work }: &Deed,
        about: Decision,
    ) -> Result<Decision, &'static str> {
        let (origin, chain) = (Origin::of_trigger(place, cause), &cause.chain);
        self.check_outbox(place).map_err(|_| OUTBOX_FULL)?;
        let (delivery, text_hash) = match work {
            Work::Post(text) => {
                let (delivery, hash) = self.post_reply(origin, text, Some(RULE), None).ok_or("undeclared")?;
                self.note(ReceiptKey::posted(place.platform, &hash), Seen::Cause(chain.clone()));
                (delivery, Some(hash.0))
            }
            Work::Webhook(webhook) => {
                (self.post(origin, CallbackBody::Webhook(webhook.clone())).ok_or("undeclared")?, None)
            }
            Work::Run { agent_id, access, input } => {
                let (catalog, owner) = (self.catalog.clone(), policy::the_owner());
                // Again, since an approval can take days.
                let access = self.access_now(place, &owner).min(*access);
                let agent = catalog
                    .agents()
                    .get(&place.agent)
                    .filter(|it| it.id == *agent_id && access != Access::None);
                let whereabouts = Whereabouts { place, channel: None, user: &owner.id, is_direct: false };
                let key = self.session_key(agent.ok_or("not_allowed")?, &whereabouts, access);
                self.check_room(1, 0).map_err(|_| "plan_limit")?;
                self.spend_wake(origin)?;
                let mut run = self.new_run(Start {
                    place: place.clone(),
                    agent_id: *agent_id,
                    key,
                    conversation: None,
                    channel: None,
                    cause: Some(Cause::Trigger { rule: task.rule.clone(), event: cause.event.clone() }),
                    chain: chain.clone(),
                    trace: cause.trace.clone(),
                });
                run.add_waker(&owner, false);
                run.was_approved = approval_of(&task.action).is_some();
                return Ok(Decision {
                    run: Some(self.begin(run, input.clone())),
                    access: Some(access),
                    ..about
                });
            }
        };
        self.note(ReceiptKey::sent(&delivery), Seen::Cause(chain.clone()));
        Ok(Decision { delivery: Some(delivery), text_hash, ..about })
    }
}
