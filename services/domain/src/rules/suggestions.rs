//! An agent proposes, and a person's verdict resumes the session that proposed.

use std::sync::Arc;

use agenthub_protocol::Access;
use agenthub_protocol::event::Wake;
use agenthub_protocol::frame::Cause;
use agenthub_protocol::id::DeliveryId;
use agenthub_protocol::owner::Scope;
use agenthub_protocol::problem::Problem;

use super::Pass;
use super::accept::Incoming;
use crate::record::{ReceiptKey, Run, Seen, SessionKey, Suggested};

impl Pass<'_> {
    pub(super) fn await_verdict(&mut self, run: &Run, suggestion: &DeliveryId) {
        let suggested = Suggested {
            agent: run.place.agent.clone(),
            agent_id: run.agent_id,
            scope: run.scope.clone(),
            access: run.access,
            session: run.session.clone(),
            is_decided: false,
        };
        let key = ReceiptKey::suggestion(&run.place.thread_key(), suggestion);
        self.note(key, Seen::Suggestion(suggested));
    }

    pub(super) fn take_verdict(&mut self, incoming: &Incoming) -> Result<Vec<Wake>, Problem> {
        let (catalog, event) = (self.catalog.clone(), incoming.event);
        let (suggestion, accepted) =
            event.verdict.clone().ok_or_else(|| Problem::invalid("suggestion", "is missing"))?;
        let key = ReceiptKey::suggestion(&incoming.thread(), &suggestion);
        let found = match self.seen(&key) {
            Some(Seen::Suggestion(it)) => {
                catalog.agents().get(&it.agent).filter(|agent| agent.id == it.agent_id).zip(Some(it.clone()))
            }
            _ => None,
        };
        let Some((agent, suggested)) = found else {
            self.ignore(incoming, "no_suggestion");
            return Ok(Vec::new());
        };
        let mut sender = self.sender(incoming, agent);
        // Their words would instruct a session that holds another person's history.
        let is_anothers =
            SessionKey::kind_of(&suggested.scope) == Some(Scope::User) && sender.key.scope != suggested.scope;
        if sender.is_bot() || is_anothers || sender.key.access < suggested.access.max(Access::Read) {
            return Ok(vec![self.answer_wake(&sender, Err("not_allowed"))]);
        }
        if suggested.is_decided {
            return Ok(vec![self.answer_wake(&sender, Err("already_decided"))]);
        }
        self.check_room(1, event.input_bytes)?;

        (sender.key.scope, sender.key.access) = (suggested.scope.clone(), suggested.access);
        let conversation = self.surviving(&sender.key, &suggested.session);
        let (input, cause) = (Arc::clone(&event.input), Cause::Verdict { suggestion, accepted });
        let woken =
            self.start_or_join(&sender, (input, event.input_bytes), Some(cause), conversation.as_ref());
        if woken.is_ok() {
            let decided = Suggested { is_decided: true, ..suggested };
            self.note(key, Seen::Suggestion(decided));
        }
        Ok(vec![self.answer_wake(&sender, woken)])
    }
}
