//! `@agent /name`: a comment that the hub answers itself.

use agenthub_protocol::Access;
use agenthub_protocol::event::{Wake, WakeOutcome};
use agenthub_protocol::id::RunId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::question::{QuestionKind, QuestionState};

use super::accept::MAX_RUN_BYTES;
use super::notice::Notice;
use super::outbox::Origin;
use super::{Pass, about_run};
use crate::budget::Spend;
use crate::catalog::{Agent, Platform};
use crate::command::Notification;
use crate::mention::Invocation;
use crate::policy;
use crate::record::{Place, Run, Thread};

/// Who gave a command, and where.
struct Sender<'a> {
    platform: &'a Platform,
    place: Place,
    access: Access,
    event: &'a Notification,
}

/// Why a command did nothing: the wake's `reason`, and what the thread is told.
type Refusal = (&'static str, Option<Notice<'static>>);

impl Pass<'_> {
    pub(super) fn obey(
        &mut self,
        platform: &Platform,
        agent: &Agent,
        command: &Invocation,
        event: &Notification,
        about: Decision,
    ) -> Wake {
        let access = policy::access(&platform.spec, &agent.spec, &event.input.message.author);
        let sender = Sender { platform, place: Place::new(platform, agent, &event.thread), access, event };
        let done = match command.name.as_str() {
            _ if access == Access::None => Err(("not_allowed", None)),
            "approve" => self.give_verdict(&sender, QuestionState::Approved, &command.arguments),
            _ => self.give_verdict(&sender, QuestionState::Denied, &command.arguments),
        };
        let (outcome, run, reason, notice) = match done {
            Ok((run, notice)) => (WakeOutcome::Command, Some(run), None, Some(notice)),
            Err((reason, notice)) => (WakeOutcome::Refused, None, Some(reason.to_owned()), notice),
        };
        // A command takes effect whatever the budget, which is only there to end a loop of comments.
        let delivery = notice.and_then(|notice| {
            let thread = self.rows.threads.get_or_put(&sender.place.thread_key(), Thread::default);
            let spend = thread.wakes.spend(self.catalog.settings().thread_wakes_per_hour, self.now);
            let origin = Origin { run: run.as_ref(), ..Origin::answering(&sender.place, event) };
            (spend == Spend::Granted).then(|| self.post_notice(origin, &notice, None))?
        });
        let about = Decision {
            agent: Some(agent.name.clone()),
            access: Some(access),
            run: run.clone(),
            reason: reason.clone().or_else(|| Some(command.name.clone())),
            delivery,
            ..about
        };
        self.record(&format!("wake.{outcome}"), about);
        Wake { agent: agent.name.clone(), outcome, run, reason }
    }

    fn give_verdict(
        &mut self,
        sender: &Sender,
        verdict: QuestionState,
        arguments: &str,
    ) -> Result<(RunId, Notice<'static>), Refusal> {
        let comment = &sender.event.input.message;
        let not_approver = || ("not_approver", Some(Notice::NotAnApprover));
        if !policy::may_approve(&sender.platform.spec, &comment.author) {
            return Err(not_approver());
        }
        let mut words = arguments.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let (mut run, index) = words
            .next()
            .and_then(|code| self.open_approval(&sender.place, code))
            .ok_or(("no_question", Some(Notice::NoSuchApproval)))?;
        if sender.access < run.access {
            return Err(not_approver());
        }

        run.questions[index].by = Some(comment.author.clone());
        // Words after the code are for the agent, as in `/deny K7Q2MX use the staging database`.
        if words.next().is_some() && run.input_bytes + sender.event.input_bytes <= MAX_RUN_BYTES {
            run.questions[index].answer = run.inputs..run.inputs + 1;
            self.add_inputs(&mut run, [sender.event.input.clone()], sender.event.input_bytes);
            run.add_waker(&comment.author, false);
        }
        let by =
            Decision { author: Some(comment.author.clone()), comment: comment.id.clone(), ..about_run(&run) };
        self.close_question(&mut run, index, verdict, by);
        let id = run.id.clone();
        self.save_run(run);
        Ok((id, if verdict == QuestionState::Approved { Notice::Approved } else { Notice::Denied }))
    }

    /// The run of this agent and thread that waits for a verdict under this code, and which question it is.
    fn open_approval(&self, place: &Place, code: &str) -> Option<(Run, usize)> {
        let asking = &self.rows.threads.get(&place.thread_key())?.asking;
        let runs = asking.iter().filter_map(|id| self.rows.runs.get(id));
        runs.filter(|run| run.place.agent == place.agent).find_map(|run| {
            let index = run.questions.iter().position(|asked| {
                (asked.kind, asked.state) == (QuestionKind::Approval, QuestionState::Open)
                    && self.now < asked.closes_at
                    && asked.code.eq_ignore_ascii_case(code)
            })?;
            Some((run.clone(), index))
        })
    }
}
