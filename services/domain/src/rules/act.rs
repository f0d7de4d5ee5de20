//! What an agent does in its thread while it runs.

use agenthub_protocol::action::{Action, ActionAccepted, ActionType, Custom};
use agenthub_protocol::callback::{CallbackBody, Evidence};
use agenthub_protocol::credential::Token;
use agenthub_protocol::json;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Key;
use agenthub_protocol::problem::{Code, Problem};

use super::notice::Notice;
use super::posting::Origin;
use super::{Pass, about_run};
use crate::keys::TextHash;
use crate::mention::Mentions;
use crate::record::{Place, ReceiptKey, Run, Seen, SentReply};
use crate::schema;

/// Stops an agent in a loop from filling a thread, and the disk.
const MAX_ACTIONS_PER_RUN: u32 = 1000;
const MAX_UNDELIVERED_PER_THREAD: usize = 1000;
const REMEMBERED_ATTEMPTS: u32 = 32;
const MAX_LINKS: usize = 10;

impl Pass<'_> {
    pub(super) fn run_of(&self, token: &Token) -> Result<&Run, Problem> {
        let attempt = self.keys.check_run_token(token, self.now);
        let run = attempt
            .and_then(|attempt| self.rows.runs.get(&attempt.run).filter(|run| run.attempt() == attempt));
        let run = run.filter(|run| run.is_under_way() && self.orphaned(run).is_none());
        let run = run.ok_or_else(|| Problem::unauthorized("run token"))?;
        self.standing.check_active().map(|()| run)
    }

    /// The token's run, if it has a thread to act in.
    pub(super) fn acting_run(&self, token: &Token) -> Result<Run, Problem> {
        let run = self.run_of(token)?;
        if run.is_router() {
            return Err(Problem::new(Code::Forbidden, "a router only answers with the name of a route"));
        }
        Ok(run.clone())
    }

    pub(super) fn act(
        &mut self,
        token: &Token,
        action: &Action,
        mentions: &Mentions,
        key: Option<&Key>,
    ) -> Result<ActionAccepted, Problem> {
        let mut run = self.acting_run(token)?;
        let receipt = key.map(|key| ReceiptKey::in_thread(&run.place.thread_key(), &run.id, key));
        // An attempt that starts over must not do again what an earlier one did. Replies have their own record.
        let has_effect = !matches!(
            action,
            Action::Activity { .. } | Action::Reply { .. } | Action::Status { .. } | Action::Link { .. }
        );
        let (deed, attempt) =
            (has_effect.then(|| self.keys.hash_verbatim(&json::encode(action)).0), run.attempt().attempt);
        let (thread, id) = (run.place.thread_key(), run.id.clone());
        let done_in = |attempt: u32| {
            Some(ReceiptKey::in_thread(&thread, format_args!("{id}.{attempt}"), deed.as_ref()?))
        };
        let keys = receipt
            .clone()
            .into_iter()
            .chain((attempt.saturating_sub(REMEMBERED_ATTEMPTS).max(1)..attempt).filter_map(done_in));
        if let Some(Seen::Action(first)) = keys.filter_map(|key| self.seen(&key)).next_back() {
            return Ok(ActionAccepted { duplicate: true, ..first.clone() });
        }

        let mut accepted = ActionAccepted::default();
        let (kind, decision) = match action {
            Action::Activity { kind, text } => {
                self.check_declared(&run.place, ActionType::Activity)?;
                return Ok(ActionAccepted { delivery: self.show_activity(run, *kind, text), ..accepted });
            }
            Action::Reply { text } => {
                self.check_declared(&run.place, ActionType::Reply)?;
                let hash = self.keys.hash_verbatim(text);
                if let Some(first) = run.earlier_reply(&hash) {
                    return Ok(ActionAccepted { delivery: Some(first.clone()), duplicate: true, ..accepted });
                }
                self.count_action(&mut run, text.len())?;
                let decision = self.reply(&mut run, text, hash, None);
                self.hand_off_by_mention(&mut run, text, mentions);
                ("reply", decision)
            }
            Action::Status { value } => {
                ("status", self.pass_on(&mut run, CallbackBody::Status { value: value.clone() })?)
            }
            Action::Attachment(file) => {
                ("attachment", self.pass_on(&mut run, CallbackBody::Attachment(file.clone()))?)
            }
            Action::Suggestion(suggestion) => {
                let decision = self.pass_on(&mut run, CallbackBody::Suggestion(suggestion.clone()))?;
                decision.delivery.iter().for_each(|id| self.await_verdict(&run, id));
                ("suggestion", decision)
            }
            Action::Custom(custom) => {
                self.check_custom(&run.place, custom)?;
                let decision = self.pass_on(&mut run, CallbackBody::Custom(custom.clone()))?;
                self.defer_if_pull_request(&mut run, custom, decision.delivery.as_ref());
                (custom.name.as_str(), decision)
            }
            Action::Handoff { to, summary } => {
                self.count_action(&mut run, summary.len())?;
                // A refusal is recorded, so it counts too.
                self.save_run(run.clone());
                accepted.run = Some(self.hand_off_by_action(&mut run, to, summary)?);
                ("handoff", self.tell(&run, &Notice::HandedOff(to)))
            }
            Action::Reminder { in_secs, text } => {
                self.count_action(&mut run, text.len())?;
                let name = self.set_reminder(&run, *in_secs, text)?.name;
                let decision = self.tell(&run, &Notice::Reminder { name: &name, in_secs: *in_secs });
                accepted.schedule = Some(name);
                ("reminder", decision)
            }
            Action::Link { url } => {
                self.count_action(&mut run, 0)?;
                run.links.retain(|link| link != url);
                if run.links.len() >= MAX_LINKS {
                    return Err(Problem::new(
                        Code::Conflict,
                        format_args!("a run may report {MAX_LINKS} links"),
                    ));
                }
                run.links.push(url.clone());
                ("link", about_run(&run))
            }
        };
        accepted.delivery = decision.delivery.clone();
        self.record("run.action", Decision { reason: Some(kind.to_owned()), ..decision });
        for receipt in receipt.into_iter().chain(done_in(attempt)) {
            self.note(receipt, Seen::Action(accepted.clone()));
        }
        self.save_run(run);
        Ok(accepted)
    }

    /// An action that is only its callback.
    fn pass_on(&mut self, run: &mut Run, body: CallbackBody) -> Result<Decision, Problem> {
        self.check_declared(&run.place, body.action_type())?;
        self.count_action(run, body.content_bytes())?;
        Ok(Decision { delivery: self.post((&*run).into(), body), ..about_run(run) })
    }

    fn tell(&mut self, run: &Run, notice: &Notice) -> Decision {
        Decision { delivery: self.post_notice(run.into(), notice, None), ..about_run(run) }
    }

    pub(super) fn check_declared(&self, place: &Place, kind: ActionType) -> Result<(), Problem> {
        let takes_it = self.catalog.platform(place.platform).is_some_and(|platform| platform.offers(kind));
        takes_it.then_some(()).ok_or_else(|| undeclared(kind))
    }

    fn check_custom(&self, place: &Place, Custom { name, input }: &Custom) -> Result<(), Problem> {
        let validator = self.catalog.platform(place.platform).and_then(|platform| platform.validator(name));
        schema::check(validator.ok_or_else(|| undeclared(name))?, input)
    }

    pub(super) fn count_action(&self, run: &mut Run, bytes: usize) -> Result<(), Problem> {
        self.check_room(0, bytes)?;
        if run.actions >= MAX_ACTIONS_PER_RUN {
            return Err(Problem::new(
                Code::RateLimited,
                format_args!("a run may take {MAX_ACTIONS_PER_RUN} actions"),
            ));
        }
        self.check_outbox(&run.place)?;
        run.actions += 1;
        Ok(())
    }

    pub(super) fn check_outbox(&self, place: &Place) -> Result<(), Problem> {
        let undelivered = self.rows.threads.get(&place.thread_key()).map_or(0, |thread| thread.outbox.len());
        if undelivered >= MAX_UNDELIVERED_PER_THREAD {
            let why = format!(
                "a thread has {MAX_UNDELIVERED_PER_THREAD} callbacks that its platform has not taken"
            );
            return Err(Problem::new(Code::RateLimited, why));
        }
        Ok(())
    }

    /// Posts the agent's own words, and says what to record of it.
    pub(super) fn reply(
        &mut self,
        run: &mut Run,
        text: &str,
        hash: TextHash,
        evidence: Option<&Evidence>,
    ) -> Decision {
        let placeholder = run.placeholder.take().map(|(id, _)| id);
        let origin = Origin { replaces: placeholder.as_ref(), ..Origin::from(&*run) };
        let (delivery, posted) = self.post_reply(origin, text, None, evidence).unzip();
        if let (Some(delivery), Some(posted)) = (delivery.clone(), posted.clone()) {
            run.replies.push(SentReply { attempt: run.attempt().attempt, hash, posted, delivery });
        }
        Decision { delivery, text_hash: posted.map(|hash| hash.0), ..about_run(run) }
    }
}

fn undeclared(action: impl std::fmt::Display) -> Problem {
    Problem::new(Code::Forbidden, format_args!("this platform did not declare `{action}`"))
}
