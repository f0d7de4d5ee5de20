//! An event arrives: dedupe it, recognise an echo, and pass it to the rule for its type.

use std::sync::Arc;

use agenthub_protocol::event::{Accepted, EventType, Wake};
use agenthub_protocol::id::EventId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::problem::Problem;

use super::Pass;
use crate::addressed::Addressed;
use crate::catalog::Platform;
use crate::command::Notification;
use crate::record::{ReceiptKey, Seen, ThreadKey};

/// An event that is being decided.
pub(super) struct Incoming<'a> {
    pub id: EventId,
    pub platform: &'a Platform,
    pub event: &'a Notification,
}

impl Incoming<'_> {
    pub(super) fn thread(&self) -> ThreadKey {
        ThreadKey { platform: self.platform.id, thread: self.event.thread.clone() }
    }

    pub(super) fn about(&self) -> Decision {
        let comment = &self.event.input.message;
        Decision {
            platform: Some(self.platform.name.clone()),
            thread: Some(self.event.thread.clone()),
            event: Some(self.id.clone()),
            comment: comment.id.clone(),
            author: Some(comment.author.clone()),
            text_hash: Some(self.event.text_hash.0.clone()),
            ..Decision::default()
        }
    }

    fn receipt(&self) -> ReceiptKey {
        let Notification { kind, input, webhook_id, .. } = self.event;
        // A comment can be edited again and again, even back to what it once said.
        match input.message.id.as_ref().filter(|_| *kind != EventType::CommentEdited) {
            Some(id) => ReceiptKey::in_thread(&self.thread(), kind, id),
            None => ReceiptKey::webhook(self.platform.id, webhook_id),
        }
    }
}

impl Pass<'_> {
    /// The platform of an event's key, if the instance takes events.
    pub(super) fn signer(&self, key_id: &str) -> Result<Arc<Platform>, Problem> {
        let (platform, _) = self
            .catalog
            .platform_by_key(key_id, self.now)
            .ok_or_else(|| Problem::unauthorized("platform secret"))?;
        self.standing.check_active().map(|()| platform.clone())
    }

    /// Takes an event, unless its receipt is there: then it gets the first answer again.
    pub(super) fn once(
        &mut self,
        receipt: ReceiptKey,
        take: impl FnOnce(&mut Self) -> Result<Accepted, Problem>,
    ) -> Result<Accepted, Problem> {
        if let Some(Seen::Event(first)) = self.seen(&receipt) {
            return Ok(Accepted { duplicate: true, ..first.clone() });
        }
        let accepted = take(self)?;
        self.out.tally.on_day_of(self.now).events += 1;
        self.note(receipt, Seen::Event(accepted.clone()));
        Ok(accepted)
    }

    pub(super) fn accept(&mut self, event: &Notification) -> Result<Accepted, Problem> {
        let platform = &*self.signer(&event.key_id)?;
        let incoming = Incoming { id: EventId::from_suffix(self.new_id()), platform, event };
        let mut accepted = self.once(incoming.receipt(), |pass| {
            let wakes = match event.kind {
                EventType::Comment => pass.take_comment(&incoming)?,
                EventType::CommentEdited | EventType::CommentDeleted => pass.amend_comment(&incoming)?,
                EventType::Verdict => pass.take_verdict(&incoming)?,
            };
            Ok(Accepted { wakes, ..Accepted::new(incoming.id.clone()) })
        })?;
        // After the receipt, which is stored in clear.
        for wake in &mut accepted.wakes {
            wake.watch = self.watch_token(platform, wake.run.as_ref());
        }
        Ok(accepted)
    }

    fn take_comment(&mut self, incoming: &Incoming) -> Result<Vec<Wake>, Problem> {
        let (catalog, event) = (self.catalog.clone(), incoming.event);
        let echo = ReceiptKey::echo(&incoming.thread(), &event.text_hash);
        let is_echo = self.expected_echoes(&echo) > 0 || event.marked_as_echo;
        let Addressed { woken, commanded, first_excess } =
            if is_echo { Addressed::default() } else { Addressed::by(event, incoming.platform, &catalog) };
        self.check_room_to_wake(incoming, &woken)?;

        if event.is_private && !(woken.is_empty() && commanded.is_empty()) {
            self.rows.threads.get_or_default(&incoming.thread()).is_private = true;
        }
        self.note_repository(incoming.platform, event.channel.as_ref());

        self.take_echo(echo);
        if !is_echo {
            self.retain_comment(incoming);
        }
        // Commands come first, so that `/new` or `/model` holds for a request in the same comment.
        let mut wakes: Vec<_> =
            commanded.into_iter().map(|(agent, it)| self.obey(incoming, agent, it)).collect();
        wakes.extend(first_excess.map(|agent| self.refuse_excess(incoming, agent)));
        wakes.extend(woken.into_iter().map(|agent| self.wake(incoming, agent)));
        if wakes.is_empty() {
            self.ignore(incoming, if is_echo { "echo" } else { "no_mention" });
        }
        Ok(wakes)
    }

    pub(super) fn ignore(&mut self, incoming: &Incoming, reason: &str) {
        self.record("event.ignored", Decision { reason: Some(reason.to_owned()), ..incoming.about() });
    }
}
