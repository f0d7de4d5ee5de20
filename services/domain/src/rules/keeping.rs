//! How long the hub has an event's text: by default only while a router or an approver is awaited, or after a failure.

use std::sync::Arc;
use std::time::Duration;

use agenthub_protocol::event::{Event, EventType};
use agenthub_protocol::id::EventId;

use super::Pass;
use super::accept::Incoming;
use crate::record::{Kept, KeptEvent};

impl Pass<'_> {
    pub(super) fn retention(&self) -> Duration {
        let days = self.catalog.settings().retain_text_days;
        Duration::from_hours(24) * self.standing.plan.retention_days.map_or(days, |most| days.min(most))
    }

    /// Stores the event for as long as there is a reason to, and otherwise erases it.
    pub(super) fn keep(&mut self, mut kept: Kept) {
        let before = self.rows.kept_events.peek(&kept.id).map(|it| it.bytes);
        self.out.tally.text_bytes -= before.unwrap_or(0) as i64;
        let until = kept.held_until.max(kept.at + self.retention());
        if kept.awaited > 0 || self.now < until {
            kept.due_at = (kept.awaited == 0).then_some(until);
            self.out.tally.text_bytes += kept.bytes as i64;
            self.rows.kept_events.put(kept.id.clone(), kept);
        } else if before.is_some() {
            self.rows.kept_events.delete(kept.id);
        }
    }

    pub(super) fn review_kept(&mut self, event: &EventId) {
        if let Some(kept) = self.rows.kept_events.get(event).cloned() {
            self.keep(kept);
        }
    }

    pub(super) fn retain_comment(&mut self, Incoming { id, platform, event }: &Incoming) {
        if !self.retention().is_zero() {
            let comment = KeptEvent::Comment(Arc::new(event.to_event()));
            self.keep(Kept::new(id.clone(), platform.id, self.now, comment, event.input_bytes));
        }
    }

    /// A deleted comment is erased, and an edited one is replayed as it now stands.
    pub(super) fn amend_retained(&mut self, original: &EventId, incoming: &Incoming) -> Option<()> {
        let kept = (!self.retention().is_zero()).then(|| self.rows.kept_events.get(original))??.clone();
        let (KeptEvent::Comment(comment), edit) = (&kept.event, &incoming.event.input.message) else {
            return None;
        };
        if incoming.event.kind == EventType::CommentDeleted {
            self.out.tally.text_bytes -= kept.bytes as i64;
            self.rows.kept_events.delete(kept.id);
        } else if edit.author.id == comment.author.id {
            let bytes = kept.bytes + edit.text.len() - comment.text.as_ref().map_or(0, String::len);
            let event = KeptEvent::Comment(Arc::new(Event {
                text: Some(edit.text.clone()),
                ..Event::clone(comment)
            }));
            self.keep(Kept { event, bytes, ..kept });
        }
        Some(())
    }
}
