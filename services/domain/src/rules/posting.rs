//! Composes callbacks, which are committed with the change that causes them, and expects their echoes.

use std::sync::Arc;

use agenthub_protocol::action::ActionType;
use agenthub_protocol::callback::{Callback, CallbackBody, Evidence, Post, Reply};
use agenthub_protocol::id::{DeliveryId, EventId, RunId};
use agenthub_protocol::name::Key;

use super::Pass;
use super::accept::Incoming;
use super::notice::{Notice, footer};
use crate::catalog::Platform;
use crate::effect::{Effect, Live};
use crate::keys::TextHash;
use crate::record::{Delivery, DeliveryStage, Place, ReceiptKey, Run, Seen};

/// Who a callback speaks for.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub place: &'a Place,
    pub run: Option<&'a RunId>,
    pub in_reply_to: Option<&'a Key>,
    pub replaces: Option<&'a DeliveryId>,
    pub trace: Option<&'a Arc<str>>,
    pub correlation: Option<&'a EventId>,
    /// Whatever it would say is dropped.
    pub is_silent: bool,
}

impl<'a> From<&'a Run> for Origin<'a> {
    fn from(run: &'a Run) -> Self {
        Self {
            place: &run.place,
            run: Some(&run.id),
            in_reply_to: run.in_reply_to.as_ref(),
            replaces: None,
            trace: run.trace.as_ref(),
            correlation: run.chained().map(|chain| &chain.correlation),
            is_silent: run.is_router(),
        }
    }
}

impl<'a> Origin<'a> {
    pub(super) fn of_nothing(place: &'a Place) -> Self {
        Self {
            place,
            run: None,
            in_reply_to: None,
            replaces: None,
            trace: None,
            correlation: None,
            is_silent: false,
        }
    }

    /// For the hub's answer to a comment that made no run.
    pub(super) fn answering(place: &'a Place, Incoming { id, event, .. }: &'a Incoming) -> Self {
        Self {
            in_reply_to: event.input.message.id.as_ref(),
            trace: event.trace.as_ref(),
            correlation: Some(id),
            ..Self::of_nothing(place)
        }
    }
}

impl Pass<'_> {
    pub(super) fn callback(
        &self,
        platform: &Platform,
        origin: Origin,
        id: DeliveryId,
        body: CallbackBody,
    ) -> Callback {
        Callback {
            body,
            id,
            thread: origin.place.thread.clone(),
            agent: origin.place.agent.clone(),
            run: origin.run.cloned(),
            replaces: origin.replaces.map(|id| Post { delivery: id.clone(), comment: None, url: None }),
            watch: self.watch_token(platform, origin.run),
        }
    }

    /// A run's last notice, which takes the place of its placeholder.
    pub(super) fn post_ending(
        &mut self,
        run: &mut Run,
        notice: &Notice,
        evidence: Option<&Evidence>,
    ) -> Option<DeliveryId> {
        let placeholder = run.placeholder.take().map(|(id, _)| id);
        self.post_notice(Origin { replaces: placeholder.as_ref(), ..Origin::from(&*run) }, notice, evidence)
    }

    /// The platform of a place, if it takes this kind of callback.
    pub(super) fn declaring(&self, place: &Place, kind: ActionType) -> Option<&Arc<Platform>> {
        self.catalog.platform(place.platform).filter(|platform| platform.takes(kind))
    }

    pub(super) fn post_notice(
        &mut self,
        origin: Origin,
        notice: &Notice,
        evidence: Option<&Evidence>,
    ) -> Option<DeliveryId> {
        self.post_reply(origin, &notice.text(&origin.place.agent), Some(notice.kind()), evidence)
            .map(|(id, _)| id)
    }

    /// Also gives the hash of the text as posted.
    pub(super) fn post_reply(
        &mut self,
        origin: Origin,
        text: &str,
        notice: Option<&str>,
        evidence: Option<&Evidence>,
    ) -> Option<(DeliveryId, TextHash)> {
        // Many platforms cannot store NUL, and would refuse the whole reply for it.
        let mut text = text.replace('\0', "\u{fffd}");
        if let Some(evidence) = evidence {
            text = format!("{}\n\n{}", text.trim_end(), footer(evidence));
        }
        let hash = self.keys.hash_text(&text);
        let echo = ReceiptKey::echo(&origin.place.thread_key(), &hash);
        let (in_reply_to, notice) = (origin.in_reply_to.cloned(), notice.map(str::to_owned));
        let id = self.post(
            origin,
            CallbackBody::Reply(Reply { in_reply_to, text, notice, evidence: evidence.cloned() }),
        )?;
        let expected = self.expected_echoes(&echo) + 1;
        self.note(echo, Seen::Replies(expected));
        Some((id, hash))
    }

    /// Each reply excuses one comment.
    pub(super) fn take_echo(&mut self, key: ReceiptKey) {
        match self.expected_echoes(&key) {
            0 => {}
            1 => self.rows.receipts.delete(key),
            more => self.note(key, Seen::Replies(more - 1)),
        }
    }

    pub(super) fn expected_echoes(&self, key: &ReceiptKey) -> u32 {
        match self.seen(key) {
            Some(Seen::Replies(expected)) => *expected,
            _ => 0,
        }
    }

    /// Queues a callback, unless the platform is gone or did not declare its type.
    pub(super) fn post(&mut self, origin: Origin, body: CallbackBody) -> Option<DeliveryId> {
        let kind = body.action_type();
        let platform = self.declaring(origin.place, kind).filter(|_| !origin.is_silent)?.clone();
        let id = DeliveryId::from_suffix(self.new_id());
        let text_bytes = body.content_bytes();
        self.out.tally.text_bytes += text_bytes as i64;
        let callback = Arc::new(self.callback(&platform, origin, id.clone(), body));
        self.out
            .effects
            .extend(origin.run.map(|run| Effect::Show(run.clone(), Live::Callback(callback.clone()))));
        self.rows.deliveries.note_new(&id);
        self.rows.callbacks.note_new(&id);
        self.rows.callbacks.put(id.clone(), callback);
        // A request for history posts nothing, and an activity that edits no comment may come at any time.
        let is_in_order =
            kind != ActionType::History && (kind != ActionType::Activity || origin.replaces.is_some());
        self.join_outbox(
            is_in_order,
            Delivery {
                id: id.clone(),
                place: origin.place.clone(),
                run: origin.run.cloned(),
                correlation: origin.correlation.cloned(),
                kind,
                text_bytes,
                created_at: self.now,
                stage: DeliveryStage::Blocked,
                lease: 0,
                failures: 0,
                rejections: 0,
                last_error: None,
                trace: origin.trace.cloned(),
            },
        );
        Some(id)
    }
}
