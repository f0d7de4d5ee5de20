//! A comment was edited or deleted. That wakes nobody, and changes only runs that still wait.

use std::collections::BTreeSet;
use std::sync::Arc;

use agenthub_protocol::event::{Accepted, Comment, EventType, Wake};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::owner::RunState;
use agenthub_protocol::problem::Problem;

use super::accept::Incoming;
use super::notice::Notice;
use super::start::MAX_RUN_BYTES;
use super::{Pass, about_run};
use crate::record::{Input, ReceiptKey, Run, Seen};

/// Of a thread's open runs, the latest. All are read inside a commit.
const SEARCHED_RUNS: usize = 16;

impl Pass<'_> {
    pub(super) fn amend_comment(&mut self, incoming: &Incoming) -> Result<Vec<Wake>, Problem> {
        let is_deletion = incoming.event.kind == EventType::CommentDeleted;
        let id =
            incoming.event.input.message.id.as_ref().ok_or_else(|| Problem::invalid("id", "is missing"))?;
        let key = ReceiptKey::in_thread(&incoming.thread(), EventType::Comment, id);
        if is_deletion && self.seen(&key).is_none() {
            // The deletion overtook the comment, which will now count as a duplicate and wake nobody.
            let nothing = Accepted::new(incoming.id.clone());
            self.note(key.clone(), Seen::Event(nothing));
        }
        let mut holders = BTreeSet::new();
        if let Some(Seen::Event(first)) = self.seen(&key).cloned() {
            holders.extend(first.wakes.into_iter().filter_map(|it| it.run));
            self.amend_retained(&first.event, incoming);
        }
        // Other runs may have it as material, and one that has ended may be retried.
        if let Some(thread) = self.rows.threads.get(&incoming.thread()).filter(|_| is_deletion) {
            holders.extend(thread.open.iter().rev().take(SEARCHED_RUNS).chain(&thread.ended).cloned());
        }
        let mut changed_any = false;
        for id in holders {
            let may_start = |run: &&Run| !run.is_under_way() && !run.text_erased;
            let Some(mut run) = self.rows.runs.get(&id).filter(may_start).cloned() else { continue };
            let changed =
                if is_deletion { self.withdraw(&mut run, incoming) } else { self.reword(&mut run, incoming) };
            if changed.is_some() {
                self.save_run(run);
                changed_any = true;
            }
        }
        if !changed_any {
            self.ignore(incoming, if is_deletion { "deletion" } else { "edit" });
        }
        Ok(Vec::new())
    }

    fn withdraw(&mut self, run: &mut Run, incoming: &Incoming) -> Option<()> {
        let (deleted, mut inputs) = (&incoming.event.input.message.id, self.inputs_of(run));
        let is_deleted = |comment: &Comment| comment.id == *deleted;
        inputs
            .iter()
            .any(|it| is_deleted(&it.message) || it.context.iter().chain(&it.history).any(is_deleted))
            .then_some(())?;
        // Without what caused it, the rest of a run means nothing.
        if run.cause.is_some() && inputs.first().is_some_and(|input| input.message.id == *deleted) {
            inputs.clear();
        }
        inputs.retain(|input| input.message.id != *deleted);
        for input in &mut inputs {
            let Input { context, history, .. } = Arc::make_mut(input);
            [context, history]
                .into_iter()
                .for_each(|comments| comments.retain(|comment| comment.id != *deleted));
        }
        // The wakers of a handoff, for one, wrote none of its inputs.
        if run.cause.is_none() {
            run.wakers.retain(|waker| inputs.iter().any(|input| waker.is(&input.message.author)));
        }
        if run.in_reply_to == *deleted {
            run.in_reply_to = inputs.last().and_then(|input| input.message.id.clone());
        }
        self.replace_inputs(run, inputs);
        self.record_amendment("comment.withdrawn", run, incoming);
        if run.inputs == 0 {
            if run.ended_at.is_none() {
                self.stop(run, RunState::Cancelled, "comment_deleted", &Notice::CommentDeleted);
            }
            self.erase_text(run);
        } else if run.state == RunState::Queued {
            self.forget_history(run);
        }
        Some(())
    }

    /// Only its author's own edit counts: the words run with the author's authority.
    fn reword(&mut self, run: &mut Run, incoming: &Incoming) -> Option<()> {
        let (edit, mut inputs) = (&incoming.event.input.message, self.inputs_of(run));
        let is_edited =
            |it: &&mut Arc<Input>| (&it.message.id, &it.message.author.id) == (&edit.id, &edit.author.id);
        let input = inputs.iter_mut().find(is_edited).filter(|_| run.cause.is_none())?;
        let growth = edit.text.len().saturating_sub(input.message.text.len());
        (run.input_bytes + growth <= MAX_RUN_BYTES && (growth == 0 || self.check_room(0, growth).is_ok()))
            .then_some(())?;
        *input = Arc::new(input.with_text(edit.text.clone()));
        self.replace_inputs(run, inputs);
        self.record_amendment("comment.reworded", run, incoming);
        Some(())
    }

    fn record_amendment(&mut self, kind: &str, run: &Run, incoming: &Incoming) {
        let Decision { run, agent, .. } = about_run(run);
        self.record(kind, Decision { run, agent, ..incoming.about() });
    }
}
