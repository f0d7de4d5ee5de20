//! What an agent does in its thread while it runs.

use std::sync::Arc;

use agenthub_protocol::action::{Action, ActionAccepted, ActionType, ActivityKind};
use agenthub_protocol::callback::{CallbackBody, Evidence};
use agenthub_protocol::credential::Token;
use agenthub_protocol::frame::{Activity, Attempt};
use agenthub_protocol::id::DeliveryId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Key;

use agenthub_protocol::problem::{Code, Problem};

use super::outbox::Origin;
use super::{Pass, about_run};
use crate::catalog::DaemonId;
use crate::effect::{Effect, Shipment};
use crate::keys::TextHash;
use crate::record::{Place, Receipt, ReceiptKey, Run, Seen, SentReply};

/// Stops an agent in a loop from filling a thread, and the disk.
const MAX_ACTIONS_PER_RUN: u32 = 1000;
const MAX_UNDELIVERED_PER_THREAD: usize = 1000;

impl Pass<'_> {
    pub(super) fn run_of(&self, token: &Token) -> Result<&Run, Problem> {
        let attempt = self.keys.check_run_token(token, self.now);
        let run = attempt
            .and_then(|attempt| self.rows.runs.get(&attempt.run).filter(|run| run.attempt() == attempt));
        let run = run.filter(|run| run.is_under_way() && self.orphaned(run).is_none());
        let run = run.ok_or_else(|| Problem::unauthorized("run token"))?;
        self.standing.check_active().map(|()| run)
    }

    pub(super) fn act(
        &mut self,
        token: &Token,
        action: &Action,
        key: Option<&Key>,
    ) -> Result<ActionAccepted, Problem> {
        let mut run = self.run_of(token)?.clone();
        let kind = action.action_type();
        self.check_declared(&run.place, kind)?;
        let receipt = key.map(|key| ReceiptKey::in_thread(&run.place.thread_key(), &run.id, key));
        if let Some(Receipt { of: Seen::Action(first), .. }) =
            receipt.as_ref().and_then(|key| self.rows.receipts.get(key))
        {
            return Ok(ActionAccepted { delivery: first.clone(), duplicate: true });
        }

        let decision = match action {
            Action::Activity { kind, text } => {
                return Ok(ActionAccepted { delivery: self.activity(&run, *kind, text), duplicate: false });
            }
            Action::Status { value } => {
                self.count_action(&mut run, value.len())?;
                let delivery = self.post((&run).into(), CallbackBody::Status { value: value.clone() });
                Decision { delivery, ..about_run(&run) }
            }
            Action::Attachment(file) => {
                self.count_action(&mut run, file.data.0.len())?;
                let delivery = self.post((&run).into(), CallbackBody::Attachment(file.clone()));
                Decision { delivery, ..about_run(&run) }
            }
            Action::Reply { text } => {
                let hash = self.keys.hash_verbatim(text);
                if let Some(first) = run.earlier_reply(&hash) {
                    return Ok(ActionAccepted { delivery: first.clone(), duplicate: true });
                }
                self.count_action(&mut run, text.len())?;
                self.reply(&mut run, text, hash, None)
            }
        };
        let delivery = decision.delivery.clone().ok_or_else(Problem::unavailable)?;
        self.record("run.action", Decision { reason: Some(kind.to_string()), ..decision });
        if let Some(receipt) = receipt {
            self.rows.receipts.put(receipt, Receipt { at: self.now, of: Seen::Action(delivery.clone()) });
        }
        self.save_run(run);
        Ok(ActionAccepted { delivery, duplicate: false })
    }

    pub(super) fn check_declared(&self, place: &Place, kind: ActionType) -> Result<(), Problem> {
        let refusal =
            || Problem::new(Code::Forbidden, format_args!("this platform did not declare `{kind}`"));
        self.declaring(place, kind).map(drop).ok_or_else(refusal)
    }

    pub(super) fn count_action(&self, run: &mut Run, bytes: usize) -> Result<(), Problem> {
        self.check_room(0, bytes)?;
        let undelivered =
            self.rows.threads.get(&run.place.thread_key()).map_or(0, |thread| thread.outbox.len());
        let refusal = if run.actions >= MAX_ACTIONS_PER_RUN {
            format!("a run may take {MAX_ACTIONS_PER_RUN} actions")
        } else if undelivered >= MAX_UNDELIVERED_PER_THREAD {
            format!("this thread has {MAX_UNDELIVERED_PER_THREAD} callbacks that the platform has not taken")
        } else {
            run.actions += 1;
            return Ok(());
        };
        Err(Problem::new(Code::RateLimited, refusal))
    }

    /// Posts the agent's own words, and says what to record of it.
    pub(super) fn reply(
        &mut self,
        run: &mut Run,
        text: &str,
        hash: TextHash,
        evidence: Option<&Evidence>,
    ) -> Decision {
        let (delivery, posted) = self.post_reply((&*run).into(), text, None, evidence).unzip();
        if let Some(delivery) = &delivery {
            run.replies.push(SentReply { attempt: run.attempt().attempt, hash, delivery: delivery.clone() });
        }
        Decision { delivery, text_hash: posted.map(|hash| hash.0), ..about_run(run) }
    }

    pub(super) fn daemon_activity(&mut self, daemon: DaemonId, activity: &Activity) {
        let attempt = Attempt { run: activity.run.clone(), attempt: activity.attempt };
        if let Some(run) = self.held_run(daemon, &attempt).filter(|run| run.is_under_way()).cloned() {
            self.activity(&run, activity.kind, &activity.text);
        }
    }

    /// Progress goes straight to the courier: no row, no ledger entry, no place in the outbox.
    pub(super) fn activity(&mut self, run: &Run, kind: ActivityKind, text: &str) -> DeliveryId {
        let id = DeliveryId::from_suffix(self.new_id());
        let body = CallbackBody::Activity { kind, text: text.replace('\0', "\u{fffd}") };
        if let Some(platform) = self.declaring(&run.place, body.action_type()).cloned() {
            let callback = Arc::new(Origin::from(run).callback(id.clone(), body));
            self.out.effects.push(Effect::Send(Shipment {
                platform,
                callback,
                lease: None,
                trace: run.trace.clone(),
            }));
        }
        id
    }
}
