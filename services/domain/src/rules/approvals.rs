//! A rule's action waits for the owner, or for an approver in the thread that the rule asks. Silence denies.

use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::question::QuestionState;

use super::Pass;
use super::deeds::{Job, about_task};
use super::notice::Notice;
use super::posting::Origin;
use crate::command::Answer;
use crate::credential::new_code;
use crate::policy;
use crate::record::{Pending, Place, Triggered};
use crate::routing::approval_of;

/// Longer than that of a run's question, since it is unique in the instance and not just in a thread.
const CODE_LENGTH: usize = 10;
const CANNOT_BE_DONE: &str = "was approved, but cannot be done now";
const TIMEOUT_SECS: u32 = 86_400;

impl Pass<'_> {
    pub(super) fn await_approval(&mut self, cause: &Triggered, Job { task, deed, ask_in, .. }: Job) {
        let secs = approval_of(&task.action).and_then(|it| it.timeout_secs).unwrap_or(TIMEOUT_SECS);
        let pending = Pending {
            code: new_code(&mut self.rng, CODE_LENGTH).parse().expect("a code is letters and digits"),
            cause: cause.clone(),
            bytes: deed.bytes(),
            task,
            deed,
            asked_in: ask_in,
            created_at: self.now,
            closes_at: self.now.plus_secs(secs),
        };
        let delivery = pending.asked_in.as_ref().and_then(|place| {
            let (deed, code) = (&pending.deed.describe(), &pending.typed_code());
            let notice = Notice::RuleAsks { rule: &pending.task.rule, deed, code, secs };
            self.post_notice(Origin::of_trigger(place, cause), &notice, None)
        });
        self.record("action.waiting", Decision { delivery, ..about(&pending) });
        self.out.tally.text_bytes += pending.bytes as i64;
        self.rows.approvals.put(pending.code.clone(), pending);
    }

    /// The open request with this code, if it was made in this thread and before this agent.
    pub(super) fn asked_here(&self, code: &str, here: &Place) -> Option<&Pending> {
        let is_here = |it: &Place| (it.thread_key(), &it.agent) == (here.thread_key(), &here.agent);
        let pending = self.rows.approvals.get(&code.parse().ok().filter(|_| code.len() == CODE_LENGTH)?)?;
        (self.now < pending.closes_at && pending.asked_in.as_ref().is_some_and(is_here)).then_some(pending)
    }

    pub(super) fn owners_verdict(&mut self, code: &Name, approved: bool) -> Result<Answer, Problem> {
        let pending = self.rows.approvals.get(code).filter(|it| self.now < it.closes_at);
        let pending = pending.ok_or_else(|| Problem::not_found("open approval", code))?.clone();
        let verdict = if approved { QuestionState::Approved } else { QuestionState::Denied };
        let by = Decision { author: Some(policy::the_owner()), ..Decision::default() };
        let how = self.settle_approval(&pending, verdict, by);
        self.tell_the_asked(&pending, how.unwrap_or_else(|how| how));
        how.map(|_| Answer::Done)
            .map_err(|how| Problem::new(Code::Conflict, format_args!("the request {how}")))
    }

    pub(super) fn close_approval(&mut self, code: &Name) {
        if let Some(pending) = self.rows.approvals.get(code).filter(|it| it.closes_at <= self.now).cloned() {
            let how = self.settle_approval(&pending, QuestionState::Expired, Decision::default());
            self.tell_the_asked(&pending, how.unwrap_or_else(|how| how));
        }
    }

    /// Says what became of the request, as an error where an approval came to nothing.
    pub(super) fn settle_approval(
        &mut self,
        pending: &Pending,
        verdict: QuestionState,
        by: Decision,
    ) -> Result<&'static str, &'static str> {
        let Pending { cause, task, deed, .. } = pending;
        let mut kept = self.rows.kept_events.get(&cause.event).ok_or(CANNOT_BE_DONE)?.clone();
        kept.awaited = kept.awaited.saturating_sub(1);
        self.rows.approvals.delete(pending.code.clone());
        self.out.tally.text_bytes -= pending.bytes as i64;
        // Where the verdict was given, so that the approver's comment is found in its own thread.
        let mut entry = Decision { author: by.author, comment: by.comment, ..about(pending) };
        if let Some(place) = pending.asked_in.as_ref().filter(|_| entry.comment.is_some()) {
            (entry.platform, entry.thread) = (Some(place.platform_name.clone()), Some(place.thread.clone()));
        }
        let how = match verdict {
            QuestionState::Approved if self.catalog.rules().has(task) => {
                self.record("action.approved", entry);
                if self.perform(cause, task, deed, &mut kept) {
                    Ok("was approved")
                } else {
                    Err(CANNOT_BE_DONE)
                }
            }
            QuestionState::Approved => {
                self.free_key(task);
                self.record_failure("action.withdrawn", entry, &mut kept);
                Err("was withdrawn, because its rule has changed")
            }
            QuestionState::Denied => {
                self.free_key(task);
                self.record("action.denied", entry);
                Ok("was denied")
            }
            _ => {
                self.free_key(task);
                self.record_failure("action.expired", entry, &mut kept);
                Ok("got no answer in time, and is denied")
            }
        };
        self.keep(kept);
        how
    }

    fn tell_the_asked(&mut self, pending: &Pending, how: &str) {
        if let Some(place) = &pending.asked_in {
            let notice = Notice::RuleClosed { code: &pending.typed_code(), how };
            self.post_notice(Origin::of_trigger(place, &pending.cause), &notice, None);
        }
    }
}

fn about(pending: &Pending) -> Decision {
    Decision {
        approval: Some(pending.code.clone()),
        ..about_task(&pending.cause, &pending.task, &pending.deed)
    }
}
