//! Checks the promises against what platforms, daemons and the ledger are told.
//!
//! Every text carries a mark, such as `§17`, and the witness knows whose authority stands behind each.
//! So it needs none of the hub's own bookkeeping to see that access rose or a chain grew too long.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use agenthub_domain::command::Answer;
use agenthub_protocol::Access;
use agenthub_protocol::callback::{Callback, CallbackBody, Reply};
use agenthub_protocol::event::{Accepted, Comment, Wake, WakeOutcome};
use agenthub_protocol::frame::{Assignment, Cause};
use agenthub_protocol::id::{DeliveryId, RunId, SessionId};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::RunState;
use agenthub_protocol::problem::Problem;
use serde_json::json;

use super::platform::{access_of, is_approver};
use super::{GUARDED, HANDOFF_LIMIT, HOP_LIMIT};
use crate::simulator::Database;

#[derive(Default)]
pub struct Witness {
    pub reached: BTreeSet<String>,
    /// With their codes.
    pub approval_requests: Vec<(String, Arc<Callback>)>,
    pub suggestions: Vec<Arc<Callback>>,
    /// The code in each `/approve` and `/deny`, and which of the two it is.
    pub verdicts: HashMap<Key, (String, bool)>,
    pub echoes: HashSet<Key>,
    pub may_end_silently: HashSet<RunId>,

    /// The access behind each mark, and the run if an agent wrote it.
    marks: HashMap<usize, (Access, Option<RunId>)>,
    /// The run that began each offered run's chain, and how many handoffs lie between.
    chains: HashMap<RunId, (RunId, u32)>,
    handoffs: HashMap<RunId, u32>,
    decided_codes: HashSet<String>,
    approved: HashSet<RunId>,
    verdict_runs: HashMap<DeliveryId, RunId>,

    /// The comments that woke somebody, in order.
    accepted: Vec<Key>,
    wakes: HashMap<Key, Vec<Wake>>,
    withdrawn: HashSet<(Key, RunId)>,
    offered: HashSet<(Key, RunId)>,
    taken_as_answers: HashSet<Key>,
    latest_request: HashMap<(SessionId, Key), usize>,
    retries: HashMap<RunId, usize>,

    received: HashSet<DeliveryId>,
    latest_in_thread: HashMap<Key, DeliveryId>,
    open_placeholders: HashSet<DeliveryId>,
    endings: HashMap<RunId, usize>,
    spoke: HashSet<RunId>,
    answered_commands: HashSet<Key>,
    ran_out_of_wakes: bool,
}

fn mark_in(comment: &Comment) -> Option<usize> {
    comment.text.split_once('§')?.1.split(' ').next()?.parse().ok()
}

impl Witness {
    pub fn mark_of_person(&mut self, number: usize, author: &str) -> String {
        self.marks.insert(number, (access_of(author), None));
        format!("§{number}")
    }

    pub fn mark_of_agent(&mut self, number: usize, run: &RunId, granted: Access) -> String {
        self.marks.insert(number, (granted, Some(run.clone())));
        format!("§{number}")
    }

    fn reach(&mut self, feature: impl Into<String>) {
        self.reached.insert(feature.into());
    }

    /// `comments` are those of the batch's events, in order.
    pub fn see_answers(&mut self, comments: Vec<Comment>, answers: Vec<Result<Answer, Problem>>) {
        let mut comments = comments.into_iter();
        for answer in answers.into_iter().flatten() {
            match answer {
                Answer::Event { accepted, .. } => {
                    self.see_accepted(comments.next().unwrap().id.unwrap(), accepted)
                }
                Answer::Question(status) => {
                    assert!(status.by.iter().all(is_approver), "{status:?}");
                    self.taken_as_answers.extend(status.messages.into_iter().filter_map(|it| it.id));
                }
                _ => {}
            }
        }
        assert!(comments.next().is_none(), "an event was refused");
    }

    fn see_accepted(&mut self, comment: Key, Accepted { duplicate, wakes, .. }: Accepted) {
        assert!(wakes.is_empty() || !self.echoes.contains(&comment), "an echo woke {wakes:?}");
        if duplicate {
            self.reach("duplicate");
            assert!(wakes.is_empty() || self.wakes[&comment] == wakes);
        } else if !wakes.is_empty() {
            self.accepted.push(comment.clone());
            assert!(self.wakes.insert(comment, wakes).is_none(), "a comment woke twice");
        }
    }

    pub fn see_decision(&mut self, decision: &Decision, database: &Database) {
        let Decision { kind, reason, run, comment, author, .. } = decision;
        self.reach(kind);
        self.reach(format!("{kind}:{}", reason.as_deref().unwrap_or_default()));
        let Some(run) = run else { return };
        match kind.as_str() {
            "run.retried" => *self.retries.entry(run.clone()).or_default() += 1,
            "comment.withdrawn" => _ = self.withdrawn.insert((comment.clone().unwrap(), run.clone())),
            "wake.queued" if author.as_ref().unwrap().bot && database.runs[run].chain.hop > 0 => {
                self.reach("bot_hop")
            }
            "question.approved" | "question.denied" => {
                let (author, (code, approves)) =
                    (author.as_ref().unwrap(), &self.verdicts[comment.as_ref().unwrap()]);
                assert!(
                    is_approver(author) && access_of(author.id.as_str()) >= database.runs[run].access,
                    "{decision:?}"
                );
                assert!(self.decided_codes.insert(code.clone()), "decided twice: {decision:?}");
                let (_, request) = self.approval_requests.iter().find(|(it, _)| it == code).unwrap();
                assert_eq!((request.run.as_ref(), *approves), (Some(run), kind == "question.approved"));
                self.approved.extend(approves.then(|| run.clone()));
            }
            _ => {}
        }
    }

    /// Every offer, whether or not it reaches its daemon.
    pub fn see_offer(&mut self, offer: &Assignment) {
        let messages = offer.messages.as_ref().unwrap();
        for mark in messages.iter().filter_map(mark_in) {
            assert!(offer.access <= self.marks[&mark].0, "access rose: {offer:?}");
        }
        for id in messages.iter().chain(offer.material.iter().flatten()).filter_map(|it| it.id.clone()) {
            let held = (id, offer.run.clone());
            assert!(!self.withdrawn.contains(&held), "a deleted comment was offered: {offer:?}");
            self.offered.insert(held);
        }
        if !self.chains.contains_key(&offer.run) {
            self.see_first_offer(offer, messages);
        }
    }

    fn see_first_offer(&mut self, offer: &Assignment, messages: &[Comment]) {
        self.reach(format!("cause:{}", json!(offer.cause)["kind"].as_str().unwrap_or_default()));
        let parent = mark_in(&messages[0]).and_then(|mark| self.marks[&mark].1.as_ref());
        let (root, mut hop) = parent.map_or((offer.run.clone(), 0), |run| self.chains[run].clone());
        match &offer.cause {
            Some(Cause::Handoff { .. }) => {
                let in_all = self.handoffs.entry(root.clone()).or_default();
                (hop, *in_all) = (hop + 1, *in_all + 1);
                assert!(hop <= HOP_LIMIT && *in_all <= HANDOFF_LIMIT, "the chain is too long: {offer:?}");
                if offer.agent.as_str() == GUARDED {
                    assert!(self.approved.contains(&offer.run), "nobody approved {offer:?}");
                    self.reach("approved_handoff");
                }
                if offer.access == Access::Read {
                    self.reach("lowered_access");
                }
            }
            Some(Cause::Verdict { suggestion, .. }) => {
                let first = self.verdict_runs.insert(suggestion.clone(), offer.run.clone());
                assert!(first.is_none() && !messages[0].author.bot, "{offer:?}");
            }
            None => self.check_order(offer, messages),
            Some(_) => {}
        }
        self.chains.insert(offer.run.clone(), (root, hop));
    }

    /// Requests reach a session in the order in which they were accepted, unless one is retried.
    fn check_order(&mut self, offer: &Assignment, messages: &[Comment]) {
        if self.retries.contains_key(&offer.run) {
            return;
        }
        let latest = self.latest_request.entry((offer.session.id.clone(), offer.thread.clone())).or_default();
        for message in messages {
            let place = self.accepted.iter().position(|id| Some(id) == message.id.as_ref()).unwrap() + 1;
            assert!(std::mem::replace(latest, place) < place, "a request overtook another: {offer:?}");
        }
    }

    /// Whether the platform sees it for the first time.
    pub fn see_callback(&mut self, callback: &Arc<Callback>) -> bool {
        if matches!(callback.body, CallbackBody::History { .. }) || !self.received.insert(callback.id.clone())
        {
            return false;
        }
        let before = self.latest_in_thread.insert(callback.thread.clone(), callback.id.clone());
        assert!(before.as_ref() < Some(&callback.id), "a callback overtook another");
        if let Some(post) = &callback.replaces {
            assert!(
                self.open_placeholders.contains(&post.delivery),
                "an answer was overwritten: {callback:?}"
            );
        }
        match &callback.body {
            CallbackBody::Reply(reply) => self.see_reply(callback, reply),
            CallbackBody::Suggestion(_) => self.suggestions.push(callback.clone()),
            _ => self.reach("placeholder_edit"),
        }
        true
    }

    fn see_reply(&mut self, callback: &Arc<Callback>, Reply { text, notice, in_reply_to, .. }: &Reply) {
        callback.replaces.iter().for_each(|post| _ = self.open_placeholders.remove(&post.delivery));
        let notice = notice.as_deref().unwrap_or_default();
        self.reach(format!("notice:{notice}"));
        match notice {
            _ if text.starts_with("done")
                || matches!(notice, "completed" | "failed" | "cancelled" | "expired") =>
            {
                *self.endings.entry(callback.run.clone().unwrap()).or_default() += 1;
            }
            "" => self.spoke.extend(callback.run.clone()),
            "placeholder" => _ = self.open_placeholders.insert(callback.id.clone()),
            "command" => self.answered_commands.extend(in_reply_to.clone()),
            "wake_budget" => self.ran_out_of_wakes = true,
            "approval" => {
                let code = text.split("/approve ").nth(1).and_then(|rest| rest.split('`').next());
                self.approval_requests.push((code.unwrap().to_owned(), callback.clone()));
            }
            _ => {}
        }
    }

    pub fn check_the_ending(&self, database: &Database) {
        assert!(self.open_placeholders.is_empty(), "never replaced: {:?}", self.open_placeholders);
        let count = |counts: &HashMap<RunId, usize>, run| counts.get(run).copied().unwrap_or(0);
        let was_an_answer = |run| database.runs[run].reason.as_deref() == Some("answered_a_question");
        for (id, run) in &database.runs {
            let (times, endings) = (1 + count(&self.retries, id), count(&self.endings, id));
            let needs_no_word =
                was_an_answer(id) || (self.may_end_silently.contains(id) && self.spoke.contains(id));
            assert!(
                endings == times || (needs_no_word && endings + 1 == times),
                "{endings} endings: {run:?}"
            );
        }
        for (comment, wakes) in &self.wakes {
            for wake in wakes {
                let is_answered = match (wake.outcome, &wake.run) {
                    (WakeOutcome::Refused, _) => wake.reason.is_some(),
                    (WakeOutcome::Command, None) => {
                        self.answered_commands.contains(comment) || self.ran_out_of_wakes
                    }
                    (WakeOutcome::Command, Some(run)) => database.runs.contains_key(run),
                    (_, None) => false,
                    (_, Some(run)) => {
                        let held = (comment.clone(), run.clone());
                        database.runs[run].state != RunState::Completed
                            || self.offered.contains(&held)
                            || self.withdrawn.contains(&held)
                            || (was_an_answer(run) && self.taken_as_answers.contains(comment))
                    }
                };
                assert!(is_answered, "comment {comment} was dropped: {wake:?}");
            }
        }
    }
}
