//! A daemon's result. Every one is answered, and every run that it ends leaves a reply or a notice.

use std::ops::Add;

use agenthub_protocol::callback::Evidence;
use agenthub_protocol::frame::{Attempt, Finish, HubFrame, Outcome, RunError};
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::owner::RunState;

use super::notice::Notice;
use super::{Pass, about_run};
use crate::catalog::DaemonId;
use crate::effect::Push;
use crate::mention::Mentions;
use crate::record::{Parked, Run, Socket, Stage};

const MAX_PARKINGS: u32 = 24;
const LONGEST_PARKING_SECS: u32 = 86_400;

impl Pass<'_> {
    pub(super) fn finish(&mut self, daemon: DaemonId, socket: &Socket, finish: &Finish, mentions: &Mentions) {
        let attempt = Attempt { run: finish.run.clone(), attempt: finish.attempt };
        if let Some(mut run) = self.held_run(daemon, &attempt).cloned() {
            self.take_result(&mut run, finish, mentions);
            self.save_run(run);
        }
        // Read from the row, so that a repeat of an accepted result gets the same answer.
        let lease = self.rows.runs.get(&finish.run).and_then(|run| run.lease.as_ref());
        let accepted = lease.is_some_and(|lease| {
            (lease.daemon, lease.attempt, lease.stage) == (daemon, finish.attempt, Stage::Finished)
        });
        self.push(
            socket,
            Push::Frame(HubFrame::Finished { run: attempt.run, attempt: attempt.attempt, accepted }),
        );
    }

    fn take_result(&mut self, run: &mut Run, finish: &Finish, mentions: &Mentions) {
        if let Some(resume) = &finish.resume
            && !run.is_daemon_command()
            && let Some(conversation) = self.conversation_mut(run)
        {
            conversation.resume = Some(resume.clone());
        }
        let mut evidence = finish.evidence.clone().unwrap_or_default();
        if !run.links.is_empty() {
            evidence.insert("links".to_owned(), run.links.clone().into());
        }
        let evidence = Some(&evidence).filter(|evidence| !evidence.is_empty());
        run.evidence = evidence.cloned();
        run.usage = run.usage.into_iter().chain(finish.usage).reduce(Add::add);
        if run.ended_at.is_some() {
            return self.take_late_result(run, finish.outcome, evidence);
        }
        self.release(run, Stage::Finished);
        if finish.outcome == Outcome::Failed
            && let Some(error @ RunError { retry_after_secs: Some(secs), .. }) = &finish.error
            // A command has no place in a session from which it could be offered again.
            && !run.is_daemon_command()
            && run.parked.is_none_or(|parked| parked.times < MAX_PARKINGS)
        {
            return self.park(run, (*secs).clamp(1, LONGEST_PARKING_SECS), error);
        }

        let said = finish.text.as_deref().filter(|text| !text.trim().is_empty());
        // A daemon's answer to a command is not the agent's word, and may quote anything.
        let answer = said.filter(|_| run.is_daemon_command());
        let text = said.filter(|_| run.is_listed());
        let reply = text.and_then(|text| self.final_reply(run, text, evidence));
        if let Some(text) =
            text.filter(|_| reply.is_some() && finish.outcome == Outcome::Completed && !run.is_command())
        {
            self.hand_off_by_mention(run, text, mentions);
        }
        let evidence = evidence.filter(|_| reply.is_none());
        let (state, reason, notice) = match finish.outcome {
            Outcome::Completed if answer.is_some() => {
                (RunState::Completed, None, answer.map(Notice::Command))
            }
            Outcome::Completed if evidence.is_some() => (RunState::Completed, None, Some(Notice::Evidence)),
            Outcome::Completed => (
                RunState::Completed,
                None,
                (run.replies.is_empty() || run.placeholder.is_some()).then_some(Notice::NoReply),
            ),
            Outcome::Cancelled => (RunState::Cancelled, Some("daemon".to_owned()), Some(Notice::Cancelled)),
            Outcome::Failed => {
                let message = finish.error.as_ref().map_or("", |error| &error.message);
                (RunState::Failed, Some(error_code(finish.error.as_ref())), Some(Notice::Failed(message)))
            }
        };
        self.end(run, state, reason);

        let mut ending = reply.unwrap_or_else(|| about_run(run));
        if let Some(notice) = notice {
            if ending.delivery.is_some() {
                self.record("run.action", Decision { reason: Some("reply".to_owned()), ..ending });
            }
            ending = Decision { delivery: self.post_ending(run, &notice, evidence), ..about_run(run) };
        }
        self.record(&format!("run.{state}"), ending);
        self.conclude_routing(run, said);
    }

    /// Frees the slot and keeps the run's place in its session. The thread is told once.
    fn park(&mut self, run: &mut Run, secs: u32, error: &RunError) {
        let times = run.parked.map_or(1, |parked| parked.times + 1);
        run.state = RunState::Queued;
        run.parked = Some(Parked { until: self.now.plus_secs(secs), times });
        let notice = Notice::Parked { why: &error.message, secs };
        let delivery = (times == 1).then(|| self.post_notice((&*run).into(), &notice, None)).flatten();
        self.record(
            "run.parked",
            Decision { reason: Some(error_code(Some(error))), delivery, ..about_run(run) },
        );
    }

    /// The run was stopped meanwhile and the thread told, so its text is not posted. Its evidence
    /// is, since the work is on the owner's disk either way.
    fn take_late_result(&mut self, run: &mut Run, outcome: Outcome, evidence: Option<&Evidence>) {
        self.release(run, if outcome == Outcome::Cancelled { Stage::Finished } else { Stage::Dropped });
        if evidence.is_some() {
            let delivery = self.post_notice((&*run).into(), &Notice::Evidence, evidence);
            self.record(
                "run.action",
                Decision { reason: Some("evidence".to_owned()), delivery, ..about_run(run) },
            );
        }
    }

    /// Posts the result's text unless the thread already has it, and says what to record of it.
    fn final_reply(&mut self, run: &mut Run, text: &str, evidence: Option<&Evidence>) -> Option<Decision> {
        let hash = self.keys.hash_verbatim(text);
        let is_last_reply = run.replies.last().is_some_and(|last| last.hash == hash);
        (!is_last_reply && run.earlier_reply(&hash).is_none()).then(|| self.reply(run, text, hash, evidence))
    }
}

/// The ledger keeps the code, so it must be a word and not a stray piece of text.
fn error_code(error: Option<&RunError>) -> String {
    let is_word = |code: &&str| {
        (1..=64).contains(&code.len()) && code.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    error.map(|error| error.code.as_str()).filter(is_word).unwrap_or("error").to_owned()
}
