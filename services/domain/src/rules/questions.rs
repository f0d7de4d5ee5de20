//! A run asks a person for an approval or an answer, and waits.
//!
//! An answer is an ordinary mention, which waits as the session's next run until the asking run
//! collects it. So one that comes too late, or that nobody collects, is not lost: it runs.

use agenthub_protocol::action::{ActionType, ActivityKind};
use agenthub_protocol::credential::Token;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Key;
use agenthub_protocol::owner::RunState;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::question::{Question, QuestionKind, QuestionState, QuestionStatus};

use super::notice::Notice;
use super::start::MAX_RUN_BYTES;
use super::{Pass, about_run};
use crate::credential::new_code;
use crate::record::{Asked, InputKey, Run};

const CODE_LENGTH: usize = 6;
const MAX_OPEN: usize = 16;

impl Pass<'_> {
    pub(super) fn ask(
        &mut self,
        token: &Token,
        key: &Key,
        question: &Question,
    ) -> Result<QuestionStatus, Problem> {
        let mut run = self.acting_run(token)?;
        let known = run.questions.iter().position(|asked| asked.key.as_ref() == Some(key));
        let index = match known {
            Some(index) => index,
            None => self.open_question(&mut run, key, question)?,
        };
        let before = run.questions[index].state;
        self.collect_answer(&mut run, index);
        self.expire_questions(&mut run);

        let asked = &run.questions[index];
        let inputs = asked.answer.clone().map(|index| InputKey { run: run.id.clone(), index });
        let messages = inputs.filter_map(|key| self.rows.inputs.get(&key)).map(|input| &input.message);
        let messages = messages.filter(|message| run.obeys(&message.author)).cloned().collect();
        let status = QuestionStatus { state: asked.state, by: asked.by.clone(), messages };
        // Most calls only look, and write nothing.
        if known.is_none() || status.state != before {
            self.save_run(run);
        }
        Ok(status)
    }

    fn open_question(&mut self, run: &mut Run, key: &Key, question: &Question) -> Result<usize, Problem> {
        self.check_declared(&run.place, ActionType::Reply)?;
        if run.open_questions().count() >= MAX_OPEN {
            return Err(Problem::new(
                Code::Conflict,
                format_args!("a run may have {MAX_OPEN} open questions"),
            ));
        }
        self.count_action(run, question.text.len())?;
        self.pose(run, Some(key), question);
        Ok(run.questions.len() - 1)
    }

    pub(super) fn pose(&mut self, run: &mut Run, key: Option<&Key>, question: &Question) {
        let code = new_code(&mut self.rng, CODE_LENGTH);
        let notice = match question.kind {
            QuestionKind::Approval => Notice::Approval { question, code: &code },
            QuestionKind::Question => Notice::Question(question),
        };
        let delivery = self.post_notice((&*run).into(), &notice, None);
        self.send_activity(run, ActivityKind::Elicitation, question.text.clone());
        let text_hash = Some(self.keys.hash_verbatim(&question.text).0);
        let reason = Some(question.kind.to_string());
        self.record("question.asked", Decision { reason, delivery, text_hash, ..about_run(run) });

        run.state = RunState::Waiting;
        run.questions.push(Asked {
            key: key.cloned(),
            code,
            kind: question.kind,
            state: QuestionState::Open,
            at: self.now,
            closes_at: self.now.plus_secs(question.timeout_secs),
            by: None,
            answer: 0..0,
        });
    }

    /// Takes over the comments that wait behind the run, if one of them came after the question.
    fn collect_answer(&mut self, run: &mut Run, index: usize) -> Option<()> {
        let asked = &run.questions[index];
        if (asked.kind, asked.state) != (QuestionKind::Question, QuestionState::Open) {
            return None;
        }
        let next = self.unstarted_run(&run.session_key(), &run.place.thread)?;
        if next.active_at < asked.at || run.input_bytes + next.input_bytes > MAX_RUN_BYTES {
            return None;
        }
        let mut next = next.clone();
        self.recheck_policy(&mut next).then_some(())?;

        let first = run.inputs;
        let inputs = self.inputs_of(&next);
        self.add_inputs(run, inputs, next.input_bytes);
        next.wakers.iter().for_each(|waker| run.add_waker(&waker.author, waker.demoted));
        run.in_reply_to = next.in_reply_to.clone();
        run.questions[index].answer = first..run.inputs;
        let answer = Decision { comment: next.in_reply_to.clone(), ..about_run(run) };
        self.close_question(run, index, QuestionState::Answered, answer);

        self.end(&mut next, RunState::Completed, Some("answered_a_question".to_owned()));
        let delivery = next
            .placeholder
            .is_some()
            .then(|| self.post_ending(&mut next, &Notice::PassedOn, None))
            .flatten();
        self.record("run.completed", Decision { delivery, ..about_run(&next) });
        self.save_run(next);
        Some(())
    }

    pub(super) fn expire_questions(&mut self, run: &mut Run) {
        for index in 0..run.questions.len() {
            if run
                .questions
                .get(index)
                .is_some_and(|asked| asked.state == QuestionState::Open && asked.closes_at <= self.now)
            {
                self.close_question(run, index, QuestionState::Expired, about_run(run));
            }
        }
    }

    pub(super) fn close_question(
        &mut self,
        run: &mut Run,
        index: usize,
        state: QuestionState,
        about: Decision,
    ) {
        let asked = &mut run.questions[index];
        asked.state = state;
        let about = Decision { reason: Some(asked.kind.to_string()), ..about };
        self.record(&format!("question.{state}"), about);
        if !run.awaits_approval() {
            if run.open_questions().next().is_none() {
                (run.state, run.progress) = (RunState::Running, None);
            }
        } else if state == QuestionState::Approved {
            run.questions.clear();
            self.launch(run);
        } else {
            self.stop(run, RunState::Cancelled, "not_approved", &Notice::NotApproved);
        }
    }

    /// Questions belong to one attempt: an approval must not outlive the process that asked for it.
    pub(super) fn withdraw_questions(&mut self, run: &mut Run) {
        let open: Vec<_> = run.open_questions().map(|asked| asked.kind).collect();
        for kind in open {
            self.record("question.withdrawn", Decision { reason: Some(kind.to_string()), ..about_run(run) });
        }
        run.questions.clear();
    }
}
