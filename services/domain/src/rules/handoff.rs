//! One agent wakes another, inside the hub.
//!
//! The new run has the wakers of the old, so it can never do more than the people who began the chain.

use std::sync::Arc;

use agenthub_protocol::event::{Author, Comment};
use agenthub_protocol::frame::Cause;
use agenthub_protocol::id::RunId;
use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Name;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::question::{Question, QuestionKind};
use agenthub_protocol::{Access, limits};

use super::posting::Origin;
use super::start::{Start, Whereabouts};
use super::{Pass, about_run};
use crate::catalog::Agent;
use crate::mention::Mentions;
use crate::policy;
use crate::record::{Input, Place, Run};

/// The request that the first agent was given goes along, if it is no larger than this.
const REQUEST_BYTES: usize = 256 << 10;
/// The agents that one reply can hand to. Each gets a copy of it, all inside one commit.
const MAX_MENTIONS: usize = 16;

/// How an agent is named as the author of a message to an agent.
pub(super) fn as_author(agent: &Name) -> Author {
    let id = format!("agent:{agent}").parse().expect("a name is far shorter than a key may be");
    Author { id, name: Some(agent.to_string()), role: None, bot: true }
}

impl Pass<'_> {
    /// The agents that take handoffs from this run. A direct message is for its agent alone.
    pub(super) fn handoff_targets(&self, run: &Run) -> impl Iterator<Item = &Arc<Agent>> {
        let platform = self.catalog.platform(run.place.platform);
        let takers = self.catalog.takers_of(&run.place.agent).iter();
        takers.filter(move |agent| {
            !run.session_key().is_direct()
                && !run.is_router()
                && platform.is_some_and(|it| policy::reaches(&it.spec, &agent.name))
        })
    }

    /// A run hands to each agent that it mentions once, however often it names it.
    pub(super) fn hand_off_by_mention(&mut self, run: &mut Run, reply: &str, mentions: &Mentions) {
        if self.handoff_targets(run).next().is_none() {
            return;
        }
        for name in self.catalog.agents_in(mentions).into_iter().take(MAX_MENTIONS) {
            if name != run.place.agent && !run.handed_to.contains(&name) {
                let asks = format!("Take over from {}, as its reply asks.", run.place.agent);
                let _ = self.hand_off(run, &name, reply, asks);
            }
        }
    }

    pub(super) fn hand_off_by_action(
        &mut self,
        run: &mut Run,
        to: &Name,
        summary: &str,
    ) -> Result<RunId, Problem> {
        let asks = format!("Take over from {}, which says:\n{summary}", run.place.agent);
        if asks.len() > limits::QUESTION_TEXT
            && self.catalog.agents().get(to).is_some_and(|it| it.spec.handoff_approval)
        {
            return Err(Problem::invalid("summary", "is too long to show to an approver"));
        }
        self.hand_off(run, to, summary, asks).map_err(|reason| {
            Problem::new(Code::Forbidden, format_args!("this run may not hand off to `{to}`: {reason}"))
        })
    }

    /// Records a refusal too. `asks` is what an approver is shown.
    fn hand_off(
        &mut self,
        from: &mut Run,
        to: &Name,
        text: &str,
        asks: String,
    ) -> Result<RunId, &'static str> {
        let text_hash = Some(self.keys.hash_text(text).0);
        let started = self.start_handoff(from, to, text, asks);
        let (kind, about) = match &started {
            Ok(run) => ("handoff.started", Decision { access: Some(run.access), ..about_run(run) }),
            Err(reason) => (
                "handoff.refused",
                Decision { agent: Some(to.clone()), reason: Some((*reason).to_owned()), ..about_run(from) },
            ),
        };
        self.record(kind, Decision { author: Some(as_author(&from.place.agent)), text_hash, ..about });
        let run = started?;
        let id = run.id.clone();
        from.handed_to.push(to.clone());
        self.save_run(run);
        Ok(id)
    }

    fn start_handoff(
        &mut self,
        from: &Run,
        to: &Name,
        text: &str,
        asks: String,
    ) -> Result<Run, &'static str> {
        let agent = self.handoff_targets(from).find(|agent| agent.name == *to).ok_or("not_allowed")?.clone();
        let place = Place { agent: to.clone(), ..from.place.clone() };
        let wakers: Vec<_> = from.wakers.iter().filter(|waker| !waker.demoted).cloned().collect();
        // Any of them may have steered the first agent, so the least of their access counts.
        let access = wakers
            .iter()
            .map(|waker| self.access_now(&place, &waker.author))
            .fold(from.granted(), Access::min);
        let user = &wakers.first().filter(|_| access != Access::None).ok_or("not_allowed")?.author.id;
        let input = self.handed_over(from, text);
        let bytes = input.bytes();
        self.check_room(1, bytes).map_err(|_| "plan_limit")?;
        let origin = Origin { place: &place, ..Origin::from(from) };
        let chain = self.next_hop(&from.chain, origin)?;
        self.spend_wake(origin)?;

        let whereabouts =
            Whereabouts { place: &place, channel: from.channel.as_ref(), user, is_direct: false };
        let mut run = self.new_run(Start {
            key: self.session_key(&agent, &whereabouts, access),
            place,
            agent_id: agent.id,
            conversation: None,
            channel: from.channel.clone(),
            cause: Some(Cause::Handoff { from: from.place.agent.clone() }),
            chain,
            trace: from.trace.clone(),
        });
        (run.wakers, run.in_reply_to) = (wakers, from.in_reply_to.clone());
        self.add_inputs(&mut run, [Arc::new(input)], bytes);
        if agent.spec.handoff_approval {
            let question = Question {
                kind: QuestionKind::Approval,
                text: asks,
                timeout_secs: Question::MAX_TIMEOUT_SECS,
            };
            self.pose(&mut run, None, &question);
        } else {
            self.launch(&mut run);
        }
        Ok(run)
    }

    /// The words of the handoff, and as material what people wrote to the first agent in this thread.
    fn handed_over(&self, from: &Run, text: &str) -> Input {
        let inputs = if from.input_bytes <= REQUEST_BYTES { self.inputs_of(from) } else { Vec::new() };
        let (caused, written) = from.split_caused(&inputs);
        let has_material = matches!(from.cause, Some(Cause::Handoff { .. } | Cause::Trigger { .. }));
        let handed_on = caused.iter().filter(|_| has_material).flat_map(|input| &input.context);
        let written = handed_on.chain(written.iter().map(|input| &input.message)).cloned();
        Input {
            context: written.collect::<Vec<Comment>>(),
            title: inputs.iter().rev().find_map(|input| input.title.clone()),
            url: inputs.iter().rev().find_map(|input| input.url.clone()),
            ..Input::saying(as_author(&from.place.agent), text.to_owned())
        }
    }
}
