//! Asks a platform for the comments that a session has not seen, just before its next run.
//!
//! A platform that fails or is slow costs the run its material and a few seconds, and nothing else.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::callback::CallbackBody;
use agenthub_protocol::event::Comment;
use agenthub_protocol::json;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::owner::RunState;

use super::notice::Notice;
use super::{Pass, about_run};
use crate::record::{Delivery, History, Read, ReceiptKey, Run, Seen};

/// A little more than a courier waits by default.
const PATIENCE: Duration = Duration::from_secs(12);
const FRESH_FOR: Duration = Duration::from_secs(10);
const REMEMBERED_REPLIES: usize = 32;

impl Pass<'_> {
    /// Whether the run must wait for the platform. It asks, if nobody has yet.
    pub(super) fn awaits_history(&mut self, run: &mut Run) -> bool {
        match &run.history {
            Some(History::Given { .. }) => false,
            Some(History::Asked { until, .. }) if self.now < *until => true,
            Some(History::Asked { .. }) => {
                self.note_history(run, None, Some("timeout"));
                false
            }
            None if run.is_command() || self.declaring(&run.place, ActionType::History).is_none() => false,
            None => {
                let (after, max_bytes) = (self.read_by(run).up_to, self.catalog.settings().history_bytes);
                let delivery = self.post((&*run).into(), CallbackBody::History { after, max_bytes });
                run.history =
                    delivery.map(|delivery| History::Asked { delivery, until: self.now + PATIENCE });
                run.history.is_some()
            }
        }
    }

    /// A run that has waited long, and gets another mention, must also get what was said in between.
    pub(super) fn refresh_history(&mut self, run: &mut Run) {
        if self.has_old_history(run) {
            self.forget_history(run);
        }
    }

    /// The same for one whose turn has come. Only once, or a busy daemon's slots could always be gone by then.
    pub(super) fn refreshes_history_first(&mut self, run: &mut Run) -> bool {
        let refreshes = self.has_old_history(run) && !std::mem::replace(&mut run.history_refreshed, true);
        if refreshes {
            self.forget_history(run);
        }
        refreshes
    }

    fn has_old_history(&self, run: &Run) -> bool {
        matches!(run.history, Some(History::Given { at, .. }) if at + FRESH_FOR <= self.now)
            && self.declaring(&run.place, ActionType::History).is_some()
    }

    pub(super) fn forget_history(&mut self, run: &mut Run) {
        if run.history.take().is_some() {
            self.enqueue(run);
        }
    }

    pub(super) fn take_history(
        &mut self,
        request: &Delivery,
        answer: Result<&[Comment], &str>,
    ) -> Option<()> {
        let is_waiting = |run: &&Run| {
            run.state == RunState::Queued
                && matches!(&run.history, Some(History::Asked { delivery, .. }) if *delivery == request.id)
        };
        let mut run = self.rows.runs.get(request.run.as_ref()?).filter(is_waiting)?.clone();
        match answer {
            Ok(comments) => {
                // A placeholder is yet to become an answer, so what the session has seen ends before the first.
                let is_placeholder = self.placeholders(&run);
                let settled = comments.iter().take_while(|comment| !is_placeholder(comment)).last();
                let comments: Vec<_> = comments.iter().filter(|comment| !is_placeholder(comment)).collect();
                let is_complete = self.add_history(&mut run, &comments);
                self.note_history(&mut run, settled, (!is_complete).then_some("over_budget"));
            }
            Err(why) => self.note_history(&mut run, None, Some(why)),
        }
        self.enqueue(&mut run);
        self.save_run(run);
        Some(())
    }

    fn placeholders(&self, run: &Run) -> impl Fn(&Comment) -> bool + use<> {
        let open = self.rows.threads.get(&run.place.thread_key()).into_iter().flat_map(|thread| &thread.open);
        let (mut ids, mut texts) = (HashSet::new(), HashSet::new());
        for run in open.filter_map(|id| self.rows.runs.get(id)) {
            let Some((delivery, _)) = &run.placeholder else { continue };
            ids.extend(
                run.posts
                    .iter()
                    .filter(|post| post.delivery == *delivery)
                    .filter_map(|post| post.comment.clone()),
            );
            texts.insert(Notice::Placeholder.text(&run.place.agent));
        }
        move |comment| {
            comment.id.as_ref().is_some_and(|id| ids.contains(id)) || texts.contains(comment.text.trim())
        }
    }

    /// Keeps the newest unseen comments that fit the budget, and says whether that was all of them.
    fn add_history(&mut self, run: &mut Run, comments: &[&Comment]) -> bool {
        let (read, mut inputs) = (self.read_by(run), self.inputs_of(run));
        let own_messages: HashSet<_> = inputs.iter().filter_map(|input| input.message.id.clone()).collect();
        // A platform may ignore `after`, and send the whole thread.
        let newer =
            comments.iter().rev().take_while(|comment| comment.id.is_none() || comment.id != read.up_to);
        let mut unseen = newer
            .filter(|comment| comment.id.as_ref().is_none_or(|id| !own_messages.contains(id)))
            .filter(|comment| read.own.is_empty() || !read.own.contains(&self.keys.hash_text(&comment.text)));
        let (mut room, mut history) = (self.catalog.settings().history_bytes as usize, Vec::new());
        let (longest, mut is_whole) = (room / 2, true);
        let is_complete = unseen.all(|&comment| {
            let mut comment = comment.clone();
            // One long comment must not push out all those before it.
            if json::encode(&comment).len() > longest {
                comment.text.truncate(comment.text.floor_char_boundary(longest / 2));
                comment.text.push_str(" […]");
                comment.attachments.iter_mut().for_each(|file| file.data = None);
                is_whole = false;
            }
            let left = room.checked_sub(json::encode(&comment).len());
            history.extend(left.map(|_| comment));
            room = left.unwrap_or(0);
            left.is_some()
        });
        history.reverse();
        if let Some(first) = inputs.first_mut() {
            Arc::make_mut(first).history = history;
        }
        self.replace_inputs(run, inputs);
        is_complete && is_whole
    }

    fn note_history(&mut self, run: &mut Run, last: Option<&Comment>, shortfall: Option<&str>) {
        let up_to = last.and_then(|comment| comment.id.clone());
        run.history = Some(History::Given { at: self.now, up_to, is_complete: shortfall.is_none() });
        self.record("run.history", Decision { reason: shortfall.map(str::to_owned), ..about_run(run) });
    }

    /// Only a run that completes has surely seen its material.
    pub(super) fn mark_read(&mut self, run: &Run) {
        let Some(History::Given { up_to, .. }) = run.history.as_ref().filter(|_| run.lease.is_some()) else {
            return;
        };
        let mut read = self.read_by(run);
        read.up_to = up_to.clone().or(read.up_to);
        read.own.extend(run.replies.iter().map(|reply| reply.posted.clone()));
        read.own.drain(..read.own.len().saturating_sub(REMEMBERED_REPLIES));
        let key = ReceiptKey::read_by(&run.place.thread_key(), &run.session);
        self.note(key, Seen::Comments(read));
    }

    fn read_by(&self, run: &Run) -> Read {
        match self.seen(&ReceiptKey::read_by(&run.place.thread_key(), &run.session)) {
            Some(Seen::Comments(read)) => read.clone(),
            _ => Read::default(),
        }
    }
}
