//! `/approve` and `/deny`.

use agenthub_protocol::ledger::Decision;
use agenthub_protocol::question::{QuestionKind, QuestionState};

use super::Done;
use crate::record::Run;
use crate::rules::notice::Notice;
use crate::rules::start::MAX_RUN_BYTES;
use crate::rules::wake::Sender;
use crate::rules::{Pass, about_run};

impl Pass<'_> {
    pub(super) fn give_verdict(&mut self, sender: &Sender, verdict: QuestionState, arguments: &str) -> Done {
        let (event, agent) = (sender.incoming.event, &sender.agent.name);
        let comment = &event.input.message;
        let not_approver = || {
            Done::refused(
                "not_approver",
                "Only an approver with at least this request's access can answer it.",
            )
        };
        if !sender.may_approve() {
            return not_approver();
        }
        let mut words = arguments.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let code = words.next().unwrap_or_default();
        if let Some(pending) = self.asked_here(code, &sender.place).cloned() {
            if sender.key.access < pending.deed.access() {
                return not_approver();
            }
            let (by, comment) = (Some(comment.author.clone()), comment.id.clone());
            let how = self.settle_approval(
                &pending,
                verdict,
                Decision { author: by, comment, ..Decision::default() },
            );
            return Notice::RuleClosed { code: &pending.typed_code(), how: how.unwrap_or_else(|how| how) }
                .text(agent)
                .into();
        }
        let Some((mut run, index)) = self.open_approval(sender, code) else {
            let words = format!(
                "{agent} is not waiting for an approval with that code here. It may have been answered, or have run out."
            );
            return Done::refused("no_question", words);
        };
        if sender.key.access < run.access {
            return not_approver();
        }

        run.questions[index].by = Some(comment.author.clone());
        // Words after the code are for the agent, as in `/deny K7Q2MX use the staging database`.
        if words.next().is_some() && run.input_bytes + event.input_bytes <= MAX_RUN_BYTES {
            run.questions[index].answer = run.inputs..run.inputs + 1;
            self.add_inputs(&mut run, [event.input.clone()], event.input_bytes);
            run.add_waker(&comment.author, false);
        }
        // What becomes of a handoff has a notice of its own, or a reply.
        let words = run.is_under_way().then(|| match verdict {
            QuestionState::Approved => format!("Approved. {agent} goes on."),
            _ => format!("Denied. {agent} goes on without it."),
        });
        let by =
            Decision { author: Some(comment.author.clone()), comment: comment.id.clone(), ..about_run(&run) };
        self.close_question(&mut run, index, verdict, by);
        let id = run.id.clone();
        self.save_run(run);
        Done { words, run: Some(id), refusal: None }
    }

    /// The run of this agent and thread that waits for a verdict under this code, and which question it is.
    fn open_approval(&self, sender: &Sender, code: &str) -> Option<(Run, usize)> {
        self.runs_here(sender, |thread| &thread.open).into_iter().find_map(|run| {
            let index = run.questions.iter().position(|asked| {
                (asked.kind, asked.state) == (QuestionKind::Approval, QuestionState::Open)
                    && self.now < asked.closes_at
                    && asked.code.eq_ignore_ascii_case(code)
            })?;
            Some((run.clone(), index))
        })
    }
}
